"""The energy of a run's whole nodes, from whichever sensor has it."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, Sequence

from perjoule.core.hostlist import compress
from perjoule.core.run_folder import RunFolder
from perjoule.core.spec import Spec
from perjoule.energy.channel import ESTIMATED, MEASURED, SHARED
from perjoule.energy.coverage import left_out
from perjoule.energy.files import files_of
from perjoule.energy.journal import unix_spans
from perjoule.energy.overlaps import Entry
from perjoule.energy.quality import POOR, Figure, Reason, severity, worst_grade
from perjoule.energy.recording import Recording
from perjoule.energy.scopes import INSIDE
from perjoule.energy.scraped import CHANNEL, scraped_figure, withheld
from perjoule.energy.totals import Total
from perjoule.results.energy import total_of
from perjoule.results.node_power import stored_answers
from perjoule.results.sources import Loaded

_BELOW_ITS_PARTS = "the node's power is less than its own devices drew. The sensor covers only a part of it"


def with_scraped_power(loaded: Loaded, folder: RunFolder, records: Sequence[dict[str, Any]], spec: Spec) -> Loaded:
    """Adds the stored samples of each node to one of its recordings, as one more sensor."""
    if not folder.node_power.exists():
        return loaded
    own_total = total_of(loaded)
    figures = _scraped_figures(loaded, folder, records, _parts_joules(own_total))
    # A run's own figure stays that of its own sensors, whether or not a server answers. Only a guess gives way.
    guessed = own_total.source == ESTIMATED and not spec.energy_methods and not spec.platform.accelerator
    sound = all(_is_sound(own[loaded.recordings[at].main_window]) for at, own in figures.items())
    channel = CHANNEL._replace(counted=guessed and sound)
    recordings = list(loaded.recordings)
    for at, own in figures.items():
        windows = {}
        for name, window in recordings[at].windows.items():
            windows[name] = window._replace(figures={**window.figures, channel.name: own[name]})
        recordings[at] = recordings[at]._replace(channels=[*recordings[at].channels, channel], windows=windows)
    return loaded._replace(recordings=recordings)


def _scraped_figures(
    loaded: Loaded, folder: RunFolder, records: Sequence[dict[str, Any]], parts_joules: dict[str, float]
) -> dict[int, dict[str, Figure]]:
    """Returns each window's figure, by the position of the recording that stands for a host."""
    answers = stored_answers(folder)
    uses = Counter(repr(answer["labels"]) for answer in answers.values() if "labels" in answer)
    shared_hosts = {record["host"] for record in records if record.get("shares_node")}
    files = {record["rank"]: files_of(folder.path / record.get("energy_file", "")) for record in records}
    figures = {}
    for host, at in _widest_on_each_host(loaded.recordings).items():
        recording, answer = loaded.recordings[at], answers.get(host, {"problem": "its samples were not fetched"})
        of_rank, problem = files.get(recording.rank), answer.get("problem")
        if not problem and uses[repr(answer["labels"])] > 1:
            problem = "one series matches several hosts. Narrow node_power_query"
        if problem or not of_rank or not of_rank.journal.exists():
            figures[at] = dict.fromkeys(recording.windows, withheld(problem or "its journal is missing"))
            continue
        state = SHARED if host in shared_hosts else 0
        own = {}
        for name, spans in unix_spans(of_rank.journal).items():
            own[name] = scraped_figure(answer["times"], answer["watts"], spans, state)
        main = own[recording.main_window]
        if _is_sound(main) and (main.joules or 0) < parts_joules.get(host, 0):
            own = dict.fromkeys(own, withheld(_BELOW_ITS_PARTS))
        figures[at] = own
    return figures


def _widest_on_each_host(recordings: Sequence[Recording]) -> dict[str, int]:
    """Returns the position of each host's recording with the longest main window."""
    widest: dict[str, tuple[float, int]] = {}
    for at, recording in enumerate(recordings):
        if window := recording.windows.get(recording.main_window):
            widest[recording.host] = max(widest.get(recording.host, (0.0, at)), (window.seconds or 0, at))
    return {host: at for host, (_, at) in widest.items()}


def _is_sound(figure: Figure) -> bool:
    return bool(figure.joules) and figure.complete and all(reason.grade != POOR for reason in figure.reasons)


def _parts_joules(total: Total) -> dict[str, float]:
    """Returns what each host's own devices were measured to draw."""
    joules: dict[str, float] = defaultdict(float)
    for _, host, channel, figure in total.counted:
        if channel.kind == MEASURED and channel.scope in INSIDE["node"]:
            joules[host] += figure.joules or 0
    return joules


def node_section(loaded: Loaded, total: Total, allocated: Sequence[str]) -> dict[str, Any] | None:
    """Returns result.json's `energy.node`, from the first sensor that is sound on every host. None without a sensor."""
    by_method: dict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in (*total.counted, *total.apart):
        if entry.channel.scope == "node" and entry.channel.kind == MEASURED:
            by_method[entry.channel.method][entry.host] = entry
    hosts = list(dict.fromkeys(recording.host for recording in loaded.recordings))
    if len(allocated) > len(hosts):
        hosts = list(dict.fromkeys([*hosts, *allocated]))
    sections = [_section(method, entries, hosts, loaded, total) for method, entries in by_method.items()]
    whole = [section for section in sections if section["complete"]]
    return next(iter(whole or sections), None)


def _section(
    method: str, entries: dict[str, Entry], hosts: Sequence[str], loaded: Loaded, total: Total
) -> dict[str, Any]:
    parts_joules = _parts_joules(total)
    hosts_with: dict[Reason, list[str]] = defaultdict(list)
    by_node_wh = {}
    for host in hosts:
        figure = entries[host].figure if host in entries else withheld("no sensor was read there")
        if _is_sound(figure) and (figure.joules or 0) < parts_joules.get(host, 0):
            figure = withheld(_BELOW_ITS_PARTS)
        if _is_sound(figure):
            by_node_wh[host] = (figure.joules or 0) / 3600
        for reason in figure.reasons:
            hosts_with[reason].append(host)
    holes = left_out(loaded.recordings, total.counted)
    reasons = [Reason(POOR, hole) for hole in holes]
    reasons += [reason._replace(text=f"{compress(own)}: {reason.text}") for reason, own in hosts_with.items()]
    for recording in loaded.recordings:
        if window := recording.windows.get(recording.main_window):
            reasons += window.reasons
    reasons = sorted(dict.fromkeys(reasons), key=lambda reason: -severity(reason.grade))
    complete = len(by_node_wh) == len(hosts) and not holes
    return {
        "total_wh": sum(by_node_wh.values()) if complete else None,
        "complete": complete,
        "source": f"{method}:node",
        "quality": worst_grade(reason.grade for reason in reasons) if complete else None,
        "reasons": [reason.text for reason in reasons],
        "by_node_wh": by_node_wh,
    }


def node_energy_line(node: dict[str, Any]) -> str:
    """Gives the figure of a `node_section`, or why it has none."""
    if node["complete"]:
        return f"Node energy: {node['total_wh']:.4g} Wh ({node['source']}, {node['quality']})"
    return f"Node energy is incomplete ({node['source']}): {'; '.join(node['reasons'][:3])}"


def node_energy_remark(energy: dict[str, Any]) -> str | None:
    return node_energy_line(energy["node"]) if "node" in energy else None
