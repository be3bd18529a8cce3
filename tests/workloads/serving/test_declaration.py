"""What is settled and refused before a serving job is submitted."""

import errno
import json
import os
import socket
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perjoule.core.errors import InputError
from perjoule.workloads import find
from perjoule.workloads.decoder.shapes import LLAMAS
from perjoule.workloads.serving.engines import ENGINES, Launch
from perjoule.workloads.serving.listener import listener_of
from perjoule.workloads.serving.models import served_model
from perjoule.workloads.serving.prompts import WORDS, Ruler

SERVING = find("serving")


def planned(ranks=1, **values):
    spec = SERVING.resolve(SERVING.spec(**{"device": "cuda", **values}), ranks)
    return SERVING.stage(spec, None, False, Path.cwd()).spec


def test_the_defaults_follow_the_device_and_the_size():
    on_gpus, on_a_laptop = planned(), planned(device="cpu")
    assert (on_gpus.size, on_gpus.engine, on_gpus.context, on_gpus.duration) == ("8B", "vllm", 1280, 60)
    assert (on_a_laptop.size, on_a_laptop.engine, on_a_laptop.concurrency) == ("tiny", "transformers", 4)
    assert planned(request_rate=2.5).concurrency is None


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/completions"])
def test_a_url_is_taken_as_people_write_it(ending):
    assert planned(url="http://127.0.0.1:1/llm" + ending).url == "http://127.0.0.1:1/llm"


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"size": "tiny", "input_tokens": 4090}, "context of .* is 4096"),
        ({"size": "tiny", "engine": "llama.cpp", "output_tokens": 4096}, "is 4096"),
        ({"concurrency": 2, "request_rate": 1.0}, "one of them"),
        ({"concurrency": 10**5}, "at most"),
        ({"output_tokens": 1}, "at least 2"),
        ({"engine": "vlm"}, "Did you mean vllm"),
        ({"engine": "transformers"}, "random weights"),
        ({"engine": "llama.cpp", "model": "a/b"}, "takes a GGUF file"),
        ({"engine": "vllm", "model": "a.gguf"}, "takes a hub's name"),
        ({"model": "a.gguf"}, "no file"),
        ({"model": "."}, "no config.json"),
        ({"model": "a/b", "size": "70B"}, "Drop one"),
        ({"url": "127.0.0.1:8000"}, "http://HOST:PORT"),
        ({"url": "http://127.0.0.1:port"}, "http://HOST:PORT"),
        ({"url": "http://me:hunter2@127.0.0.1:1"}, "^(?!.*hunter2).*PERJOULE_API_KEY"),
        ({"url": "http://127.0.0.1:1", "size": "8B"}, "its own model"),
        ({"url": "http://127.0.0.1:1", "server_options": "-x"}, "already running"),
        ({"server_command": "serve --port={port}"}, "word of its own"),
        ({"server_command": "serve --port {port} --model={model}"}, "word of its own"),
        ({"server_options": "--name 'a"}, "quotes"),
        ({"ranks": 2}, "one task on one node"),
    ],
    ids=str,
)
def test_what_cannot_work_is_refused(values, words):
    with pytest.raises(InputError, match=words):
        planned(**values)


def test_a_users_model_gives_its_context_and_its_title():
    for engine, name in (("transformers", "my-model"), ("llama.cpp", "my-model.gguf")):
        Path(name).symlink_to(served_model(planned(size="tiny", engine=engine)).path)
        model = str(Path(name).absolute())
        assert SERVING.model(planned(model=model, input_tokens=4000, output_tokens=96)) == "Serving my-model"
        with pytest.raises(InputError, match="is 4096"):
            planned(model=model, input_tokens=4000, output_tokens=97)
    assert 5 < planned(model=model).weights_mib < 6 and "weights_mib" in SERVING.description(planned())["work"]
    Path("cut.gguf").write_bytes(Path("my-model.gguf").read_bytes()[:1000])
    with pytest.raises(InputError, match="no whole GGUF file"):
        planned(model=str(Path("cut.gguf").absolute()))


@pytest.mark.parametrize("size", ["8B", "70B"])
def test_the_large_sizes_are_llamas_without_weights_whose_every_token_has_a_text(size):
    from tokenizers import Tokenizer

    model, shape = served_model(planned(size=size)), LLAMAS[size]
    config = json.loads((model.path / "config.json").read_text())
    keys = ("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "intermediate_size")
    assert [config[key] for key in keys] == [shape.width, shape.layers, shape.heads, shape.kv_heads, shape.mlp_width]
    tokenizer = Tokenizer.from_file(str(model.path / "tokenizer.json"))
    assert tokenizer.get_vocab_size() == config["vocab_size"] == shape.vocabulary
    assert tokenizer.encode(" " + " ".join(WORDS)).ids == list(range(len(WORDS))) and not model.has_weights


@pytest.mark.parametrize(
    ("engine", "no_cache"), [("vllm", "no-enable-prefix-caching"), ("sglang", "disable-radix-cache")]
)
def test_the_gpu_engines_get_every_gpu_no_cache_and_random_weights_only_where_there_are_none(engine, no_cache):
    launch = Launch("model", True, "127.0.0.1", 1, 4, 8, 32, 1300)
    command = " ".join(map(str, ENGINES[engine].argv(launch)))
    for words in ("--load-format dummy", "--tensor-parallel-size 4", "--host 127.0.0.1 --port 1", no_cache):
        assert words in command
    assert "dummy" not in ENGINES[engine].argv(launch._replace(random_weights=False))


@given(st.integers(16, 10**5), st.integers(0, 5), st.integers(1, 2))
def test_a_prompt_has_the_most_words_that_fit_and_no_trial_is_longer(length, added, per_word):
    def tokens_in(words):
        assert added + per_word * words <= length
        return added + per_word * words

    assert tokens_in(Ruler.measured(tokens_in, length).words_for(length)) > length - per_word


def test_a_server_is_on_this_node_if_its_address_can_be_bound_here():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        assert listener_of(url) == (True, os.getpid())
        with mock.patch.object(socket.socket, "bind", side_effect=OSError(errno.EADDRNOTAVAIL, "another node's")):
            assert listener_of(url) == (False, None)
