"""Reading a stream, and the mistakes that other benchmarks have made in it."""

import json
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from perjoule.core.errors import RunFailure
from perjoule.workloads.serving.answer import Answer


def event(text=None, tokens=None, **more):
    fields = {"choices": [] if text is None else [{"text": text}]}
    if tokens is not None:
        fields["usage"] = {"prompt_tokens": 5, "completion_tokens": tokens, **more}
    return f"data: {json.dumps(fields, ensure_ascii=False)}\n\n".encode()


def answer_of(asked, *pieces):
    """The request was due at 0, and piece N comes at N + 1 seconds."""
    answer = Answer(0, asked)
    for number, piece in enumerate(pieces):
        answer.feed(piece, number + 1)
    answer.finish(len(pieces))
    return answer


def test_tokens_are_counted_from_usage_and_not_from_chunks():
    answer = answer_of(6, event(" a b"), event(" c d"), event(" e f"), event(tokens=6))
    assert answer.tokens.tolist() == [2, 2, 2] and answer.times.tolist() == [1, 2, 3]


@pytest.mark.parametrize("counts", [(None, None, None), (4, 5, 6)], ids=["usage at the end", "running usage"])
def test_all_tokens_of_the_first_chunk_are_left_out_of_the_time_per_token(counts):
    answer = answer_of(6, *map(event, (" a b c d", " e", " f"), counts), event(tokens=6))
    assert (answer.ttft_s, answer.tpot_s) == (1, 1)


def test_chunks_that_a_proxy_held_back_and_sent_together_are_one_piece():
    answer = answer_of(4, event(" a") + event(" b"), event(" c") + event(" d"), event(tokens=4))
    assert answer.tpot_s == 0.5
    assert answer_of(2, event(" a") + event(" b") + event(tokens=2)).tpot_s is None


def test_a_chunk_for_each_token_is_exact_however_long_the_words_are():
    answer = answer_of(3, event(" extraordinarily"), event(" a"), event("!"), event("", 3))
    assert answer.tokens.tolist() == [1, 1, 1] and answer.tpot_s == 1


@pytest.mark.parametrize("opening", [event(""), event("", 0), event(), b": ping\n\n"])
def test_an_opening_chunk_without_text_is_no_token(opening):
    assert answer_of(2, opening, event("a", 1), event("b", 2)).ttft_s == 2
    assert answer_of(2, opening, event("a"), event("b"), event(tokens=2)).ttft_s == 2


def test_a_token_without_text_counts_where_the_usage_grows():
    assert answer_of(3, event("", 1), event("", 2), event("é", 3)).times.tolist() == [1, 2, 3]


def test_a_count_that_stands_still_until_the_end_is_no_running_count():
    assert answer_of(2, event("a", 0), event("b", 0), event("", 2)).times.tolist() == [1, 2]


def test_reasoning_tokens_are_not_counted_twice():
    details = {"reasoning_tokens": 2, "completion_tokens_details": {"reasoning_tokens": 2}}
    assert answer_of(3, event("<think>"), event("</think>"), event("a"), event(None, 3, **details)).tokens.sum() == 3


@given(st.lists(st.integers(1, 5), min_size=2, max_size=6), st.sets(st.integers(0, 600)), st.booleans(), st.booleans())
def test_any_framing_gives_the_same_tokens(sizes, cuts, running, crlf):
    counts = accumulate(sizes) if running else [None] * len(sizes)
    events = [event(" ü語" * size, count) for size, count in zip(sizes, counts, strict=True)]
    body = b": hello\n\nevent: message\n" + b"".join(events) + event(tokens=sum(sizes)) + b"data:[DONE]"
    if crlf:
        body = body.replace(b"\n", b"\r\n")
    pieces = [body[a:b] for a, b in pairwise([0, *sorted(cuts), 10**6])]
    assert answer_of(sum(sizes), *pieces).tokens.tolist() == approx(sizes)


@pytest.mark.parametrize(
    ("pieces", "words"),
    [
        ([event("a"), b'data: {"error": "no room"}\n\n', event("b", 2)], "inside HTTP 200.*no room"),
        ([event("a"), b'data: {"error": {"message": "bad \xff"}}\n\n'], "inside HTTP 200.*bad"),
        ([b'data: {"object": "error", "message": "no room"}\n\n'], "inside HTTP 200.*no room"),
        ([b'{"error": "no room"}'], "no stream.*no room"),
        ([b"data: [1]\n\n"], "no completion"),
        ([b'data: {"choices": [{"te'], "no completion"),
        ([event("a"), event("b")], "without `usage`"),
        ([event("a"), event(tokens=1)], "had 1 tokens, where 2"),
        ([event(tokens=0)], "had 0 tokens"),
        ([event("abc"), event(tokens=3)], "had 3 tokens"),
    ],
)
def test_a_faulty_answer_fails(pieces, words):
    with pytest.raises(RunFailure, match=words):
        answer_of(2, *pieces)


@pytest.mark.parametrize(("name", "tokens", "chunks"), [("hf", 3, 2), ("llama", 2, 2)])
def test_the_recorded_streams_of_real_servers(test_data, name, tokens, chunks):
    answer = answer_of(tokens, (test_data / "serving" / f"{name}_completions.sse").read_bytes())
    assert answer.tokens.sum() == approx(tokens) and len(answer.tokens) == chunks and answer.prompt_tokens


@pytest.mark.parametrize("name", ["hf_error", "llama_invalid_utf8"])
def test_the_recorded_errors_of_real_servers(test_data, name):
    with pytest.raises(RunFailure, match="inside HTTP 200"):
        answer_of(2, (test_data / "serving" / f"{name}.sse").read_bytes())
