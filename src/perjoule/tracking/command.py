"""A whole command as a run, set-up included: `perjoule measure --work`, and the job of `perjoule run custom`."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

from perjoule.core.accelerators import systems
from perjoule.core.errors import InputError, RunFailure
from perjoule.core.files import read_record, write_record, write_text
from perjoule.core.locations import PACKAGE
from perjoule.core.log import log
from perjoule.core.network import own_address
from perjoule.core.platforms import IPU
from perjoule.core.ranks import Rank
from perjoule.core.run_folder import CANCELLED, FAILED, OK, TIMEOUT, RunFolder
from perjoule.energy.command import run_command
from perjoule.energy.limits import Gpu, visible_gpus
from perjoule.energy.own_devices import platform_of
from perjoule.recording.fixed_limit import fixed_limit
from perjoule.recording.recorder import Recorder
from perjoule.tracking import folder as folders
from perjoule.tracking.announce import announce
from perjoule.tracking.devices import device_facts, measure_on, system_name

WINDOW = "command"
_INCLUDED = "the window is the whole command, so its set-up is included in every figure. `track` leaves that out"
_CANCELLING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_RENDEZVOUS_S = 600


def _execute(recorder: Recorder, words: Sequence[str], deadline: float | None = None) -> tuple[int, str, str | None]:
    """The exit code, the status and its reason. A command that was told to stop has not done its work."""
    heard: list[int] = []
    began = recorder.begin(WINDOW)
    code = run_command(words, heard.append, deadline)
    seconds = recorder.begin(None) - began
    work = recorder.spec.work * (recorder.rank.index == 0)
    window = {"steps": 1, "seconds": seconds, "work": int(work) if work.is_integer() else work}
    recorder.record.update(window=window, power_limit_w=recorder.common_limit_w())
    stopped = [number for number in (*heard, code - 128) if number in _CANCELLING]
    if signal.SIGALRM in heard:
        return code or 1, TIMEOUT, "the time limit came before the command ended. Raise timelimit."
    if stopped:
        return code, CANCELLED, f"stopped by {signal.Signals(stopped[0]).name}"
    if code:
        return code, FAILED, f"the command ended with exit code {code}"
    recorder.record["notes"].append(_INCLUDED)
    return code, OK, None


def measure_command(spec: Any, words: Sequence[str], out: Path, rank: Rank, needs_a_sensor: bool) -> int:
    """On every GPU that is visible. Returns the command's exit code."""
    folder = RunFolder(out.absolute())
    if not folders.claim(folder, rank):
        raise InputError(f"{out} holds another run. Give --out a new folder.")
    gpus = visible_gpus() if not spec.energy_methods or spec.measures_gpus else []
    device = IPU if IPU.sensor in spec.energy_methods else platform_of(gpus)
    recorder = Recorder(
        folder, rank, replace(spec, device=device.name, system=system_name(gpus) if gpus else device.noun)
    )
    sensors = measure_on(recorder, gpus, WINDOW).sensors
    if device.pipelined:
        recorder.record["device"]["name"] = f"{device.vendor} {device.noun}"
        recorder.record["accelerators"] = [
            f"{c['device']}/{n}" for c in sensors["channels"] if c["scope"] == "ipu" for n in range(c["covers"])
        ]
    if needs_a_sensor and sensors["missing"] and not sensors["channels"]:
        recorder.discard()
        folders.release(folder, rank)
        raise InputError("nothing can be measured. See `perjoule doctor`, or add --ignore-measure-errors.")
    code, status, reason = _execute(recorder, words)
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
            gpus = _task_gpus(spec, rank, job["provenance"]["parameters"])
            recorder.spec = replace(recorder.spec, system=spec.system or system_name(gpus))
            limited: Sequence[Gpu | None] = gpus or [None]  # without a GPU, fixed_limit gives the reason
            for gpu in limited if spec.power_limit else ():
                limits.enter_context(fixed_limit(gpu, spec.power_limit))
            os.environ.update(_variables(folder, rank, job["scheduler"] == "local"))
            os.chdir(spec.directory)
            measure_on(recorder, gpus, WINDOW)
            code, status, reason = _execute(recorder, spec.words(folder.path), deadline)
        except (RunFailure, OSError) as failure:
            code, status, reason = 1, FAILED, str(failure)
        recorder.save(status, reason)
    tracked = folders.is_claimed(folder)
    if tracked and status != OK:
        _overrule(folder, rank, status, reason)
    for path in sorted(aside.path.iterdir(), key=lambda path: path == aside.rank(rank.index)):
        path.unlink() if tracked else path.rename(folder.path / path.name)
    aside.path.rmdir()
    return code or int(status != OK)


def _task_gpus(spec: Any, rank: Rank, parameters: dict[str, str]) -> list[Gpu]:
    """The node's tasks share its GPUs out. A row never bears the name of a device that it did not run on."""
    if not spec.platform.accelerator and not spec.measures_gpus:
        return []
    tasks = int(parameters["taskspernode"])
    gpus = visible_gpus()[: int(parameters["gpus_per_node"]) or tasks]
    if spec.platform.accelerator and (not gpus or (spec.system in systems() and spec.system != system_name(gpus))):
        found = gpus[0].model if gpus else "no GPU"
        raise RunFailure(
            f"the run asked for {spec.system or 'a GPU'} and found {found} on {rank.host}. "
            "Check the tag, the queue and gres, or use the tag CPU."
        )
    bound = len(gpus) < max(tasks, int(parameters["gpus_per_node"]))  # Slurm shows each task only its own
    return gpus if bound else gpus[rank.local :: tasks]


def _variables(folder: RunFolder, rank: Rank, local: bool) -> dict[str, str]:
    """The run's own perjoule, which an image lacks, and what torch.distributed needs."""
    path = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
    variables = {"PYTHONPATH": path, folders.JOB_FOLDER: str(folder.path)}
    if rank.world == 1:
        return variables
    note, began = folder.path / ".master", time.monotonic()
    if rank.index == 0:
        with socket.create_server(("127.0.0.1" if local else own_address(), 0)) as listener:
            address, port = listener.getsockname()
        write_text(note, f"{address} {port}")
    while note.name not in os.listdir(folder.path):  # a listing gets past a network file system's cache
        if time.monotonic() - began > _RENDEZVOUS_S:
            raise RunFailure(f"rank 0 never wrote {note}. The run folder must be shared by all nodes.")
        time.sleep(0.1 + rank.world / 1000)
    variables["MASTER_ADDR"], variables["MASTER_PORT"] = note.read_text().split()
    return {**variables, "RANK": str(rank.index), "WORLD_SIZE": str(rank.world), "LOCAL_RANK": str(rank.local)}


def _overrule(folder: RunFolder, rank: Rank, status: str, reason: str | None) -> None:
    """The program cannot know that its signal was the time limit, or that it would fail after its window."""
    path = folder.rank(rank.index)
    record = read_record(path, "rank") if path.exists() else None
    if record and (record["status"] == OK or status == TIMEOUT):
        write_record(path, "rank", {**record, "status": status, "reason": reason})
        folder.result.unlink(missing_ok=True)
