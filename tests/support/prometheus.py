"""Debian's Prometheus on loopback, and an exporter of known watts."""

import contextlib
import http.server
import json
import math
import socket
import subprocess
import threading
import time
import urllib.parse
import urllib.request

import yaml

from support.commands import wait_for

QUERY = 'node_watts{hostname="{host}"}'


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@contextlib.contextmanager
def answering(respond):
    """Yields the address of a server on which `respond(request)` gives each status, headers and body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = respond(self)
            with contextlib.suppress(OSError):
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def exporter(watts, stopped):
    """`watts` is by host. They waver by half a watt, as a real meter's do. Scrapes fail while `stopped` is set."""

    def respond(_):
        lines = []
        for host, usual in watts.items():
            lines.append(
                f"node_watts{{hostname={json.dumps(host, ensure_ascii=False)}}} {usual + math.sin(time.time()) / 2}\n"
            )
        return 503 if stopped.is_set() else 200, {"Content-Type": "text/plain; version=0.0.4"}, "".join(lines)

    return answering(respond)


@contextlib.contextmanager
def running(*command):
    process = subprocess.Popen([str(word) for word in command], stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def ask(url, query):
    """The result of an instant query, or nothing while the server is not up."""
    with contextlib.suppress(OSError):
        address = f"{url}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        with urllib.request.urlopen(address, timeout=5) as answer:
            return json.load(answer)["data"]["result"]
    return []


@contextlib.contextmanager
def prometheus(programs, folder, target, address=None, rules=()):
    """Yields its URL, once it has scraped `target`."""
    scrapes = [{"job_name": "power", "static_configs": [{"targets": [target]}]}]
    intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings = {"global": intervals, "scrape_configs": scrapes, "rule_files": [str(path) for path in rules]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    address = address or free_address()
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    with running(programs / "prometheus", *flags, f"--web.listen-address={address}"):
        wait_for(lambda: ask(f"http://{address}", "up == 1"), "the first scrape", 60)
        yield f"http://{address}"
