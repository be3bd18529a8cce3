"""What this machine has, and what to do about what it lacks."""

from __future__ import annotations

import importlib.util
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from perjoule.core.locations import suite_root
from perjoule.core.platforms import CUDA, IPU, ROCM
from perjoule.core.ranks import this_rank
from perjoule.data.corpus import exists, oscar_prefix
from perjoule.data.examples import capriccio_dir, slice_numbers
from perjoule.energy import site_commands
from perjoule.energy.collector import Collector
from perjoule.energy.files import jpwr_files
from perjoule.energy.journal import WHOLE
from perjoule.energy.limits import GpuControl, NoControl, own_gpu
from perjoule.energy.methods import select
from perjoule.energy.plausible import power_range
from perjoule.energy.scraped import CHANNEL, LEAST_SAMPLES, usual_step_s
from perjoule.results.node_power import allow_token_for, recent_samples
from perjoule.suite import machine
from perjoule.suite.jube import find_jube
from perjoule.suite.nodes import read_cluster
from perjoule.suite.sites import BUILT, Site, load_site, site_file

_SAMPLE_LATE_S = 30.0  # for a slow scrape, and for a server that is fed by others


class Inspection(NamedTuple):
    subject: str
    found: bool
    detail: str
    advice: str = ""


def examine(site: str | None, try_power_limit: bool = False) -> Iterator[Inspection]:
    """Yield what was found of each thing that a run needs."""
    slurm = machine.slurm_is_configured()
    path = site_file(site or ("slurm" if slurm else "local"), suite_root())
    chosen = load_site(path)  # first: a wrong file is bad input, and so is a wrong variable
    limit_command = chosen.power_limit_command or site_commands.limit_command()
    jube = find_jube()
    if jube:
        hint = "" if shutil.which("jube") else f"For plain `jube`, put {jube.path.parent} on PATH."
        yield Inspection("JUBE", True, f"{jube.version}, {jube.path}", hint)
    else:
        yield Inspection("JUBE", False, "none, or older than 2.5.1", "`perjoule doctor --fetch-jube` fetches it.")
    if slurm:
        yield Inspection(
            "Slurm", True, _first_line("sbatch", "--version"), "Devices and sensors below are this node's."
        )
    else:
        yield Inspection("Slurm", False, "not configured", "Jobs run in place. On a cluster, load its Slurm module.")
    if apptainer := machine.apptainer():
        yield Inspection("Apptainer", True, _first_line(apptainer, "--version"))
    else:
        yield Inspection(
            "Apptainer", False, "not on PATH, nor Singularity", "Only images need it. Load its module, or install it."
        )
    yield _site(path, chosen)
    yield from _devices()
    yield from _sensors(chosen)
    if chosen.prometheus:
        yield _prometheus(chosen.prometheus, _a_node(chosen))
    yield _power_limit(limit_command, try_power_limit)
    yield from _data()


def _data() -> Iterator[Inspection]:
    if exists(oscar_prefix()):
        yield Inspection("OSCAR", True, str(oscar_prefix()))
    else:
        yield Inspection("OSCAR", False, "not prepared", "Runs use Python's documentation until `perjoule data oscar`.")
    if slices := slice_numbers(capriccio_dir()):
        yield Inspection("Capriccio", True, f"{len(slices)} slices in {capriccio_dir()}")
    else:
        yield Inspection("Capriccio", False, "not prepared", "Runs use generated text until `perjoule data capriccio`.")


def _first_line(*command: str) -> str:
    answer = subprocess.run(command, capture_output=True, text=True)
    return (answer.stdout or answer.stderr).partition("\n")[0]


def _site(path: Path, site: Site) -> Inspection:
    image = site.image
    if image not in ("", BUILT) and not Path(image).exists():
        return Inspection("Site", False, f"{path}: its image {image} is missing", "Build it with `--tag container`.")
    programs = [Path(argv[0]).name for argv in (site.power_limit_command, site.node_power_command) if argv]
    if "sudo" in programs and image not in ("", BUILT):
        advice = "Use modules in place of the image, or a command that asks a service on the host."
        return Inspection("Site", False, f"{path}: its commands run in the image, where sudo cannot work", advice)
    return Inspection("Site", True, str(path), " ".join(site.notes))


def _devices() -> Iterator[Inspection]:
    """Inspect torch and its devices, in another process, so that the command line stays free of torch."""
    answer = subprocess.run([sys.executable, "-m", "perjoule.train.probe"], capture_output=True, text=True)
    if answer.returncode:
        why = answer.stderr.strip().rpartition("\n")[2]
        yield Inspection("PyTorch", False, why, "Install torch 2.8 or newer, or run in an image.")
        return
    probe = json.loads(answer.stdout.strip().rpartition("\n")[2])
    yield Inspection("PyTorch", True, probe["torch"])
    for device in probe["devices"]:
        rate = f"{device['name']}: {device['matmul_tflops']:.3g} TFLOP/s in {device['precision']} matrix products"
        yield Inspection(device["kind"], True, rate)
    if all(device["kind"] != "GPU" for device in probe["devices"]):
        nvidia = machine.accelerators(CUDA)
        seen = nvidia or machine.accelerators(ROCM)
        build = f"Install a {'CUDA' if nvidia else 'ROCm'} build of torch that suits the driver."
        advice = build if seen else "Check `nvidia-smi` or `amd-smi`, if it has one."
        yield Inspection("GPU", False, f"torch cannot use the {seen[0]}" if seen else "none", advice)
    if importlib.util.find_spec("poptorch"):
        yield Inspection("IPU", True, f"poptorch is installed, and gcipuinfo lists {len(machine.accelerators(IPU))}")
    else:
        yield Inspection("IPU", False, "no poptorch", "IPU jobs use Graphcore's image: `--tag container GC200`.")


def _sensors(site: Site) -> Iterator[Inspection]:
    """Inspect the sensors through the collector, which outlasts one that blocks."""
    selection = select(())
    if site.node_power_command:
        selection.roles[f"command:{shlex.join(site.node_power_command)}"] = selection.roles.pop("command")
    with tempfile.TemporaryDirectory() as scratch:
        collector = Collector(jpwr_files(Path(scratch), "doctor"), selection, 100, this_rank())
        collector.start()
        recording = collector.stop()
    for method in dict.fromkeys(channel.method for channel in recording.channels):
        channels = [channel for channel in recording.channels if channel.method == method]
        if method == "estimate":
            watts = (channels[0].facts or {})["watts_per_core"]
            advice = "Such figures are labelled `estimated`. Only a sensor gives a measurement."
            yield Inspection("Energy", False, f"no sensor: CPU time x {watts:g} W per core", advice)
        else:
            errors = [text.partition(": ")[2] for text in recording.errors if text.startswith(f"{method}: ")]
            read = not errors or any(recording.windows[WHOLE].figures[c.name].joules is not None for c in channels)
            listed = ", ".join(f"{c.name} ({c.scope})" for c in channels)
            yield Inspection(f"Sensor {method}", read, listed, "; ".join(errors))
    for problem in [*recording.missing, *recording.unused]:
        method, _, why = problem.partition(": ")
        yield Inspection(f"Sensor {method}", False, why)


def _a_node(site: Site) -> str:
    """Name a node on which the site's jobs run. A login node may have no series."""
    if node := os.environ.get("SLURMD_NODENAME"):
        return node
    cluster = read_cluster() if site.scheduler == "slurm" and machine.slurm_is_configured() else None
    if cluster:
        queues = (site.queue or cluster.default_queue).split(",")
        for node in cluster.nodes_of(queues):
            if not cluster.obstacle(node, queues):
                return node
    return socket.gethostname()


def _prometheus(source: dict[str, str], host: str) -> Inspection:
    """Inspect the site's server by asking it for one node's power."""
    subject = "Prometheus"
    allow_token_for(source["url"])
    answer = recent_samples(source, host)
    if "problem" in answer:
        advice = "Only the machine on which you start `perjoule run` has to reach the server."
        return Inspection(subject, False, f"{host}: {answer['problem']}", advice)
    watts, step_s, age_s = answer["watts"][-1], usual_step_s(answer["times"]), time.time() - answer["times"][-1]
    detail, possible = f"{host} draws {watts:,.6g} W", power_range(CHANNEL)
    if not possible.holds(watts):
        return Inspection(subject, False, f"{detail}, which no node can", "Name a series that is in watts.")
    if not step_s:
        return Inspection(subject, False, f"{detail}, by its only sample", "Check the exporter, or wait for a scrape.")
    if abs(age_s) > 2 * step_s + _SAMPLE_LATE_S:
        detail = f"{host}'s last sample is {abs(age_s):.0f} s {'old' if age_s > 0 else 'ahead'}"
        return Inspection(subject, False, detail, "Check the exporter, and that the clocks agree.")
    advice = f"A window of under {LEAST_SAMPLES * step_s:.0f} s gets no figure of the node."
    return Inspection(subject, True, f"{detail}, with a sample every {step_s:.3g} s", advice)


def _power_limit(command: list[str], try_out: bool) -> Inspection:
    """Inspect whether runs can set a power limit. Nothing is written to a GPU unless that was asked for."""
    subject, gpu = "Power limit", own_gpu(None, 0)
    if not gpu:
        return Inspection(subject, False, "no GPU here", "Run doctor on a compute node, with srun.")
    try:
        control = GpuControl(gpu._replace(follows=False), command)
        now = "{:g} W, of {:g} to {:g} W".format(control.in_force_w(), *control.bounds_w())
    except NoControl as why:
        return Inspection(subject, False, str(why))
    how = f"through `{site_commands.program(command)}`" if command else "through the driver"
    if try_out:
        try:
            control.try_out()
        except NoControl as why:
            return Inspection(
                subject, False, f"{now}; this user cannot set it", f"{str(why)[0].upper()}{str(why)[1:]}."
            )
        return Inspection(subject, True, f"{now}; this user can set it {how}")
    if command and not shutil.which(command[0]):
        return Inspection(
            subject, False, f"{now}; {site_commands.program(command)} is not a program that can be run here"
        )
    if command or os.geteuid() == 0:
        return Inspection(subject, True, f"{now}; runs would set it {how}", "--try-power-limit shows whether they may.")
    advice = "Ask the administrators for a command, and name it as power_limit_command in the site file."
    return Inspection(subject, False, f"{now}; this user can read it, and setting it takes root", advice)
