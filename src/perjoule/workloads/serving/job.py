"""A serving run, from its specification to its record. Every ending leaves a record, and no server."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import resource
import time
from dataclasses import replace
from typing import Any, Callable

from perjoule.core.command_words import filled
from perjoule.core.errors import InputError, RunFailure, suggest
from perjoule.core.files import read_record
from perjoule.core.log import log
from perjoule.core.ranks import Rank
from perjoule.core.run_folder import OK, RunFolder
from perjoule.energy.limits import Gpu
from perjoule.energy.methods import checked
from perjoule.recording.devices import measure_on, system_name, task_gpus
from perjoule.recording.fixed_limit import fixed_limits
from perjoule.recording.provenance import main_script, versions
from perjoule.recording.recorder import STEADY, Recorder
from perjoule.train import termination
from perjoule.workloads.serving.answer import Answer
from perjoule.workloads.serving.checks import server_words
from perjoule.workloads.serving.engines import ENGINES, USUAL_FIELDS, Launch
from perjoule.workloads.serving.listener import Listener, listener_of
from perjoule.workloads.serving.models import served_model
from perjoule.workloads.serving.prompts import Prompts, Ruler
from perjoule.workloads.serving.server import HOST, Server, find_program, free_port
from perjoule.workloads.serving.spec import ServingSpec
from perjoule.workloads.serving.window import latency_figures, window_record

try:
    from perjoule.workloads.serving.client import BadRequest, Client
    from perjoule.workloads.serving.load import Load
except ImportError as error:
    raise InputError(f"{error.name} is not installed where this job runs. Add it to the image.") from None

_ELSEWHERE = "unknown"  # the system of a server that is not this node's
_OPEN_LOOP_SLOTS = 32
_SPARE_TOKENS = 16  # of a server's context. Some engines keep a few for themselves.


def run_job(spec: ServingSpec, folder: RunFolder, rank: Rank, deadline: float | None) -> str:
    """Returns the run's status. The record is saved before the server is ended, which may take a while."""
    checked(spec.energy_methods)
    if folder.rank(0).exists() or folder.result.exists():
        raise InputError(f"{folder.path} holds an earlier run. Give --out a new folder.")
    parameters = read_record(folder.job, "job")["provenance"]["parameters"] if folder.job.exists() else {}
    folder.path.mkdir(parents=True, exist_ok=True)
    recorder = Recorder(folder, rank, spec, main_script())
    with contextlib.ExitStack() as on_every_ending:
        try:
            termination.watch_signals(deadline)
            ServingJob(recorder, parameters, on_every_ending).run()
            termination.ignore_signals()
            status, reason = OK, None
        except BaseException as error:
            termination.ignore_signals()
            status, reason, _ = termination.ending_of(error)
        recorder.save(status, reason)
        if reason:
            log.error(f"{status}: {recorder.record['reason']}")
    return status


class ServingJob:
    """`parameters` are JUBE's. A run that was started by hand has none."""

    def __init__(self, recorder: Recorder, parameters: dict[str, str], on_every_ending: contextlib.ExitStack) -> None:
        self._recorder, self._parameters, self._on_every_ending = recorder, parameters, on_every_ending
        self._server: Server | None = None
        self._on_cpu: Listener | None = None  # a running server whose energy is taken to be this node's CPUs'

    @property
    def _spec(self) -> ServingSpec:
        return self._recorder.spec

    def run(self) -> None:
        spec, recorder = self._spec, self._recorder
        _allow_many_connections()
        url = spec.url
        if url:
            self._measure_running_server(url)
            recorder.begin("setup")
        else:
            gpus = self._take_gpus()
            self._measure(gpus)
            recorder.begin("setup")
            url = self._start_server(len(gpus) if spec.platform.accelerator else 0)
        with Client(url, ENGINES[spec.engine].fields if spec.engine else USUAL_FIELDS) as client:
            if self._server:
                self._server.await_ready(lambda: client.submit(client.is_ready()).result(), spec.ready_timeout)
            used_s = self._on_cpu.cpu_s() if self._on_cpu else 0.0
            try:
                client.fields["model"] = self._model_name(client.submit(client.models()).result())
                observed = Load(client, spec, self._prompts(client)).measure(recorder.begin, self._watch)
            except RunFailure:
                self._watch(2)  # a request breaks off before its server is known to be dead
                raise
        recorder.record.update(window=window_record(spec, observed), figures=latency_figures(spec, observed))
        if self._on_cpu:
            recorder.record["window"]["listener_cpu_s"] = self._on_cpu.cpu_s() - used_s
        recorder.record["power_limit_w"] = recorder.common_limit_w()
        self._note_versions(observed.answers[-1])

    def _take_gpus(self) -> list[Gpu]:
        asked, rank = int(self._parameters.get("gpus_per_node", 0)), self._recorder.rank
        gpus = task_gpus(self._spec, rank, 1, asked or None)
        if len(gpus) < asked and self._spec.platform.accelerator:
            raise RunFailure(f"the job asked for {asked} GPUs and found {len(gpus)} on {rank.host}. Check the node.")
        return gpus

    def _measure(self, gpus: list[Gpu], process: int | None = None) -> None:
        spec = self._spec
        count = len(gpus) if spec.platform.accelerator else None
        self._recorder.spec = replace(spec, system=spec.system or system_name(gpus), device_count=count)
        if spec.power_limit:
            self._on_every_ending.enter_context(fixed_limits(gpus, spec.power_limit))
        measure_on(self._recorder, gpus, STEADY, process=process)

    def _measure_running_server(self, url: str) -> None:
        """A GPU tells whether it works, and for whom. A CPU's sensor does not, so there the process must be found."""
        listener, on_cpu = listener_of(url), not self._spec.platform.accelerator
        if not listener.is_here or (on_cpu and not listener.pid):
            self._leave_unmeasured("the server is not known to run on this node")
        elif on_cpu and listener.holds_a_gpu():
            self._leave_unmeasured("the server has a GPU open, and this job is for CPUs (give the GPU's tag)")
        else:
            self._measure(self._take_gpus(), listener.pid)
            self._on_cpu = listener if on_cpu else None

    def _leave_unmeasured(self, why: str) -> None:
        spec, record = self._spec, self._recorder.record
        if spec.power_limit:
            raise RunFailure(f"{why}, so its power cannot be limited.")
        self._recorder.spec = replace(spec, system=_ELSEWHERE, device_count=None)
        record.update(device={"name": _ELSEWHERE}, accelerators=[])
        record["notes"].append(f"{why}, so its devices and energy are unknown")

    def _start_server(self, gpus: int) -> str:
        """Returns its URL."""
        spec, port = self._spec, free_port()
        model = served_model(spec) if spec.provides_model else None
        threads = max(1, int(self._parameters.get("threadspertask", len(os.sched_getaffinity(0)))) - 1)  # the client's
        variables = {"OMP_NUM_THREADS": str(threads), "VLLM_HOST_IP": HOST, **_only_these_gpus(gpus)}
        if spec.server_command:
            values = {"host": HOST, "port": str(port), "model": str(model.path) if model else ""}
            argv = filled(server_words(spec, "server_command"), values)
        else:
            assert model and spec.engine
            context = spec.context + spec.context // 50 + _SPARE_TOKENS
            context = min(context, model.context or context)
            slots = spec.concurrency or _OPEN_LOOP_SLOTS
            launch = Launch(str(model.path), not model.has_weights, HOST, port, gpus, threads, slots, context)
            argv = [str(word) for word in ENGINES[spec.engine].argv(launch)]
            argv[0] = _engine_program(argv[0])
            variables["HF_HUB_OFFLINE"] = "1"
        argv += server_words(spec, "server_options")
        self._recorder.provenance["server_argv"] = argv
        self._server = Server(argv, variables, spec.directory, self._recorder.folder.path / "server.log")
        self._on_every_ending.callback(self._server.stop)
        return f"http://{HOST}:{port}"

    def _watch(self, wait_s: float = 0) -> None:
        if self._server:
            self._server.check(wait_s)

    def _model_name(self, offered: list[str]) -> str:
        """Some servers answer to any name, and a row must not bear that of a model which did not run."""
        spec = self._spec
        if spec.provides_model and spec.engine and not ENGINES[spec.engine].lists_its_model:
            return str(served_model(spec).path)
        if not offered:
            raise RunFailure("the server offers no model. Start it with one.")
        if spec.provides_model:
            return offered[0]
        if not spec.model and len(offered) > 1:
            raise RunFailure(f"the server has several models. Set model to one of: {', '.join(offered)}.")
        if spec.model and spec.model not in offered:
            raise RunFailure(f"the server has no model {spec.model}. {suggest(spec.model, offered)}")
        self._recorder.spec = replace(spec, model=spec.model or offered[0])
        return spec.model or offered[0]

    def _prompts(self, client: Client) -> Callable[[], str]:
        """Returns the source of prompts, once the server has shown that it has room for a whole request."""
        spec = self._spec
        assert spec.input_tokens
        parts = [spec.seed, spec.input_tokens, spec.output_tokens, spec.concurrency, spec.request_rate]
        parts.append(int(self._parameters.get("repeat", 1)))
        if spec.url:  # it may remember any earlier run
            parts.append(time.time_ns())
        seed = self._recorder.provenance["prompt_seed"] = " ".join(map(str, parts))
        prompts = Prompts(seed)

        def tokens_in(words: int) -> int:
            try:
                answer = client.submit(client.complete(prompts.draw(words), Answer(time.monotonic(), 1))).result()
            except BadRequest as error:
                remedy = f"If its context is below {spec.context} tokens, lower input_tokens or output_tokens."
                raise RunFailure(f"{error}. {remedy}") from None
            return answer.prompt_tokens

        ruler = Ruler.measured(tokens_in, spec.input_tokens)
        words = ruler.words_for(spec.input_tokens)
        # Servers check only a prompt against their context. An answer that outgrows it is cut short, or kills them.
        tokens_in(ruler.words_for(spec.context - 1))
        return lambda: prompts.draw(words)

    def _note_versions(self, answer: Answer) -> None:
        spec, found = self._spec, {}
        if answer.fingerprint:
            found["server"] = str(answer.fingerprint)
        package = spec.engine and ENGINES[spec.engine].package
        if package and not spec.url and not spec.server_command:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                found[package] = importlib.metadata.version(package)
        self._recorder.provenance["versions"] = {**versions(), **found}


def _engine_program(name: str) -> str:
    program = find_program(name)
    if not program:
        raise RunFailure(
            f"{name} is not installed where this job runs. Put it on PATH, give an image that has it as "
            "singularity_file, or choose another engine."
        )
    return program


def _only_these_gpus(count: int) -> dict[str, Any]:
    """Returns the variables that keep a server to the first GPUs, in the order in which their sensors count them."""
    name = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    visible = os.environ[name].split(",") if name in os.environ else [str(number) for number in range(count)]
    return {name: ",".join(visible[:count]), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def _allow_many_connections() -> None:
    """The server inherits this."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
