"""Measuring a command: its energy alone, in jpwr's files, or as a run that has done some work."""

from __future__ import annotations

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Sequence

from perjoule.core.errors import InputError
from perjoule.core.files import replacing
from perjoule.core.log import log
from perjoule.core.ranks import Rank
from perjoule.energy.collector import Collector
from perjoule.energy.command import run_command
from perjoule.energy.coverage import job_extent
from perjoule.energy.files import EnergyFiles
from perjoule.energy.methods import checked, select
from perjoule.energy.quality import POOR
from perjoule.energy.recording import Recording
from perjoule.energy.totals import add_up


class MeasureOptions(NamedTuple):
    methods: Sequence[str]
    interval_ms: int
    needs_sensor: bool  # whether to refuse to run the command if no sensor opens


def measure_energy(
    command: list[str], files: EnergyFiles, options: MeasureOptions, rank: Rank, peers: list[int] | None, h5: bool
) -> int:
    """Run a command, write and log its energy, and return its exit code. `peers` are the ranks that measure."""
    _let_ipus_report_power()
    collector = Collector(
        files, select(options.methods), options.interval_ms, rank, peers=peers, extent=job_extent(rank)
    )
    collector.start()
    missing = collector.sensors["missing"]
    if not collector.sensors["channels"] and options.needs_sensor:
        collector.discard()
        raise InputError(
            f"nothing can be measured ({'; '.join(missing)}). See `perjoule doctor`, or add "
            "--ignore-measure-errors to run the command anyway."
        )
    for problem in missing:
        log.warning(f"not measured: {problem}")
    code = run_command(command).code
    try:
        recording = collector.stop()
        if h5:
            _write_h5(files)
        for line in [*_summary(recording), f"files: {files.power} and {files.energy.name}"]:
            log.info(line)
    except (OSError, InputError) as error:  # the command's exit code matters more
        log.error(f"the energy files could not be written: {error}")
    return code


def run_unmeasured(command: list[str]) -> int:
    """Run the command on a rank that leaves the measuring to others, and return its exit code."""
    _let_ipus_report_power()
    return run_command(command).code


def measure_work(
    command: list[str], out: Path, options: MeasureOptions, rank: Rank, name: str | None, work: float, unit: str
) -> int:
    """Run a command that does so much work, leave a run folder, and return the command's exit code."""
    from perjoule.tracking.command import measure_command
    from perjoule.workloads import find

    workload, methods = find("custom"), tuple(checked(options.methods))
    spec = workload.spec(name=name, unit=unit, work=work, command=shlex.join(command))
    if not 1 <= options.interval_ms <= 60_000:
        raise InputError(f"the sampling interval is {options.interval_ms} ms. Give 1 to 60000.")
    spec = workload.resolve(replace(spec, energy_methods=methods, energy_interval=options.interval_ms), rank.world)
    _let_ipus_report_power()
    return measure_command(spec, command, out, rank.with_known_world(), options.needs_sensor)


def replayed_summary(path: Path, host: str) -> list[str]:
    """Return the lines that give the energy of a whole power log."""
    from perjoule.energy.journal import read_log
    from perjoule.energy.logs import PowerLog
    from perjoule.energy.sensors.replay import replayed_channels

    power_log = PowerLog(path)
    recording = read_log(power_log, host, None, replayed_channels(power_log))
    total = add_up([recording])
    if total.joules is None:
        faults = "; ".join(reason.text for reason in total.reasons if reason.grade == POOR)
        raise InputError(f"{path} gives no energy ({faults}). Check its power column and that column's unit.")
    lines = _summary(recording)
    if cut := power_log.cut_line:
        lines.append(f"note: line {cut} may have been cut, and is left out. If it is whole, end it with a line break")
    return lines


def _let_ipus_report_power() -> None:
    os.environ.setdefault("GCDA_MONITOR", "1")


def _summary(recording: Recording) -> list[str]:
    """Return a line for each sensor, one for the total, and the notes."""
    total, window = add_up([recording]), recording.windows[recording.main_window]
    counted = {entry.channel.name for entry in total.counted}
    lines = []
    for name, figure in window.figures.items():
        if figure.joules is None:
            continue
        line = f"{name}: {figure.joules / 3600:.6g} Wh"
        if name in counted:
            lines.append(line if figure.complete else f"{line} (incomplete)")
        elif figure.complete:
            lines.append(f"{line} (not added)")
    if total.joules is None:
        lines.append("energy: unknown")
    else:
        caveat = "" if total.complete else ", incomplete"
        amount = f"{total.joules / 3600:.6g} Wh ({total.joules:.1f} J) in {window.seconds:.2f} s"
        lines.append(f"energy: {amount}, source {total.source}, quality {total.quality}{caveat}")
    return [*lines, *(f"note: {reason.text}" for reason in total.reasons)]


def _write_h5(files: EnergyFiles) -> None:
    import pandas

    for source in (files.power, files.energy):
        frame = pandas.read_csv(source, index_col=0)
        with replacing(source.with_suffix(".h5")) as scratch:
            (frame if source == files.power else frame["0"].rename(None)).to_hdf(scratch, key="jpwr")
