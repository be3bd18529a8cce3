"""One streamed completion: its server-sent events, and when each of its tokens came."""

from __future__ import annotations

import json
from array import array
from typing import Any

import numpy as np

from perjoule.core.errors import RunFailure

_MOST_PENDING = 2**24  # bytes of one line
_QUOTED = 300  # characters of a server's message
_decode = json.JSONDecoder().decode


def quoted(said: Any) -> str:
    """Returns a server's words on one short line."""
    text = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
    return " ".join(text.split())[:_QUOTED]


class Answer:
    """Fed with the body of a response as it arrives. After `finish`, `times` and `tokens` tell of each chunk."""

    def __init__(self, due: float, asked: int) -> None:
        self.due = due  # when the request should have been sent. Latency counts from here.
        self.asked = asked
        self.prompt_tokens = self.cached_tokens = 0
        self.fingerprint: str | None = None  # the server's build
        self.times = self.tokens = np.empty(0)
        self._pending = self._stray = b""
        self._usage: dict[str, Any] = {}
        # Of each chunk: its time, its characters, and the server's count of tokens so far, or 0.
        self._chunks = array("d")

    def feed(self, data: bytes, now: float) -> None:
        *lines, self._pending = (self._pending + data).split(b"\n")
        if len(self._pending) > _MOST_PENDING:
            raise RunFailure("the server's answer is no stream of events. Give a server of the OpenAI protocol.")
        for line in lines:
            if line.startswith(b"data:"):
                self._read_event(line[5:].strip(), now)
            elif line.strip() and not line.startswith((b":", b"event:", b"id:", b"retry:")):
                self._stray = (self._stray + line)[:_QUOTED]

    def _read_event(self, data: bytes, now: float) -> None:
        if data in (b"[DONE]", b""):
            return
        try:
            event = _decode(data.decode(errors="replace"))
            if event.get("error") or event.get("object") == "error":
                raise RunFailure(f"the server sent an error inside HTTP 200: {quoted(data)}")
            so_far = 0
            if event.get("usage"):
                self._usage = event["usage"]
                so_far = self._usage["completion_tokens"]
                self.fingerprint = event.get("system_fingerprint")
            if event.get("choices"):
                self._chunks.extend((now, len(event["choices"][0]["text"] or ""), so_far or 0))
        except (ValueError, TypeError, LookupError, AttributeError):
            raise RunFailure(f"the server sent an event that is no completion: {quoted(data)}") from None

    def finish(self, now: float) -> None:
        """Checks the whole answer, and shares its tokens out among its chunks."""
        self.feed(b"\n", now)
        try:
            total, self.prompt_tokens = int(self._usage["completion_tokens"]), int(self._usage["prompt_tokens"])
            self.cached_tokens = int((self._usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
        except (KeyError, TypeError, ValueError, AttributeError):
            if self._stray:
                raise RunFailure(f"the server's answer is no stream of events: {quoted(self._stray)}") from None
            raise RunFailure(
                "an answer ended without `usage`, so its tokens cannot be counted. "
                "Use a server that follows stream_options.include_usage."
            ) from None
        if total != self.asked:
            raise RunFailure(
                f"an answer had {total} tokens, where {self.asked} were asked for. The server must ignore the end "
                "token, and have room for input_tokens + output_tokens. Check `engine`, and the server's context."
            )
        times, characters, counts = np.array(self._chunks).reshape(-1, 3).T
        tokens = _tokens_by_chunk(characters, counts, total)
        self.times, self.tokens = times[tokens > 0], tokens[tokens > 0]
        del self._chunks[:]

    @property
    def ttft_s(self) -> float:
        return float(self.times[0] - self.due)

    @property
    def tpot_s(self) -> float | None:
        """None if the answer came in one piece.

        All tokens of the first piece came before the clock starts. Behind a proxy that buffers, it is many chunks.
        """
        later = self.tokens[self.times > self.times[0]].sum()
        return float((self.times[-1] - self.times[0]) / later) if later else None


def _tokens_by_chunk(characters: np.ndarray, counts: np.ndarray, total: int) -> np.ndarray:
    """The sum is the server's own count. Only where the chunks carry no running count does their text say more."""
    has_text = characters > 0
    if counts.size and counts[-1] == total and counts[has_text].all():
        return np.diff(np.maximum.accumulate(counts), prepend=0)
    if has_text.sum() in (0, total):
        return has_text.astype(float)
    return characters * total / characters.sum()
