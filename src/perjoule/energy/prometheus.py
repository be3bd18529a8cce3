"""Asking a site's Prometheus for the raw samples of one node's power."""

from __future__ import annotations

import json
import math
import re
from typing import IO, NamedTuple

from perjoule.core.errors import InputError
from perjoule.core.secrets import mask

TOKEN = "PERJOULE_PROMETHEUS_TOKEN"
TIMEOUT_S = 5.0
_HOST = "{host}"
_MOST = 1e30
_MOST_BYTES = 2**26
_MATCHER = re.compile(r"""[A-Za-z_]\w*\s*(?P<operator>=~|!~|!=|=)\s*(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""")
_SELECTOR = re.compile(r"\s*(?P<name>[A-Za-z_:][\w:]*)?\s*\{(?P<matchers>.*)\}\s*", re.DOTALL)
_NOT_WATTS = re.compile(r"_(total|joules|k?wh|watt_?hours|kw|mw|(kilo|milli|micro)watts?)$", re.IGNORECASE)
_EXAMPLE = """Write it like 'ceems_ipmi_dcmi_current_watts{hostname="{host}"}'."""


class NoAnswer(Exception):
    """The server gave no samples. The message says why."""


class RawSeries(NamedTuple):
    labels: dict[str, str]
    times: list[float]  # Unix time, ascending
    watts: list[float]


def checked_url(url: str) -> str:
    """Refuses an address that is none, or that holds a password. The message does not quote it."""
    if "@" in url or "?" in url:
        raise InputError(f"prometheus_url is stored with each run, so it takes no login and no query. Set {TOKEN}.")
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[\w./%~-]*)?", url, re.ASCII | re.IGNORECASE):
        raise InputError("prometheus_url is no address. Write it like https://metrics.example.org.")
    return url


def checked_query(query: str) -> str:
    """Refuses all but a plain selector of watts. Of any other expression, Prometheus gives no raw samples."""
    selector = _SELECTOR.fullmatch(query)
    if not selector or _MATCHER.sub("", selector["matchers"]).replace(",", "").strip():
        raise InputError(
            f"node_power_query is no plain selector, and a function or a sum would hide missing samples. {_EXAMPLE}"
        )
    if not any(_HOST in match["text"] and "!" not in match["operator"] for match in _MATCHER.finditer(query)):
        raise InputError(f"node_power_query has no label that matches {_HOST}. {_EXAMPLE}")
    if _NOT_WATTS.search(selector["name"] or ""):
        raise InputError(f"node_power_query names {selector['name']}, which is not in watts. Name a gauge that is.")
    return query


def selector_for(query: str, host: str) -> str:
    """Puts a host's name into the query, as text that matches only itself."""

    def filled(matcher: re.Match[str]) -> str:
        text = re.escape(host) if "~" in matcher["operator"] else host
        # This one form of escape means the same inside either kind of quote.
        quoted = re.sub(r"[^\w.-]", lambda match: f"\\U{ord(match[0]):08x}", text)
        return matcher[0].replace(_HOST, quoted)

    return _MATCHER.sub(filled, query.strip())


def raw_series(url: str, selector: str, start: float, end: float, token: str = "") -> list[RawSeries]:
    """Returns the samples as they were scraped. `query_range` would repeat old ones across a gap."""
    import http.client  # with ssl, these take longer to load than a job without a server takes to combine
    import urllib.error
    import urllib.parse
    import urllib.request

    parameters = {"query": f"{selector}[{math.ceil(end - start)}s]", "time": f"{end:.3f}"}
    request = urllib.request.Request(f"{url.rstrip('/')}/api/v1/query?{urllib.parse.urlencode(parameters)}")
    if not re.fullmatch("[!-~]*", token):
        raise NoAnswer(f"{TOKEN} holds a space or a character that no token has")
    if token:
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
            return _parsed(response.read(_MOST_BYTES))
    except urllib.error.HTTPError as error:
        with error:
            raise NoAnswer(_refusal(error.code, error, token)) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        if "timed out" in str(cause):  # before Python 3.10, that has no class in common with TimeoutError
            raise TimeoutError from None
        raise NoAnswer(f"Prometheus cannot be reached ({cause})") from None


def _refusal(code: int, body: IO[bytes], token: str) -> str:
    if code in (401, 403):
        return f"Prometheus refused the request (HTTP {code}). Set {TOKEN} to a token that it takes"
    try:
        said = mask(json.loads(body.read(2**16))["error"], [token])  # a token that is cut short is no longer found
        return f"Prometheus refused the query (HTTP {code}: {said:.200})"
    except Exception:  # whatever a proxy or another kind of server sends
        return f"the server answered with HTTP {code}. Check prometheus_url"


def _parsed(body: bytes) -> list[RawSeries]:
    found = []
    try:
        for entry in json.loads(body)["data"]["result"]:
            series = RawSeries({name: str(value) for name, value in entry["metric"].items()}, [], [])
            for moment, watts in sorted({float(moment): float(text) for moment, text in entry["values"]}.items()):
                if abs(moment) < _MOST and abs(watts) < _MOST:  # an exporter says NaN where it has no reading
                    series.times.append(moment)
                    series.watts.append(watts)
            found.append(series)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise NoAnswer("the answer is not one of Prometheus' query API, or is over 64 MiB") from None
    return found
