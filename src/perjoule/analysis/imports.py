"""Result tables, CARAML's or perjoule's own, as CSV or as JUBE prints them. Each row becomes an imported run."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from perjoule.analysis import caraml
from perjoule.analysis.description import Description, printable
from perjoule.analysis.repeats import UNLIKE_ROWS
from perjoule.analysis.run import SMALLEST, Energy, SensorTotal, StoredRun
from perjoule.core import metrics
from perjoule.core.errors import InputError
from perjoule.core.run_folder import FAILED, OK
from perjoule.core.tables import CsvTable, DecimalMarks, Row, find_table, is_blank, may_be_cut, number
from perjoule.energy.quality import GOOD, GRADES
from perjoule.results.steadiness import Disturbance, Throughput

OWN = "a perjoule table"
_OWN_METHOD = "the table leaves out some of a run's settings, and has no raw samples"
_RATE = re.compile(r"([a-z]+)/s(?:ec(?:ond)?)?")
_RULE = re.compile(r"[-+|=: ]+")
_TOTAL = re.compile(r"(total|sum|mean|average):?", re.IGNORECASE)
_RENAMED = {"globalbatchsize": "global_batch_size", "sequencelength": "max_len", "batchsize": "batch_size"}
_RENAMED |= {"tensorparallel": "tensor_parallel", "pipelineparallel": "pipeline_parallel", "sharding": "sharding_stage"}
_RENAMED |= {"ipu/replica": "ipus_per_replica", "devices": "devices", "nodes": "nodes"}
# Columns that are no setting, follow from the size, or are read by name. In perjoule's tables, so are all after Status.
_NOT_A_SETTING = re.compile(
    r"jobid|system|version|queue|jobtime|model|modelsize|dataset|status|dataparallel|iterations|epoch|energy.*|runtime.*"
    r"|time.*|.*tflops.*|stepthroughput.*|unit|tasks/node|threads/task|batchsize/device|args\w+|[a-z]+/(s|sec|second|wh)|"
)


def _key(title: str) -> str:
    return re.sub(r"[\s_]", "", title).lower()


def _is_header(cells: list[str]) -> bool:
    keys = list(map(_key, cells))
    return {"system", "devices"} <= set(keys) and any(map(_RATE.fullmatch, keys))


def _is_run(cells: list[str]) -> bool:
    """And not a title, a rule or a spreadsheet's total."""
    filled = list(filter(None, cells))
    return len(filled) > 1 and not _RULE.fullmatch("".join(filled)) and not _TOTAL.fullmatch(filled[0])


def is_table(path: Path) -> bool:
    try:
        return find_table(path, _is_header) is not None
    except InputError:
        return False


def _is_cut(row: Row, header: Row, above: list[Row]) -> bool:
    """Whether a row with no line break lacks cells, or may end inside a number that is read."""
    if row.ended:
        return False
    last, key = len(header.cells) - 1, _key(header.cells[-1])
    if row.width <= last:
        return True
    is_read = key in _RENAMED or key in ("powerlimit(w)", "time/iteration(s)") or key.endswith("/wh")
    return bool(is_read or _RATE.fullmatch(key)) and len(row.cells) > last and may_be_cut(row, above, last)


def read_table(path: Path) -> list[StoredRun]:
    """A file may hold several tables, each under a header of its own."""
    table = find_table(path, _is_header)
    if table is None:
        raise InputError(
            f"{path} is not a result.json, and not a result table: it has no header with System, Devices and a rate "
            "such as Tokens/second. Give the folder that holds the runs, or the table as JUBE wrote it."
        )
    runs, marks, header = [], DecimalMarks(table), table.first
    above: list[Row] = []
    for row in itertools.chain([table.first], table.rows()):
        if _is_header(row.cells):
            header, above = row, []
        elif _is_run(row.cells):
            if _is_cut(row, header, above):
                raise InputError(
                    f"{path}, line {row.line} may have been cut. Complete or remove it, "
                    "or end it with a line break if it is whole."
                )
            runs.append(_run(_Cells(table, header, row, marks)))
            above.append(row)
    marks.check()
    if not runs:
        raise InputError(f"{path} has a header and no rows. Give the table of a finished run.")
    return _unlike_apart(runs)


def _with_lists_joined(cells: list[str]) -> list[str]:
    """JUBE does not quote CARAML's list of each device's energy, `[1.5, 2.5]`."""
    joined: list[str] = []
    for cell in cells:
        if joined and joined[-1].startswith("[") and not joined[-1].endswith("]"):
            joined[-1] = f"[{cell}"  # it is not read, so its last part stands for it
        else:
            joined.append(cell)
    return cells if joined[-1].startswith("[") and not joined[-1].endswith("]") else joined


class _Cells:
    """One row, by its columns' titles in lower case."""

    def __init__(self, table: CsvTable, header: Row, row: Row, marks: DecimalMarks) -> None:
        self.path, self.line, self._marks = table.path, row.line, marks
        self.where = f"{table.path}, line {row.line}"
        titles, cells = header.cells, _with_lists_joined(row.cells)
        if len(cells) > len(titles):
            raise InputError(f"{self.where} has more cells than the header. Quote those that hold `{table.separator}`.")
        cells = ["" if is_blank(cell) else printable(cell) for cell in cells]
        self.titles = {_key(title): printable(title) for title in titles}
        self.text: dict[str, str] = defaultdict(str)
        for title, cell in zip(titles, cells, strict=False):
            if title and self.text.setdefault(_key(title), cell) != cell:
                raise InputError(f"{self.where} has two different cells under {printable(title)}. Keep one column.")

    def figure(self, key: str) -> float | None:
        cell, title = self.text[key], self.titles.get(key, key)
        self._marks.see(cell, self.line, title)
        value = number(cell, f"{self.where}, {title}")
        if value is not None and not SMALLEST <= value < 1 / SMALLEST:
            raise InputError(f"{self.where}: {title} is {cell}. Give a number above 0, or leave the cell blank.")
        return value

    def count(self, key: str) -> int | None:
        whole = re.fullmatch(r"(\d{1,12})([.,]0{1,2})?", self.text[key], re.ASCII)
        if self.text[key] and not whole:
            raise InputError(
                f"{self.where}: {self.titles[key]} is {self.text[key]!r}. "
                "Give a whole number, without thousands separators."
            )
        return int(whole[1]) if whole else None


def _run(cells: _Cells) -> StoredRun:
    if "objective" in cells.titles:
        raise InputError(f"{cells.path} is the table of a tuning. Give the tuning's folder to `perjoule report`.")
    text, own = cells.text, {"status", "energysource"} <= cells.titles.keys()
    rates = filter(_RATE.fullmatch, cells.titles)  # of several, the run's own has an efficiency beside it
    column = max(rates, key=lambda key: key.partition("/")[0] + "/wh" in cells.titles)
    counted, rate, traits = column.partition("/")[0], cells.figure(column), _traits(cells, own)
    unit = (own and text["unit"].lower()) or counted  # the table of `custom` has Work/second, and names the unit apart
    method: tuple[str, ...] = (_OWN_METHOD,)
    if not own:
        rate, method = caraml.corrected(unit, rate, cells.figure("time/iteration(s)"), traits, cells.where)
    status = (text["status"].lower() or FAILED) if own else OK
    status = FAILED if status == OK and not rate else status
    description = _description(traits["model"], unit)
    figures = {description.rate.key: rate} if status == OK and rate else {}
    efficiency = cells.figure(f"{counted}/wh") if own and figures else None
    energy = _energy(cells) if efficiency else None
    if efficiency and rate:
        figures[description.efficiency.key] = efficiency
        figures["power_per_device_w"] = 3600 * rate / efficiency / traits["devices"]
    quality = text["throughputquality"].lower()
    return StoredRun(
        folder=Path(f"{cells.path}:{cells.line}"),
        description=description,
        status=status,
        reason="" if status == OK else "the table gives no rate for it",
        notes=list(method),
        traits=traits,
        work_traits=description.work,
        dataset=text["dataset"],
        metrics=figures,
        energy=energy,
        energy_warnings=[],
        devices=[],
        phases_s={},
        provenance={},
        job_id=text["jobid"],
        throughput=_throughput(quality if quality in GRADES else None),
        partial_energy=False,
        imported_from=OWN if own else caraml.NAME,
    )


def _traits(cells: _Cells, own: bool) -> dict[str, Any]:
    """A column that is not known is taken for a setting, so that rows which differ in it are not averaged."""
    text, keys = cells.text, list(cells.titles)
    counts = {name: cells.count(key) for key, name in _RENAMED.items()}
    if not counts["devices"]:
        raise InputError(f"{cells.where} gives no number under Devices. Fill it in, or remove that line.")
    settings = [*keys[: keys.index("status")], "target", "precision"] if own else keys
    others = [key for key in settings if key not in _RENAMED and not _NOT_A_SETTING.fullmatch(key) and text[key]]
    model = Path(text["model"]).name if text["model"].startswith(("/", ".", "~")) else text["model"]
    return {
        **dict.fromkeys(("device", "device_name", "watts_per_core")),
        **counts,
        **{key: text[key] for key in others},
        "model": f"{caraml.MODELS.get(model.lower(), model)} {text['modelsize']}".strip() or "an unnamed model",
        "system": text["system"] or "GPU",
        "system_version": text["version"] or None,
        "power_limit": cells.figure("powerlimit(w)"),
        "data": text["dataset"] or None,
    }


def _description(title: str, unit: str) -> Description:
    rate, efficiency = metrics.rate(unit), metrics.efficiency(unit)
    known = {metric.key: metric for metric in (rate, efficiency, *metrics.COMMON) if metric.headline}
    return Description("imported", title, unit, rate, efficiency, frozenset(), frozenset(("model", "max_len")), known)


def _energy(cells: _Cells) -> Energy:
    source, quality = cells.text["energysource"].lower(), cells.text["energyquality"].lower()
    if not source or quality not in GRADES:
        raise InputError(f"{cells.where} has energy without its EnergySource or EnergyQuality. Restore those cells.")
    scopes = [part.partition(":")[2] for part in source.split("+")]
    sensors = [SensorTotal("", "", "", scope, None, None, None) for scope in scopes]
    return Energy(source, quality, [] if quality == GOOD else ["the table grades it so"], {}, sensors)


def _throughput(quality: str | None) -> Throughput:
    if not Throughput(quality, ()).unsteady:
        return Throughput(quality, ())
    return Throughput(quality, (Disturbance("imported", quality or "", f"the table grades it as {quality}"),))


def _unlike_apart(runs: list[StoredRun]) -> list[StoredRun]:
    """Adds its line to the traits of each row that looks like another and is too far from it to be a repeat."""

    def rate(run: StoredRun) -> float:
        return run.metrics.get(run.description.rate.key, math.nan)

    rates: dict[frozenset[Any], list[float]] = defaultdict(list)
    for run in runs:
        if run.status == OK:
            rates[frozenset(run.traits.items())].append(rate(run))
    unlike = {traits for traits, values in rates.items() if max(values) > UNLIKE_ROWS * min(values)}
    apart = []
    for run in runs:
        if frozenset(run.traits.items()) in unlike:
            line = int(run.folder.name.rpartition(":")[2])
            run = run._replace(traits={**run.traits, "line": line})
        apart.append(run)
    return apart
