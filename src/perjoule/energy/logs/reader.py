"""A log's rows, sorted into one track for each device. Cut rows and stray lines are left out."""

from __future__ import annotations

import itertools
import math
import re
import statistics
from array import array
from collections import deque
from typing import Iterator

from perjoule.core.errors import InputError
from perjoule.core.tables import CsvTable, DecimalMarks, Row, is_blank, is_number, may_be_cut, number
from perjoule.energy.logs import mixing
from perjoule.energy.logs.columns import Ids, Layout, PowerColumn, is_log_header, unknown_unit
from perjoule.energy.logs.times import HOUR_S, Clock, slash_format

_GPU_LOST = "unable to determine the device handle"  # nvidia-smi's line in place of a GPU's row
_SLOWEST_S = 60  # with slower sampling, a pause may last an hour by chance
_WHOLE = re.compile(r"-?\d+|\d[.,]?\d*e\+?0?[4-6]", re.IGNORECASE)  # 32402, or a spreadsheet's 3.2402E+04
_COMPLAINT = re.compile(r"err(or)?!?|[a-z]+:? [a-z]+.*", re.IGNORECASE)


class LogSeries:
    """The rows that have the same ids."""

    def __init__(self, ids: Ids, columns: list[PowerColumn]) -> None:
        self.ids = ids
        self.times = array("d")
        self.watts = {column.at: array("d") for column in columns}  # NaN where there is no reading
        self.limit_w: float | None = None
        self.backwards_at: int | None = None  # the first line where its time does
        self.row_number = ""
        self.repeated_numbers = 0  # in the unnamed column where jpwr numbers its rows


class Reader:
    def __init__(self, table: CsvTable, every_s: float | None) -> None:
        """`every_s`: the interval of a log that has no times."""
        self.path, self.layout = table.path, Layout(table.path, table.first.cells)
        self.tracks: dict[Ids, LogSeries] = {}
        self.faults: dict[int, InputError] = {}  # by column: they matter only if it is used
        self.cut_line: int | None = None
        self.lost_at: float | None = None  # when nvidia-smi last said that it has lost a GPU
        self._every_s = every_s or 0.0
        self._check_interval()
        self._marks = DecimalMarks(table)
        self._by_cells: dict[tuple[str, ...], LogSeries] = {}
        layout = self.layout
        self._last_used = max(layout.time or 0, layout.date or 0, *(column.at for column in layout.powers))
        self._recent: deque[Row] = deque(maxlen=256)  # rows that were whole
        self._now: float | None = None
        self._clock = Clock(layout.time_unit_s, slash_format(map(self._time_text, table.rows()), str(self.path)))
        self._find_ids(table)
        self._last_used = max([self._last_used, *layout.ids.values()])
        self._read(table)
        self._refuse_clock_change()

    def _find_ids(self, table: CsvTable) -> None:
        """A column such as `name` or `id` may also hold a phase or a row's number. Devices take turns in it."""
        layout = self.layout
        for _ in layout.possible_ids:  # one may take turns only among the rows that share another
            for kind, at in layout.possible_ids.items():
                if kind not in layout.ids and mixing.labels_take_turns(self._labels(table, at)):
                    layout.ids[kind] = at

    def _labels(self, table: CsvTable, at: int) -> Iterator[tuple[list[str], str]]:
        """Yields each row's known ids, and its cell in the column `at`."""
        for row in filter(self._has_power, table.rows()):
            yield [_cell(row, known) for known in self.layout.ids.values()], _cell(row, at)

    def _check_interval(self) -> None:
        if self.layout.time is not None:
            if self._every_s:
                raise InputError(f"{self.path} has its own times. Remove the @ and the interval from its name.")
        elif not self.layout.ids.keys() & {"uuid", "bus", "index"}:
            raise InputError(
                f"{self.path} has neither times nor device ids. Record with --query-gpu=timestamp,index,power.draw."
            )
        elif not self._every_s:
            raise InputError(
                f"{self.path} has no times. Add the seconds between samples, as in replay:{self.path}@1 for dmon's "
                "default, or record them: dmon has -o DT, --query-gpu has timestamp, and amd-smi has --watch."
            )

    def _read(self, table: CsvTable) -> None:
        for title in table.above:
            if self._has_power(title) and title.width >= len(self.layout.header) and self._moment(title) is not None:
                raise InputError(f"{self._where(title)} is a row of data above the header. Move the header to the top.")
        rows = table.rows()
        row = next(rows, None)
        while row:
            following = next(rows, None)
            if self._is_cut(row, following):
                self.cut_line = row.line if following is None and not row.ended else None
                self._note_stray(row)
            else:
                self._take(row)
            row = following
        self._marks.check()

    def _refuse_clock_change(self) -> None:
        """Refuse local times that leap by an hour for all devices at once, as they do when summer time begins."""
        if not self._clock.is_local or not self.tracks:
            return
        steps = mixing.steps_of(max((track.times for track in self.tracks.values()), key=len))
        usual = statistics.median_low([step for step in steps[:1000] if step > 0] or [0])
        if usual > _SLOWEST_S or not any(HOUR_S <= step <= HOUR_S + 2 * usual for step in steps):
            return
        times = sorted(itertools.chain.from_iterable(track.times for track in self.tracks.values()))
        if max(mixing.steps_of(times)) >= HOUR_S:
            raise InputError(
                f"{self.path}: its times leap by one hour, which may be a pause or the start of summer time. "
                "Add the zone to the times, as in 10:00:00+01:00, or split the file there."
            )

    def _time_text(self, row: Row) -> str:
        return f"{_cell(row, self.layout.date)} {_cell(row, self.layout.time)}".strip()

    def _where(self, row: Row) -> str:
        return f"{self.path}, line {row.line}"

    def _has_power(self, row: Row) -> bool:
        return any(is_number(_cell(row, column.at)) for column in self.layout.powers)

    def _moment(self, row: Row) -> float | None:
        """None for a line that is no row of data."""
        layout = self.layout
        if layout.time is not None:
            return self._clock.seconds(_cell(row, layout.time), _cell(row, layout.date), self._now)
        readings = [_cell(row, column.at) for column in layout.powers]
        numbered = _cell(row, layout.ids["index"]).isdigit() if "index" in layout.ids else len(row.cells) > 1
        return (self._now or 0.0) if numbered and any(is_number(c) or is_blank(c) for c in readings) else None

    def _is_cut(self, row: Row, following: Row | None) -> bool:
        """Whether a logger may have stopped inside the row. A line break may have been added to it since."""
        header = self.layout.header
        before = self._recent[-1] if self._recent else None
        # Where logs were joined, each one's last row comes before the next one's header.
        is_last = following is None or following.cells == header
        is_short = row.width < min(len(header), before.width if before else len(header))
        if following and not is_last and following.width <= row.width:
            is_short = False  # a logger that leaves out the cells it has nothing for
        lacks_unit = bool(is_last and before and before.cells[-1].endswith("W") and row.cells[-1][-1].isdigit())
        if row.ended and not is_short and not lacks_unit:
            return False
        if may_be_cut(row, self._recent, self._last_used):
            return True
        # A second row at one time may be that of a device that is yet to appear, such as 10 cut to 1.
        track = self._by_cells.get(tuple(_cell(row, at) for at in self.layout.ids.values()))
        if track and self.layout.time is not None and row.width - 1 in self.layout.ids.values():
            return track.times[-1] == self._moment(row)
        return False

    def _note_stray(self, row: Row) -> bool:
        lost = _GPU_LOST in " ".join(row.cells).lower()
        if lost:
            self.lost_at = self._now
        return lost

    def _take(self, row: Row) -> None:
        layout, cells = self.layout, row.cells
        if self._note_stray(row) or (cells[-1] == layout.header[-1] and cells[1:] == layout.header[1:]):
            return
        if len(cells) > len(layout.header) and cells[1 - len(layout.header) :] == layout.header[1:]:
            return  # a logger was started again, and wrote its header onto a cut row
        moment = self._moment(row)
        if moment is None:
            self._check_stray(row)
            return
        if len(cells) > len(layout.header):
            raise InputError(
                f"{self._where(row)}: more cells than the header has. Name each column; with decimal commas use `;`."
            )
        track = self._track(row)
        if layout.time is not None:
            self._marks.see(cells[layout.time], row.line, "the time")
        elif track.times and track.times[-1] == moment:  # a device's second row begins the next sample
            moment += self._every_s
        if track.times and moment < track.times[-1] and not track.backwards_at:
            track.backwards_at = row.line
        if not layout.header[0]:
            track.repeated_numbers += (len(cells[0]), cells[0]) <= (len(track.row_number), track.row_number)
            track.row_number = cells[0]
        track.times.append(moment)
        for column in layout.powers:
            track.watts[column.at].append(self._watts(row, column))
        if layout.limit is not None and (limit := re.match(r"\d+(?![\d.,]*[.,]\d{3})", _cell(row, layout.limit))):
            track.limit_w = max(track.limit_w or 0.0, float(limit[0]))
        self._now = moment
        self._recent.append(row)

    def _check_stray(self, row: Row) -> None:
        """Refuse a line with no time if it is more than a remark or a tool's complaint."""
        layout = self.layout
        if is_log_header(row.cells):
            if Layout(self.path, row.cells).places != layout.places:
                raise InputError(f"{self._where(row)} is a header with other columns. Split the file there.")
        elif self._has_power(row) and (len(row.cells) == len(layout.header) or is_number(_cell(row, layout.time)[:2])):
            cell = self._time_text(row)
            if layout.time is None:
                raise InputError(f"{self._where(row)} has no GPU's number. Correct the row, or remove it.")
            if is_number(cell) and not layout.time_unit_s:
                raise InputError(
                    f"{self._where(row)}: the time {cell!r} has no unit, and is no Unix time. Add the unit to the "
                    "header, as in `Time (s)` or `Time (ms)`, or write the times as YYYY-MM-DD HH:MM:SS.fff."
                )
            raise InputError(
                f"{self._where(row)}: {cell!r} is not a time. Use YYYY-MM-DD HH:MM:SS.fff, Unix seconds, "
                "or a column with its unit, such as `Time (ms)`."
            )

    def _track(self, row: Row) -> LogSeries:
        cells = tuple(_cell(row, at) for at in self.layout.ids.values())
        if cells not in self._by_cells:
            ids = Ids(**{kind: cell for kind, cell in zip(self.layout.ids, cells) if not is_blank(cell)})
            # A GPU that fails keeps its index, and gives `[Unknown Error]` for the rest.
            fuller = []
            if (ids.uuid or ids.bus or ids.index) and any(map(is_blank, cells)):
                for track in self.tracks.values():
                    if all(part in ("", known) for part, known in zip(ids, track.ids)):
                        fuller.append(track)
            chosen = fuller[0] if len(fuller) == 1 else self.tracks.setdefault(ids, LogSeries(ids, self.layout.powers))
            self._by_cells[cells] = chosen
        return self._by_cells[cells]

    def _watts(self, row: Row, column: PowerColumn) -> float:
        cell = _cell(row, column.at)
        if self.layout.is_zeus and is_number(cell) and not _WHOLE.fullmatch(cell):
            raise unknown_unit(self.path)  # Zeus writes whole milliwatts
        try:
            value = number(cell, self._where(row), unit=column.unit or "W")
        except InputError as error:
            if not _COMPLAINT.fullmatch(cell):
                self.faults.setdefault(column.at, error)
            return math.nan
        if value is None:
            return math.nan
        self._marks.see(cell, row.line, column.title)
        return value / (1 / column.watts)


def _cell(row: Row, column: int | None) -> str:
    return row.cells[column] if column is not None and column < len(row.cells) else ""
