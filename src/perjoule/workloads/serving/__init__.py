"""Serving: the throughput, the latency and the energy of a language model's server under a load."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping

from perjoule.core.errors import InputError
from perjoule.core.flags import check_values
from perjoule.core.locations import cache_dir
from perjoule.core.metrics import HIGHER, LOWER, Disturbance, LoadCurve, Metric
from perjoule.core.ranks import Rank
from perjoule.core.run_folder import RunFolder
from perjoule.core.workload import Measured, Staged, Workload
from perjoule.workloads.serving.checks import with_load, with_server
from perjoule.workloads.serving.doubts import doubts
from perjoule.workloads.serving.models import is_gguf, served_model
from perjoule.workloads.serving.spec import SIZES, ServingSpec

_SHOWN = ("engine", "input_tokens", "output_tokens", "concurrency", "request_rate", "ttft_limit_ms", "tpot_limit_ms")
_LIMITS = {"ttft_p99_ms": "ttft_limit_ms", "tpot_p99_ms": "tpot_limit_ms"}


def _latency(name: str, percentile: int) -> Metric:
    key, title = f"{name.lower()}_p{percentile}_ms", f"{name} p{percentile}"
    return Metric(key, f"{title} (ms)", f"{title}(ms)", "ms", LOWER, headline=percentile == 99)


class Serving(Workload[ServingSpec]):
    title = "Serving"
    unit = "tokens"  # of output
    spec = ServingSpec
    sizes = SIZES
    runs_itself = True
    metrics = (
        Metric("joules_per_token", "J/token", "J/token", "J", LOWER, needs_energy=True),
        Metric("goodput_per_second", "Good requests/s", "Goodput(requests/s)", "requests/s", HIGHER),
        _latency("TTFT", 50),
        _latency("TTFT", 99),
        _latency("TPOT", 50),
        _latency("TPOT", 99),
        Metric("requests_per_second", "Requests/s", "Requests/second", "requests/s", HIGHER),
        Metric("within_limits_percent", "Requests within the limits (%)", "WithinLimits(%)", "%", HIGHER),
        Metric("window_requests", "Requests in the window"),
        Metric("client_cpu_percent", "Client's use of a core (%)", unit="%"),
        Metric("client_lag_p99_ms", "Client's delay, p99 (ms)", unit="ms"),
    )
    terminal = (
        ("Tokens/s", "tokens_per_second"),
        ("J/token", "joules_per_token"),
        ("TTFT p99 ms", "ttft_p99_ms"),
        ("TPOT p99 ms", "tpot_p99_ms"),
        ("Good/s", "goodput_per_second"),
        ("W/device", "power_per_device_w"),
    )
    unshown = ("ttft_limit_ms", "tpot_limit_ms")
    load_curve = LoadCurve(("concurrency", "request_rate"), "joules_per_token", _LIMITS)

    def run(self, spec: ServingSpec, folder: RunFolder, rank: Rank, deadline: float | None) -> str:
        from perjoule.workloads.serving.job import run_job

        return run_job(spec, folder, rank, deadline)

    def in_job(self, spec: ServingSpec, parameters: Mapping[str, str], folder: Path) -> ServingSpec:
        if float(parameters.get("memory_limit") or 0):
            raise InputError("perjoule cannot limit the memory of a server. Drop memory_limit.")
        if spec.platform.accelerator:
            spec = replace(spec, device_count=int(parameters["gpus_per_node"]) or None)
        if not spec.server_command and not spec.server_options:
            return spec
        directory = Path(folder, spec.directory or "").resolve()
        if not directory.is_dir():
            raise InputError(f"directory is {directory}, which is no folder. Give the one that the server starts in.")
        return replace(spec, directory=str(directory))

    def resolve(self, spec: ServingSpec, ranks: int) -> ServingSpec:
        check_values(spec)
        if ranks > 1:
            raise InputError(
                f"a server is one task on one node, and this job has {ranks}. Choose its GPUs with gpus_per_node, "
                "and serve on several nodes with --each-node."
            )
        return super().resolve(with_load(with_server(spec)), ranks)

    def stage(self, spec: ServingSpec, datadir: Path | None, synthetic: bool, folder: Path) -> Staged:
        if datadir:
            raise InputError("the prompts of serving are random words. Drop datadir.")
        if not spec.provides_model:
            return Staged(spec, self.dataset(spec))
        model = served_model(spec)
        if model.context and spec.context > model.context:
            raise InputError(
                f"input_tokens and output_tokens add up to {spec.context}, and the context of the model "
                f"is {model.context}. Lower them."
            )
        return Staged(replace(spec, weights_mib=model.weights_mib), self.dataset(spec))

    def folders(self, spec: ServingSpec) -> list[Path]:
        folders = [Path(spec.directory)] if spec.directory else []
        if spec.provides_model:
            model = served_model(spec)
            folders.append(model.hub_cache or model.path.parent)
        return folders

    def environment(self, spec: ServingSpec) -> dict[str, str]:
        """The job finds what was staged, whatever its home is."""
        if not spec.provides_model:
            return {}
        variables = {"PERJOULE_CACHE": str(cache_dir()), "HF_HUB_OFFLINE": "1"}
        if cache := served_model(spec).hub_cache:
            variables["HF_HUB_CACHE"] = str(cache)
        return variables

    def figures(self, spec: ServingSpec, measured: Measured) -> dict[str, Any]:
        """Requests are counted by their tokens, since those at the window's edges are only partly inside."""
        figures = measured.figures
        requests = figures["tokens_per_second"] / spec.output_tokens
        good_share = figures["within_limits_percent"] / 100  # first, so that rounding never puts goodput above the rate
        own = {"requests_per_second": requests, "goodput_per_second": requests * good_share}
        if figures.get("energy_wh"):
            own["joules_per_token"] = figures["energy_wh"] * 3600 / figures["window_tokens"]
        return own

    def disturbances(self, spec: ServingSpec, measured: Measured) -> list[Disturbance]:
        return doubts(spec, measured.figures, measured.record["window"])

    def notes(self, spec: ServingSpec, figures: dict[str, Any], record: dict[str, Any]) -> list[str]:
        if 0 < figures.get("window_requests", 0) < 100:
            return ["a window had fewer than 100 requests, so its 99th percentiles are those of its slowest"]
        return []

    def model(self, spec: ServingSpec) -> str:
        """A model has the same title wherever its files are."""
        if spec.model:
            path = Path(spec.model)
            return f"Serving {path.stem if is_gguf(spec.model) else path.name}"
        if spec.size and spec.provides_model:
            return f"Serving Llama {spec.size} (random)"
        return self.title

    def description(self, spec: ServingSpec) -> dict[str, Any]:
        described = super().description(spec)
        return {**described, "work": [*described["work"], "weights_mib"]}

    def dataset(self, spec: ServingSpec) -> str:
        return "Synthetic"

    def settings(self, spec: ServingSpec, ranks: int) -> dict[str, Any]:
        own = {name: getattr(spec, name) for name in _SHOWN}
        for name, value in own.items():
            if isinstance(value, float) and value.is_integer():
                own[name] = int(value)
        return {"model": self.model(spec), **own, "devices": spec.devices(ranks)}
