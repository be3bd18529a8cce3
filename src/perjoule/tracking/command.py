"""A whole command as a run, set-up included: `perjoule measure --work`, and the job of `perjoule run custom`."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

from perjoule.core import rendezvous
from perjoule.core.errors import InputError, RunFailure
from perjoule.core.files import read_record, write_record
from perjoule.core.locations import PACKAGE
from perjoule.core.log import log
from perjoule.core.platforms import IPU
from perjoule.core.ranks import Rank
from perjoule.core.rendezvous import own_address
from perjoule.core.run_folder import CANCELLED, FAILED, OK, TIMEOUT, RunFolder
from perjoule.energy.command import run_command
from perjoule.energy.limits import visible_gpus
from perjoule.energy.own_devices import platform_of
from perjoule.energy.recording import Extent
from perjoule.recording.devices import device_facts, measure_on, system_name, task_gpus
from perjoule.recording.fixed_limit import fixed_limits
from perjoule.recording.recorder import Recorder
from perjoule.recording.status import status_of
from perjoule.tracking import folder as folders
from perjoule.tracking.announce import announce
from perjoule.tracking.launchers import command_extent

WINDOW = "command"
_INCLUDED = "the window is the whole command, so its set-up is included in every figure. `track` leaves that out"
_CANCELLING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def _execute(recorder: Recorder, argv: Sequence[str], deadline: float | None = None) -> tuple[int, str, str | None]:
    """Returns the exit code, the status and its reason. A command that was told to stop has not done its work."""
    began = recorder.begin(WINDOW)
    code, signals, suspended_s = run_command(argv, deadline)
    seconds = recorder.begin(None) - began
    work = recorder.spec.work if recorder.rank.index == 0 else 0.0  # it is that of all ranks
    window = {"steps": 1, "seconds": seconds, "work": int(work) if work.is_integer() else work}
    recorder.record.update(window={**window, "suspended_s": suspended_s}, power_limit_w=recorder.common_limit_w())
    stopped = [number for number in (*signals, code - 128) if number in _CANCELLING]
    if signal.SIGALRM in signals:
        return code or 1, TIMEOUT, "the time limit came before the command ended. Raise timelimit."
    if stopped:
        return code, CANCELLED, f"stopped by {signal.Signals(stopped[0]).name}"
    if code:
        return code, FAILED, f"the command ended with exit code {code}"
    recorder.record["notes"].append(_INCLUDED)
    return code, OK, None


def measure_command(spec: Any, argv: Sequence[str], out: Path, rank: Rank, needs_a_sensor: bool) -> int:
    """Measures a command on every GPU that is visible, and returns its exit code."""
    folder, extent = RunFolder(out.absolute()), command_extent(argv, rank)
    if not folders.claim(folder, rank):
        raise InputError(f"{out} holds another run. Give --out a new folder.")
    try:
        recorder = _start_recorder(spec, folder, rank, extent, needs_a_sensor)
    except BaseException:  # the command never began, so it may be given again
        folders.release(folder, rank)
        raise
    code, status, reason = _execute(recorder, argv)
    try:
        recorder.save(status, reason)
        result = folders.combine_if_due(folder, rank, status == OK)
        if not result and status == OK and rank.index == 0:
            found, is_new = folders.final_result(folder, rank)
            result = found if is_new else None
        if result:
            announce(result, folder)
    except (OSError, InputError) as error:  # the command's exit code matters more
        log.error(f"the run folder could not be written: {error}")
    return code


def _start_recorder(spec: Any, folder: RunFolder, rank: Rank, extent: Extent, needs_a_sensor: bool) -> Recorder:
    gpus = visible_gpus() if not spec.energy_methods or spec.measures_gpus else []
    device = IPU if IPU.sensor in spec.energy_methods else platform_of(gpus)
    system = system_name(gpus) if gpus else device.noun
    recorder = Recorder(folder, rank, replace(spec, device=device.name, system=system))
    sensors = measure_on(recorder, gpus, WINDOW, extent).sensors
    if needs_a_sensor and sensors["missing"] and not sensors["channels"]:
        recorder.discard()
        raise InputError("nothing can be measured. See `perjoule doctor`, or add --ignore-measure-errors.")
    if device.is_ipu:
        recorder.record["device"]["name"] = f"{device.vendor} {device.noun}"
        chips = []
        for channel in sensors["channels"]:
            if channel["scope"] == "ipu":
                chips += [f"{channel['device']}/{number}" for number in range(channel["covers"])]
        recorder.record["accelerators"] = chips
    if rank.world == 1 and (extent.nodes or 1) > 1:
        recorder.record["notes"].append(
            f"the job has {extent.nodes} nodes, and only this one's devices are counted and measured. Put perjoule "
            "after the launcher, as in: srun perjoule measure --work ... -- COMMAND"
        )
    return recorder


def run_in_job(spec: Any, folder: RunFolder, rank: Rank, deadline: float | None) -> int:
    """One task of a job. It measures the whole command aside, and keeps that unless the command used `track`."""
    if not folder.job.exists():
        raise InputError("custom runs in a job. Use `perjoule run custom -- COMMAND`, or `perjoule measure --work`.")
    job = read_record(folder.job, "job")
    aside = RunFolder(folder.path / f".command.{rank.index}")
    aside.path.mkdir()
    recorder = Recorder(aside, rank, spec.recorded())
    recorder.record["device"] = device_facts([])
    with contextlib.ExitStack() as limits:
        try:
            parameters = job["provenance"]["parameters"]
            tasks = int(parameters["taskspernode"])
            gpus = task_gpus(spec, rank, tasks, int(parameters["gpus_per_node"]) or tasks)
            recorder.spec = replace(recorder.spec, system=spec.system or system_name(gpus))
            if spec.power_limit:
                limits.enter_context(fixed_limits(gpus, spec.power_limit))
            os.environ.update(_variables(folder, rank, job["scheduler"] == "local"))
            os.chdir(spec.directory)
            measure_on(recorder, gpus, WINDOW)
            code, status, reason = _execute(recorder, spec.argv(folder.path), deadline)
        except (RunFailure, OSError) as failure:
            code, (status, reason, _) = 1, status_of(failure)
        recorder.save(status, reason)
    tracked = folders.is_claimed(folder)
    if tracked and status != OK:
        _overrule(folder, rank, status, reason)
    for path in sorted(aside.path.iterdir(), key=lambda path: path == aside.rank(rank.index)):
        if tracked:
            path.unlink()
        else:
            path.rename(folder.path / path.name)
    aside.path.rmdir()
    return code or int(status != OK)


def _variables(folder: RunFolder, rank: Rank, local: bool) -> dict[str, str]:
    """The run's own perjoule, which an image lacks, and what torch.distributed needs."""
    path = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
    variables = {"PYTHONPATH": path, folders.JOB_FOLDER: str(folder.path)}
    if rank.world == 1:
        return variables
    if rank.index == 0:
        with socket.create_server(("127.0.0.1" if local else own_address(), 0)) as listener:
            rendezvous.publish_address(folder.path, rank, *listener.getsockname())
    address, port = rendezvous.await_address(folder.path, rank)
    variables.update(MASTER_ADDR=address, MASTER_PORT=str(port))
    return {**variables, "RANK": str(rank.index), "WORLD_SIZE": str(rank.world), "LOCAL_RANK": str(rank.local)}


def _overrule(folder: RunFolder, rank: Rank, status: str, reason: str | None) -> None:
    """The program cannot know that its signal was the time limit, or that it would fail after its window."""
    path = folder.rank(rank.index)
    record = read_record(path, "rank") if path.exists() else None
    if record and (record["status"] == OK or status == TIMEOUT):
        write_record(path, "rank", {**record, "status": status, "reason": reason})
        folder.result.unlink(missing_ok=True)
