"""A streaming client of the OpenAI completions protocol."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import threading
import time
from concurrent.futures import Future
from typing import Any, Coroutine, TypeVar

import aiohttp

from perjoule.core.errors import RunFailure
from perjoule.workloads.serving.answer import Answer, quoted

API_KEY = "PERJOULE_API_KEY"
_SILENCE_S = 900  # a server that says nothing for so long is taken to hang
_QUESTION = aiohttp.ClientTimeout(total=30)
_READ_BUFFER = 2**20

Result = TypeVar("Result")


class BadRequest(RunFailure):
    """The server found fault with a request."""


class Client:
    """Its event loop has a thread of its own, since a loop would swallow the exception that a signal raises.

    `fields` go into every request. Use it in a `with` block, which closes all streams at its end.
    """

    def __init__(self, url: str, fields: dict[str, Any]) -> None:
        self.url, self.fields = url, dict(fields)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Client:
        self._thread.start()
        self._session = self.submit(_open_session()).result()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(Exception):  # what ended the run matters more
            self.submit(self._close()).result(5)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(5)

    async def _close(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._session.close()

    def submit(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def is_ready(self) -> bool:
        """A server that is loading refuses connections or answers 503. One without /health answers 404."""
        try:
            async with self._session.get(self.url + "/health", timeout=_QUESTION, allow_redirects=False) as response:
                return response.status < 500
        except (aiohttp.ClientError, asyncio.TimeoutError):
            return False

    async def models(self) -> list[str]:
        """Returns the names of the models that the server offers."""
        try:
            async with self._session.get(self.url + "/v1/models", timeout=_QUESTION, allow_redirects=False) as response:
                await _check_status(response)
                listing = await response.read()
        except (aiohttp.ClientError, asyncio.TimeoutError) as error:
            raise RunFailure(f"{self.url} does not answer ({_cause(error)}). Check url, and the server.") from None
        try:
            return [str(model["id"]) for model in json.loads(listing)["data"]]
        except (ValueError, TypeError, KeyError):
            raise RunFailure(f"{self.url}/v1/models lists no models: {quoted(listing)}. Check url.") from None

    async def complete(self, prompt: str, answer: Answer) -> Answer:
        """Sends one request, and fills in its answer."""
        body = {**self.fields, "prompt": prompt, "max_tokens": answer.asked, "temperature": 0, "stream": True}
        try:
            async with self._session.post(self.url + "/v1/completions", json=body, allow_redirects=False) as response:
                await _check_status(response)
                while data := await response.content.readany():
                    answer.feed(data, time.monotonic())
        except (aiohttp.ClientError, asyncio.TimeoutError) as error:
            raise RunFailure(f"a request broke off ({_cause(error)}). See the server's log.") from None
        answer.finish(time.monotonic())
        return answer


async def _open_session() -> aiohttp.ClientSession:
    headers = {"Accept-Encoding": "identity"}  # compression holds chunks back
    if key := os.environ.get(API_KEY, "").strip():
        headers["Authorization"] = f"Bearer {key}"
    # Any number of connections, and a new one for each request: a server may close an idle one just as it is reused.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    timeout = aiohttp.ClientTimeout(total=None, sock_read=_SILENCE_S)
    return aiohttp.ClientSession(connector=connector, headers=headers, timeout=timeout, read_bufsize=_READ_BUFFER)


async def _check_status(response: aiohttp.ClientResponse) -> None:
    if response.status == 200:
        return
    message = f"the server answered {response.url.path} with HTTP {response.status}"
    if response.status in (401, 403):  # its words may quote the key
        raise RunFailure(f"{message}. Put its key into the variable {API_KEY}.")
    message += f": {quoted(await response.content.read(2**16))}"
    if response.status == 422:
        raise RunFailure(f"{message}. Say with `engine` which server this is.")
    if response.status == 400:
        raise BadRequest(message)
    raise RunFailure(message)


def _cause(error: Exception) -> str:
    return quoted(error) or type(error).__name__
