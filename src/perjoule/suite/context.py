"""What a JUBE run's tags, environment and machine mean, decided once when it begins."""

from __future__ import annotations

import json
import math
import os
import re
import shlex
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from perjoule.core.accelerators import System, system_of, systems
from perjoule.core.code import defaults_digest, source_commit
from perjoule.core.errors import InputError, suggest
from perjoule.core.files import write_text
from perjoule.core.locations import cache_dir
from perjoule.core.platforms import CPU, PLATFORMS, Platform
from perjoule.core.secrets import has_shell_text, holds_secrets
from perjoule.core.workload import Workload
from perjoule.suite import machine, platform_xml, slurm
from perjoule.suite.benchmarks import IMAGE, SHIPPED, find_benchmark, size_parameter
from perjoule.suite.jube_files import Configuration
from perjoule.suite.nodes import smallest_share
from perjoule.suite.sites import BUILT, Site, load_site, site_file
from perjoule.workloads import WORKLOADS, find

MAX_JOBS = 1000
PREFIX = "PERJOULE_"
# These variables are not parameters.
CONTROLS: tuple[str, ...] = ("site", "cache", "python", "dry_run", "test_data", "owned", "split", "workload_dir")
CONTROLS += ("each_node", "power_limit_command", "node_power_command", "node_cpus", "api_key", "prometheus_token")
CONTROLS += ("dry_run_record",)
_GENERIC_GPUS = 4
_GENERIC_CORES = 8  # of a node, where sinfo does not answer


@dataclass(frozen=True)
class Context:
    """jube/perjoule_bridge.py reads this too, from context.json."""

    benchmark: str
    site: Site
    system: str  # empty where only the job will know which GPU it got
    device: str
    rehearsal: bool
    size: str | None
    sizes: list[str]
    synthetic: bool
    builds_image: bool
    image: str
    settings: dict[str, str]
    folder: str  # where relative paths start
    commit: str | None
    dry_run: bool
    gpus_per_node: int = 0
    each_node: str | None = None  # the host list of --each-node
    cores_per_gpu: int = 0  # where Slurm gave the cores: a job then takes only those that go with its GPUs
    defaults_digest: str = ""

    @property
    def workload(self) -> Workload[Any]:
        return find(find_benchmark(self.benchmark).workload)

    @property
    def kind(self) -> str:
        """The kind of job that the run's jobs are."""
        return IMAGE if self.builds_image else find_benchmark(self.benchmark).kind

    @property
    def platform(self) -> Platform:
        return PLATFORMS[self.device]

    @property
    def gpu_memory_gib(self) -> float:
        """0 unless the site states it."""
        return self.site.device_memory_gib if self.gpus_per_node else 0

    @property
    def holds_secrets(self) -> bool:
        """Whether the site or the settings may hold a password or a token."""
        return holds_secrets(asdict(self)) or has_shell_text(self.settings)

    def rehearses(self, parameters: dict[str, str]) -> bool:
        """Whether a job is a rehearsal. A script says with `brief` that it has not shrunk a job."""
        return self.rehearsal and parameters.get("brief") != "False"

    def save(self, run: Path) -> None:
        write_text(run / "context.json", json.dumps(asdict(self), indent=1) + "\n", private=self.holds_secrets)

    @classmethod
    def load(cls, run: Path) -> Context:
        stored = json.loads((run / "context.json").read_text(encoding="utf-8"))
        return cls(**{**stored, "site": Site(**stored["site"])})


def decide(configuration: Configuration, suite: Path) -> Context:
    """Return the context of a run that JUBE has begun, from its script, its tags and the environment."""
    _check_tags(configuration.tags, find(find_benchmark(configuration.benchmark).workload), suite)
    if "container" in configuration.tags and "get_container" not in configuration.steps:
        raise InputError("this script builds no image. Use `perjoule run gpt2 --tag container`, or gpt2-ipu.")
    settings, site = _settings(configuration), os.environ.get("PERJOULE_SITE")
    context = decide_from(configuration.benchmark, configuration.tags, settings, site, suite)
    defaults = {name: value for name, value in context.site.parameters.items() if name in configuration.settings}
    context = replace(context, settings={**defaults, **settings}, each_node=os.environ.get("PERJOULE_EACH_NODE"))
    context = replace(context, defaults_digest=defaults_digest(suite))
    check_job_count(_least_jobs(configuration, context))
    if (ignored := platform_xml.on_include_path()) and not (site or "").lower().endswith(".xml"):
        context.site.notes.append(platform_xml.how_to_use(ignored))
    return context


def _least_jobs(configuration: Configuration, context: Context) -> int:
    """Return how many jobs the run has at least. Resolving the parameters takes long for a vast sweep."""
    given = {name: value.count(",") + 1 for name, value in context.settings.items()}
    jobs = math.prod(given.get(name, values) for name, values in configuration.sweeps.items())
    repeats = [int(value) for value in re.findall("[0-9]{1,10}", context.settings.get("repeats", ""))] or [1]
    return jobs * sum(repeats) // len(repeats)


def check_job_count(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise InputError(
            f"these values and the script's own sweeps make {jobs} jobs, and one run takes at most {MAX_JOBS}. "
            "Split the sweep."
        )


def decide_from(name: str, tags: list[str], settings: dict[str, str], site_name: str | None, suite: Path) -> Context:
    """Return the context of a benchmark with these tags and settings, on a site or on this machine."""
    benchmark = find_benchmark(name)
    workload = find(benchmark.workload)
    size, system_tag = _one_of(tags, list(workload.sizes)), _one_of(tags, list(systems()))
    sized = size_parameter(workload)
    if size and sized and settings.get(sized.jube, size) != size:
        raise InputError(f"tag {size} conflicts with {sized.jube}={settings[sized.jube]}. Drop one.")

    site = load_site(site_file(site_name or ("slurm" if machine.slurm_is_configured() else "local"), suite))
    local = site.scheduler == "local"
    present = {kind: machine.accelerators(kind) if local else [] for kind in benchmark.accelerators}
    accelerator, models = max(present.items(), key=lambda item: bool(item[1]), default=(CPU, []))
    system, device, rehearsal = _system(system_tag, site, accelerator.name, models)
    platform = PLATFORMS[device]
    if platform not in (CPU, *benchmark.accelerators):
        others = [b.script for b in SHIPPED.values() if b.workload == workload.name and platform in b.accelerators]
        remedy = ", or ".join([*others[:1], "the tag CPU"])
        raise InputError(f"system {system} does not go with this script. Use {remedy}.")
    tagged = systems().get(system, System(device, ""))
    site = replace(
        site,
        devices_per_node=site.devices_per_node or _usual_devices(platform, tagged, models if local else None),
        architecture=site.architecture or tagged.architecture or os.uname().machine,
    )
    gpus = site.devices_per_node if platform.accelerator and not platform.is_ipu else 0
    share = None if local or site.cores_per_node else _cores_from_slurm(site, settings, gpus)
    if share:
        site = replace(site, cores_per_node=share * (gpus or 1))
    elif not site.cores_per_node:
        site = replace(site, cores_per_node=machine.cores() if local else _GENERIC_CORES)
    builds_image = "container" in tags
    return Context(
        name,
        site,
        system,
        device,
        rehearsal,
        size,
        list(workload.sizes),
        "synthetic" in tags,
        builds_image,
        _image(site, platform, builds_image),
        settings,
        os.getcwd(),
        source_commit(),
        bool(os.environ.get("PERJOULE_DRY_RUN")),
        gpus,
        cores_per_gpu=share if share and gpus else 0,
    )


def _usual_devices(platform: Platform, system: System, local_models: list[str] | None) -> int:
    """Return the devices of a node whose site does not say. `local_models` are this machine's, if jobs run here."""
    if platform.is_ipu:
        return 0
    if local_models is not None:
        return len(local_models) or 1
    return system.devices_per_node or _GENERIC_GPUS


def _cores_from_slurm(site: Site, settings: dict[str, str], gpus: int) -> int | None:
    """Return the cores for each GPU, or for a node if the job has none.

    It asks about the nodes that the jobs can get.
    """
    settings = {**site.parameters, **settings}
    queue = settings.get("queue", site.queue)
    options = [f"--partition={shlex.quote(queue.replace(' ', ''))}"] if queue else []
    lines = [f"#SBATCH {option}" for option in [*options, *site.sbatch_options]]
    script = "\n".join([*lines, settings.get("additional_job_config", "")])
    resource = re.sub(r":\d+$", "", settings.get("gres") or site.gpu_resource)
    return smallest_share(slurm.request_of(script, settings.get("submit", "").split()), gpus, resource)


def _check_tags(tags: list[str], workload: Workload[Any], suite: Path) -> None:
    known = [*workload.sizes, "synthetic", *systems(), "container"]
    scripts = [*suite.glob("jube/*.yaml"), *suite.glob("jube/*/*.yaml"), *suite.glob("benchmarks/*/*.yaml")]
    # A copy that someone has edited may have tags of its own.
    expressions = []
    for path in (*scripts, suite / "platform" / "system.yaml"):
        expressions += re.findall(r"\btag: *([^,}\n]+)", path.read_text())
    for tag in tags:
        if tag not in known and tag not in re.findall(r"[\w-]+", " ".join(expressions)):
            others = [other.title for other in map(find, WORKLOADS) if tag in other.sizes]
            what = f"tag {tag} is a size of {others[0]}, not of {workload.title}" if others else f"unknown tag {tag!r}"
            raise InputError(f"{what}. {suggest(tag, known)}")


def _one_of(tags: list[str], group: list[str]) -> str | None:
    chosen = [tag for tag in tags if tag in group]
    if len(chosen) > 1:
        raise InputError(f"tags {' and '.join(chosen)} conflict. Give one of {', '.join(group)}.")
    return chosen[0] if chosen else None


def suggest_parameter(name: str, workload: Workload[Any], known: Collection[str]) -> str:
    """Returns the remedy for an unknown name. A trainer's flag, such as max_len, may have another name in JUBE."""
    for parameter in workload.spec.parameters():
        spellings = (parameter.name, parameter.flag.lstrip("-").replace("-", "_"))
        if name in spellings and parameter.jube in known:
            return f"Did you mean {parameter.jube}?"
    return suggest(name, known)


def _settings(configuration: Configuration) -> dict[str, str]:
    settings: dict[str, str] = {}
    for variable, value in os.environ.items():
        name = variable[len(PREFIX) :].lower()
        if not variable.startswith(PREFIX) or name in CONTROLS:
            continue
        if name in configuration.parameters and name not in configuration.settings:
            raise InputError(f"{name} ({variable}) is derived or fixed in the script. Set what it comes from.")
        if name not in configuration.settings:
            workload = find(find_benchmark(configuration.benchmark).workload)
            remedy = suggest_parameter(name, workload, configuration.settings)
            raise InputError(f"unknown parameter {name} ({variable}). {remedy}")
        if re.search(r"[\x00-\x08\x0b-\x1f\udc80-\udcff]", value):
            raise InputError(f"{name} ({variable}) holds a control character or is not UTF-8. Retype it.")
        if settings.setdefault(name, value.strip()) != value.strip():
            raise InputError(f"{name} is set twice, in different letter case. Keep {PREFIX}{name.upper()}.")
    return settings


def _system(tag: str | None, site: Site, accelerator: str, models: list[str]) -> tuple[str, str, bool]:
    """Return the system's name, its device, and whether this is a rehearsal."""
    known = systems()
    site_system = site.system.upper() if site.system.upper() in known else site.system
    if tag:
        if (
            site_system in known
            and "CPU" not in (tag, site_system)
            and known[site_system].pattern != known[tag].pattern
        ):
            raise InputError(f"tag {tag} conflicts with the site's system, {site_system}. Drop the tag.")
        return tag, known[tag].device, False
    if site_system in known:
        return site_system, known[site_system].device, False
    if site_system or site.device:
        return site_system, site.device or accelerator, False
    if site.scheduler == "local" and not models:
        return "CPU", CPU.name, True
    candidates = [name for name, system in known.items() if system.device == accelerator]
    if len(candidates) == 1:
        return candidates[0], accelerator, False
    detected = system_of(models[0]) if models else None
    return detected or "", accelerator, False


def _image(site: Site, platform: Platform, to_build: bool) -> str:
    if site.image not in (BUILT, ""):
        return site.image
    default = cache_dir() / "images" / f"{platform.image}-{site.architecture}.sif"
    return str(default) if to_build or (site.image == BUILT and default.exists()) else ""
