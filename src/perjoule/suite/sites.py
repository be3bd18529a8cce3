"""A site: everything that is particular to one cluster, as one data file."""

from __future__ import annotations

import dataclasses
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from perjoule.core.errors import InputError, suggest
from perjoule.core.locations import suite_root
from perjoule.core.yaml_file import MAX_BYTES, read_settings
from perjoule.energy.site_commands import NODE_POWER, POWER_LIMIT
from perjoule.suite.platform_xml import read_platform

BUILT = "built"
_EXAMPLES = "See the examples in platform/sites."


@dataclass(frozen=True)
class Site:
    """docs/reference/sites.md describes the keys. A number that is 0 was not given."""

    scheduler: str = "slurm"
    system: str = ""
    device: str = ""
    system_version: str = ""
    architecture: str = ""
    account: str = ""
    queue: str = ""
    timelimit: str = "00:30:00"
    max_queued_jobs: int = 0
    devices_per_node: int = 0
    cores_per_node: int = 0
    device_memory_gib: float = 0
    peak_tflops: float = 0
    gpu_resource: str = "gpu"
    modules: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    sbatch_options: list[str] = field(default_factory=list)
    launcher_options: list[str] = field(default_factory=list)
    poprun_options: list[str] = field(default_factory=list)
    interface: str = ""
    python: str = ""
    image: str = ""
    image_base: str = ""
    build_options: list[str] = field(default_factory=list)
    container_options: list[str] = field(default_factory=list)
    binds: list[str] = field(default_factory=list)
    energy_methods: list[str] = field(default_factory=list)
    # No site file has these two keys. They come from a platform.xml.
    parameters: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    power_limit_command: list[str] = field(default_factory=list)
    node_power_command: list[str] = field(default_factory=list)
    prometheus_url: str = ""
    node_power_query: str = ""

    @property
    def prometheus(self) -> dict[str, str] | None:
        """Where its nodes' power is kept, as a job's record holds it."""
        return {"url": self.prometheus_url, "query": self.node_power_query} if self.prometheus_url else None

    @property
    def command_variables(self) -> dict[str, str]:
        """The variables through which its commands reach a process."""
        commands = {POWER_LIMIT: self.power_limit_command, NODE_POWER: self.node_power_command}
        return {variable: shlex.join(argv) for variable, argv in commands.items() if argv}


def site_file(name: str, suite: Path) -> Path:
    """Return the file of a shipped site's name, or the file that was named."""
    shipped = {path.stem: path for path in sorted((suite / "platform" / "sites").glob("*.yaml"))}
    path = Path(name).expanduser()
    if path.is_file() and name not in shipped:
        return path.absolute()
    known = shipped.get(name) or shipped.get(name.lower())
    if not known:
        raise InputError(f"site {name!r} (PERJOULE_SITE) is neither a file nor a known site. {suggest(name, shipped)}")
    return known


def load_site(path: Path) -> Site:
    """Read a site file or JUBE's platform.xml."""
    if path.suffix.lower() == ".xml" and path.stat().st_size <= MAX_BYTES:
        return dataclasses.replace(load_site(site_file("slurm", suite_root())), **read_platform(path))
    from perjoule.core.schema import validate
    from perjoule.suite.site_schema import schema_of

    schema = schema_of([f for f in dataclasses.fields(Site) if f.name not in ("parameters", "notes")])
    settings = read_settings(path, _EXAMPLES, nulls=("~", "null", ""))
    values = validate(settings, schema).model_dump(exclude_unset=True)
    if bool(values.get("prometheus_url")) != bool(values.get("node_power_query")):
        raise InputError(f"{path}: prometheus_url and node_power_query go together. Give both, or neither.")
    # The file may be used from any folder.
    for argv in (value for key, value in values.items() if key.endswith("_command")):
        if argv and "/" in argv[0]:
            argv[0] = str(path.parent / os.path.expanduser(argv[0]))
    if values.get("image", BUILT) not in (BUILT, ""):
        values["image"] = str(path.parent / os.path.expanduser(values["image"]))
    if values.get("image_base") and (base := path.parent / os.path.expanduser(values["image_base"])).exists():
        values["image_base"] = str(base)
    return Site(**values)
