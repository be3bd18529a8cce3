"""CARAML's and jpwr's files as recordings. They have no device ids, and nothing in them marks their end."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path
from typing import Sequence

from perjoule.core.errors import InputError
from perjoule.core.tables import DecimalMarks, Row, find_table, is_number, may_be_cut, number
from perjoule.energy.channel import Channel
from perjoule.energy.files import EnergyFiles
from perjoule.energy.journal import WHOLE, read_log
from perjoule.energy.logs import PowerLog, is_log_header, named_channel
from perjoule.energy.plausible import fits_beside, possible_energy
from perjoule.energy.quality import FAIR, POOR, Figure, Reason, kind_reasons
from perjoule.energy.recording import Recording, Window
from perjoule.energy.scopes import INSIDE

_MAX_ENERGY_FILE_BYTES = 2**20
_UNGRADED = Reason(FAIR, "totals from another tool's file, whose window and sampling cannot be checked")
_LABELS = ("nodename", "rank")
_DEVICES = {"gpu": "GPUs", "ipu": "IPUs", "module": "modules"}
_ROUNDS_TO_ZERO_BESIDE_WH = 1.0  # an idle GPU's energy, in a table with one decimal


def read_foreign(path: Path, files: EnergyFiles | None) -> list[Recording]:
    """A power log gives one recording for each node and rank in it."""
    table = find_table(path, is_log_header)
    if table is None:
        return [_read_energy_table(path, files)]
    if not any(map(named_channel, table.first.cells)):
        raise InputError(
            f"{path} is a power log, but not from jpwr or CARAML. "
            f"For its energy, run `perjoule measure --methods replay:{path}`."
        )
    log = PowerLog(path)
    cut = [_cut(path, log.cut_line)] if log.cut_line else []
    recordings = [read_log(part, *_owner(path, part.labels), part.channels) for part in log.by_rank()]
    return [recording._replace(missing=[*recording.missing, *cut]) for recording in recordings]


def _cut(path: Path, line: int) -> str:
    return f"{path.name} may have been cut, so line {line} is left out. If it is whole, end it with a line break"


def _read_energy_table(path: Path, files: EnergyFiles | None) -> Recording:
    """Lines of `channel,watt-hours`. CARAML adds `nodename` and `rank`."""
    wrong = InputError(
        f"{path} is not an energy file: it lacks lines such as `pynvml:0,0.25`. Give each rank's "
        "`*.energy.csv`, or jpwr's `energy.*.csv`."
    )
    table = find_table(path, _starts_energy_table) if path.stat().st_size <= _MAX_ENERGY_FILE_BYTES else None
    rows = [table.first, *table.rows()] if table else []
    if table is None or not any(_is_known(row.cells[0]) for row in rows):
        raise wrong
    lost = []
    if _is_cut(rows, files):
        lost.append(_cut(path, rows.pop().line))
    labels: dict[str, str] = {}
    channels, figures, marks = [], {}, DecimalMarks(table)
    for line, cells, *_ in rows:
        where, value = f"{path}, line {line}", cells[1] if len(cells) > 1 else ""
        channel = named_channel(cells[0])
        if not _is_known(cells[0]) and not any(map(is_number, cells)):
            if "rank" not in labels:  # which is CARAML's last row
                lost.append(f"{path.name}, line {line} is no reading, and may stand in place of one")
            continue
        if len(cells) > 2 or not _is_known(cells[0]):
            raise InputError(f"{where}: expected a channel and its watt-hours, such as `pynvml:0,0.25`.")
        if channel is None:
            if labels.setdefault(cells[0].lower(), value) != value:
                raise InputError(f"{where} names a second {cells[0]}. Give each rank's table as a file of its own.")
            continue
        watt_hours = number(value, where)
        marks.see(value, line, channel.name)
        if channel.name in figures or (watt_hours or 0) < 0:
            raise InputError(f"{where}: {channel.name} is repeated or negative. Give the file as it was written.")
        channels.append(channel)
        joules = None if watt_hours is None else watt_hours * 3600
        figures[channel.name] = Figure(joules, "file", joules is not None, tuple(kind_reasons(channel)))
    marks.check()
    if not channels and len(labels) < len(_LABELS) and not lost:
        raise wrong
    if not any(figure.joules for figure in figures.values()):  # jpwr writes zeros when it got no samples
        figures = dict.fromkeys(figures, Figure(None, complete=False))
    figures = {channel.name: _if_possible(channel, channels, figures) for channel in channels}
    host, rank = _owner(path, labels)
    lost = lost or _lost_rows(path, files, list(figures), bool(labels))
    rank = files.rank if rank is None and files and not files.suffix else rank
    window = Window(None, None, figures, (_UNGRADED,))
    return Recording(host, rank, None, WHOLE, channels, {WHOLE: window}, missing=lost, has_ids=False)


def _if_possible(channel: Channel, channels: list[Channel], figures: dict[str, Figure]) -> Figure:
    """A table has no duration, so a figure is held against those of the like devices beside it."""
    figure = figures[channel.name]
    if figure.joules is None:
        return figure
    watt_hours = round(figure.joules / 3600, 9)
    kind = [figures[c.name].joules for c in channels if (c.method, c.scope) == (channel.method, channel.scope)]
    alike = [joules / 3600 for joules in kind if joules and possible_energy(channel.scope, round(joules / 3600, 9))]
    if watt_hours:
        fits = channel.scope not in _DEVICES or fits_beside(watt_hours, alike)
        if fits and possible_energy(channel.scope, watt_hours):
            return figure
    elif not channel.counted or channel.scope in ("sysio", "dram", "process") or _is_odd_die(channel, figures):
        return figure
    elif 0 < max(alike, default=0) < _ROUNDS_TO_ZERO_BESIDE_WH:
        return figure._replace(reasons=(*figure.reasons, Reason(POOR, "the energy reads 0 Wh")))
    return Figure(None, complete=False, reasons=(Reason(POOR, f"impossible energy left out: {watt_hours:.10g} Wh"),))


def _is_odd_die(channel: Channel, figures: dict[str, Figure]) -> bool:
    """On an MI250, the even die reports both, and the odd one 0 W."""
    odd = re.fullmatch(r"rocm:(\d{0,2}[13579])", channel.name)
    return bool(odd and figures.get(f"rocm:{int(odd[1]) - 1}", Figure(None)).joules)


def _is_cut(rows: list[Row], files: EnergyFiles | None) -> bool:
    """Whether the table may end inside its last row. CARAML's is the rank, which the file's name gives too."""
    *above, last = rows
    if last.ended:
        return False
    if len(last.cells) == 2 and last.cells[0].lower() == "rank":
        return bool(files and re.fullmatch(re.escape(last.cells[1]) + r"\d+", str(files.rank)))
    return may_be_cut(last, above, last_used=1)


def _lost_rows(path: Path, files: EnergyFiles | None, names: list[str], labelled: bool) -> list[str]:
    """Whole rows that are gone show only in what else is known of the file."""
    if files and files.rank is not None and not labelled:
        return [f"{path.name} has lost rows: it ends before its `nodename` and `rank`"]
    power_log = find_table(files.power, is_log_header) if files and files.power.is_file() else None
    header = power_log.first.cells if power_log else []
    expected = [channel.name for channel in map(named_channel, header) if channel]
    lacking = [name for name in expected or _numbered_between(names) if name not in names]
    return [f"{path.name} has lost rows: it lacks {', '.join(lacking[:4])}"] if lacking else []


def _numbered_between(names: list[str]) -> list[str]:
    """Each kind's names from its lowest number to its highest. MI250s may be listed by their even dies alone."""
    numbers: dict[tuple[str, str], list[int]] = defaultdict(list)
    for name in names:
        if numbered := re.fullmatch(r"(.*\D)(0|[1-9]\d{0,2})(@.*|)", name):
            numbers[numbered[1], numbered[3]].append(int(numbered[2]))
    between = []
    for (kind, host), present in numbers.items():
        only_even_dies = kind == "rocm:" and not any(n % 2 for n in present)
        for n in range(min(present), max(present), 2 if only_even_dies else 1):
            between.append(f"{kind}{n}{host}")
    return between


def _starts_energy_table(cells: list[str]) -> bool:
    """Also a line that only looks like one of them: skipped as a title, its energy would be lost in silence."""
    return _is_known(cells[0]) or (cells[1:] != ["0"] and any(map(is_number, cells[1:])))


def _is_known(cell: str) -> bool:
    return cell.lower() in _LABELS or named_channel(cell) is not None


def _owner(path: Path, labels: dict[str, str]) -> tuple[str, int | None]:
    """The node, or "" where the file does not name it, and the rank."""
    rank = labels.get("rank", "")
    if rank and not re.fullmatch(r"\d{1,7}([.,]0*)?", rank):
        raise InputError(f"{path}: {rank!r} is not a rank. Give the file as it was written.")
    return labels.get("nodename", ""), int(re.split("[.,]", rank)[0]) if rank else None


def check_nodes(recordings: Sequence[Recording]) -> list[str]:
    """Refuse ranks that may each have seen a GPU of their own under one number. Returns the holes in the total."""
    gpus: dict[str, set[str]] = defaultdict(set)
    readers: dict[str, int] = defaultdict(int)
    for recording in recordings:
        seen = {channel.device for channel in recording.channels if channel.scope == "gpu"}
        gpus[recording.host] |= seen
        inside = any(channel.counted and "gpu" in INSIDE.get(channel.scope, ()) for channel in recording.channels)
        readers[recording.host] += bool(seen) and not inside and not recording.missing
    for host, count in readers.items():
        if count > len(gpus[host]):
            raise InputError(
                f"{count} files from node {host} have only {', '.join(sorted(gpus[host]))} between them, so each may "
                "have seen its own GPU under that name. If so, number the GPUs apart in the files, or add a column "
                "`uuid` to the power logs. If they shared them, give one file for the node."
            )
    holes: list[str] = []
    for scope in _DEVICES:
        holes += _short_nodes(recordings, scope)
    return holes


def _short_nodes(recordings: Sequence[Recording], scope: str) -> list[str]:
    """Nodes with fewer devices than another, unless they also ran as many fewer ranks."""
    devices: dict[str, set[str]] = defaultdict(set)
    files: dict[str, list[Recording]] = defaultdict(list)
    for recording in recordings:
        devices[recording.host] |= {c.device for c in recording.channels if c.scope == scope and c.counted}
        files[recording.host].append(recording)
    fullest = max(devices, key=lambda host: len(devices[host]), default="")
    holes = []
    for host, own in files.items():
        count, most = len(devices[host]), len(devices[fullest])
        is_log = all(one.windows[WHOLE].seconds for one in own)  # its header names all of its devices
        explained = own[0].rank is not None and (is_log or count * len(files[fullest]) == most * len(own))
        if count < most and not explained:
            holes.append(
                f"{host} has {count} of the {most} {_DEVICES[scope]} that {fullest} has: its file may have lost rows"
            )
    return holes
