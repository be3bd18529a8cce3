"""A completions server whose timings and faults are set by flags. It logs when it really sent each chunk.

A word is a token, and a prompt has a start token too.
"""

import argparse
import asyncio
import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import time

parser = argparse.ArgumentParser()
for name, default in {
    "port": 0,
    "log": "served.jsonl",
    "ttft": 0.02,  # seconds
    "gap": 0.005,  # between chunks
    "first-chunk": 1,  # tokens
    "per-chunk": 1,
    "slots": 10**6,  # the other requests wait
    "context": 10**6,
    "tokens-per-word": 1,
    "models": "scripted",
    "usage": "last",  # or running, none
    "cached": 0,
    "key": "",
    "fault": "",  # from the tenth request on: error, short, cut, die, oom, 500, stall, long-prompt. Or never-ready.
    "pid-file": "",
    "worker-opens": "",  # a child keeps this file open, as an engine's worker does a GPU's
    "process-name": "scripted",
}.items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
parser.add_argument("--stubborn", action="store_true", help="ignore SIGTERM, and have a child that does so too")
parser.add_argument("--buffers", action="store_true", help="hold each answer back until it is whole, as a proxy may")
parser.add_argument("--works", action="store_true", help="keep a core busy while it reads a prompt")
parser.add_argument("--in-step", action="store_true", help="send all chunks on one clock's ticks, and end between two")
flags = parser.parse_args()
received = 0


def respond(writer, status, body):
    text = json.dumps(body).encode()
    writer.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s" % (status, len(text), text))


def send(writer, text):
    writer.write(b"%x\r\n%s\r\n" % (len(text), text))


@functools.cache  # it must be faster than the client
def event(text, prompt=None, done=None, cached=None):
    usage = prompt and {"prompt_tokens": prompt, "completion_tokens": done}
    if cached is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    choices = [] if text is None else [{"index": 0, "text": text, "logprobs": None, "finish_reason": None}]
    fields = {"id": "cmpl-" + "0" * 32, "object": "text_completion", "created": 1798714852, "model": flags.models}
    return b"data: %s\n\n" % json.dumps({**fields, "choices": choices, "usage": usage}).encode()


async def pause(seconds):
    """In step, it ends on the nearest tick, so that late wake-ups do not add up."""
    if flags.in_step:
        now = time.monotonic()
        seconds = round((now + seconds) / flags.gap) * flags.gap - now
    await asyncio.sleep(seconds)


async def complete(writer, request):
    global received
    received += 1
    fault, came = flags.fault if received >= 10 else "", time.monotonic()
    prompt = 1 + len(request["prompt"].split()) * flags.tokens_per_word + 9 * (fault == "long-prompt")
    if prompt >= flags.context:
        return respond(writer, 400, {"detail": f"The prompt has {prompt} tokens, but the model takes {flags.context}"})
    if fault == "500":
        return respond(writer, 500, {"error": "the engine is sick"})
    if fault in ("die", "oom") or prompt + request["max_tokens"] > flags.context:
        print("torch.OutOfMemoryError: CUDA out of memory" if fault == "oom" else "RuntimeError: farewell")
        print("shutting down\n" * 5, flush=True)
        os._exit(3)
    if fault == "stall" and received == 40:
        time.sleep(3)
    total = request["max_tokens"] - (fault == "short" or not request.get("ignore_eos"))
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    send(writer, b": a comment\n\n" + event(""))  # neither is a token
    done, chunks, held = 0, [], b""
    async with slots:
        busy_until = time.process_time() + 0.02
        while flags.works and time.process_time() < busy_until:
            pass
        await pause(flags.ttft)
        while done < total and not writer.is_closing():
            tokens = min(flags.per_chunk if done else flags.first_chunk, total - done)
            done += tokens
            chunks.append((time.monotonic(), tokens))
            held += event(" w" * tokens, prompt if flags.usage == "running" else None, done)
            if done == total or not flags.buffers:
                send(writer, held)
                held = b""
            if fault == "cut":
                return None
            if done < total:
                await pause(flags.gap)
    if writer.is_closing():
        return None
    log.write(json.dumps({"came": came, "chunks": chunks, "request": request}) + "\n")
    if flags.in_step:
        await asyncio.sleep(flags.gap / 2)
    if fault == "error":
        send(writer, b'data: {"error": "the cache is full"}\n\n')
    if flags.usage != "none":
        send(writer, event(None, prompt, total, flags.cached))
    send(writer, b"data: [DONE]\n\n")
    return send(writer, b"")


async def serve(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        body = await reader.readexactly(int(headers.get("Content-Length", 0)))
        path = first.split()[1]
        if path == "/health":
            respond(writer, 503 if flags.fault == "never-ready" else 200, {})
        elif flags.key and headers.get("Authorization") != f"Bearer {flags.key}":
            respond(writer, 401, {"error": f"wrong key: {headers.get('Authorization')}"})
        elif path == "/v1/models":
            respond(writer, 200, {"data": [{"id": name} for name in flags.models.split()]})
        elif path == "/v1/completions":
            await complete(writer, json.loads(body))
        else:
            respond(writer, 404, {"detail": "Not Found"})


async def main():
    global slots
    slots = asyncio.Semaphore(flags.slots)
    server = await asyncio.start_server(serve, "127.0.0.1", flags.port, backlog=4096)
    print(
        server.sockets[0].getsockname()[1], "is the port. Loading the weights, which may run out of memory", flush=True
    )
    await server.serve_forever()


if flags.stubborn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(900)", flags.log], start_new_session=True)
if flags.worker_opens:
    with open(flags.worker_opens) as device:
        worker = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[device.fileno()])  # it ends with the pipe
with open("/proc/self/comm", "w") as stream:
    stream.write(flags.process_name)
if flags.pid_file:
    with open(flags.pid_file, "w") as stream:
        print(os.getpid(), file=stream)
with open(flags.log + ".environment", "w") as stream:
    json.dump(
        {name: value for name, value in os.environ.items() if name.startswith(("HF_HUB_D", "VLLM", "CUDA"))}, stream
    )
with open(flags.log, "a", buffering=1) as log:
    asyncio.run(main())
