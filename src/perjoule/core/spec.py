"""The specification of a run. Each field is a parameter, declared here once."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from perjoule.core.parameters import MEANS, Parameter, declared, parameter
from perjoule.core.platforms import CUDA, GPUS, PLATFORMS, Platform

DEFAULT_WINDOW_S = 60.0
MIN_WINDOW_STEPS = 3

AnySpec = TypeVar("AnySpec", bound="Spec")

_run = functools.partial(parameter, role=MEANS)
_training = functools.partial(parameter, group="training")
_tactic = functools.partial(parameter, group="training", role=MEANS)
layout_parameter = functools.partial(parameter, group="layout", role=MEANS)
ipu_parameter = functools.partial(parameter, group="ipu", role=MEANS)


@dataclass(frozen=True)
class Spec:
    """A workload has the parameters of its `groups`, and all those that its subclass declares or declares again."""

    groups: ClassVar[tuple[str, ...]] = ("run",)  # a model that is trained adds "training", and on IPUs "ipu"
    without: ClassVar[tuple[str, ...]] = ()  # parameters of its groups that mean nothing to it
    underscores: ClassVar[bool] = False  # whether its flags have them, as Zeus's do. Hyphens always work.
    tied_head: ClassVar[bool] = False  # whether the model's head shares the embedding, and so its device

    workload: str = ""
    device: str | None = _run(None, str, "default: the accelerator that is there, else cpu", choices=tuple(PLATFORMS))
    precision: str | None = _training(
        None, str, "default: the 16-bit type the hardware has, else fp32", choices=("fp32", "bf16", "fp16")
    )
    implementation: str = _tactic(
        "tuned", str, "the fast step, or plain PyTorch with the same mathematics", choices=("tuned", "reference")
    )
    max_len: int | None = _training(
        None, int, "sequence length; default: the model's", least=1, most=2**20, jube="sequence_length"
    )
    batch_size: int = _tactic(1, int, "sequences in a micro batch", least=1)
    gradient_accumulation: int | None = _tactic(
        None, int, "micro batches per update; default: from --global-batch-size, else 1", least=1, jube="gas"
    )
    device_iterations: int = _tactic(1, int, "updates per timed step", least=1, jube="device_iter")
    global_batch_size: int | None = _training(None, int, "sequences per timed step, over all devices", least=1)

    epochs: int | None = _tactic(None, int, "measure this many passes over the data", least=1)
    steps: int | None = _run(None, int, "measure this many steps; overrides --epochs", least=1)
    duration: float | None = _run(
        None, float, "measure this many seconds and at least 3 steps; overrides --epochs", above=0
    )
    warmup_steps: int = _run(2, int, "steps before the window", least=0)

    optimizer: str = _training("AdamW", str, "the optimiser", choices=("AdamW",))
    learning_rate: float = _training(0.00015, float, "peak learning rate", above=0)
    lr_schedule: str = _training("cosine", str, "decay after warm-up", choices=("cosine", "constant"))
    lr_warmup: float = _training(0.01, float, "share of the schedule spent warming up", least=0, most=1)
    weight_decay: float = _training(0.01, float, "applied to matrices only", least=0)
    clip_grad: float = _training(1.0, float, "largest gradient norm; 0 turns clipping off", least=0)
    dropout: float | None = _training(None, float, "dropout probability; default: the model's", least=0, most=0.99)
    loss_scaling: float = _tactic(50000.0, float, "fp16 loss scale: fixed on IPUs, the start on GPUs", above=0)
    seed: int = _run(42, int, "for weights, data order and dropout", least=0, most=2**31 - 1)

    replication_factor: int = ipu_parameter(1, int, "replicas in each instance", least=1, jube="replication_fact")
    ipus_per_replica: int = ipu_parameter(4, int, "IPUs in one pipeline", least=1, most=64)
    layers_per_ipu: tuple[int, ...] = ipu_parameter((), int, "default: even, none on IPU 0", least=0, many=True)
    matmul_proportion: tuple[float, ...] = ipu_parameter(
        (), float, "per IPU; default: 0.15, for BERT 0.25", many=True, jube="matmul_prop"
    )
    replicated_tensor_sharding: bool = ipu_parameter(True, bool, "shard optimiser state over replicas")
    recompute_checkpoint_every_layer: bool = ipu_parameter(True, bool, "keep only each layer's output")
    enable_half_partials: bool = ipu_parameter(True, bool, "accumulate products in fp16")

    system: str | None = _run(None, str, "name for the row; a system tag must match the device found")
    energy_methods: tuple[str, ...] = _run((), str, "sensors; default: those of the device", many=True)
    energy_interval: int = _run(100, int, "milliseconds between samples", least=1, most=60_000)
    power_limit: float | None = _run(None, float, "watts for each GPU; restored afterwards", above=0)
    memory_limit: float | None = _run(None, float, "GiB that each rank may use, on a CPU or GPU", above=0, most=2**20)

    compile: bool | None = _tactic(None, bool, "use torch.compile; default: in the tuned decoder on GPUs")
    cuda_graphs: bool | None = _tactic(
        None, bool, "replay each micro batch as a CUDA graph; default: where a GPU holds the model"
    )

    @classmethod
    def declares(cls, name: str) -> bool:
        """Whether a subclass has declared this field, or declared it again."""
        return cls.__dataclass_fields__[name] is not Spec.__dataclass_fields__.get(name)

    @classmethod
    @functools.lru_cache(maxsize=None)
    def parameters(cls) -> tuple[Parameter, ...]:
        """Return the workload's parameters, in the order of their fields."""
        names = [field.name for field in dataclasses.fields(cls) if field.name not in ("workload", *cls.without)]
        everything = (declared(cls, name, cls.underscores) for name in names)
        return tuple(p for p in everything if p.group in cls.groups or cls.declares(p.name))

    @property
    def platform(self) -> Platform:
        """The kind of device. Before one is chosen, that which rules out least."""
        return PLATFORMS[self.device] if self.device else CUDA

    @property
    def length(self) -> int:
        assert self.max_len
        return self.max_len

    @property
    def accumulation(self) -> int:
        return self.gradient_accumulation or 1

    @property
    def measures_gpus(self) -> bool:
        named = any(gpu.sensor in self.energy_methods for gpu in GPUS)
        return (bool(self.device) and self.platform.power_control) or named

    @property
    def ranks_per_replica(self) -> int:
        return 1

    def data_parallel(self, ranks: int) -> int:
        return ranks * self.replication_factor if self.platform.is_ipu else ranks // self.ranks_per_replica

    def devices(self, ranks: int) -> int:
        return self.data_parallel(ranks) * self.ipus_per_replica if self.platform.is_ipu else ranks

    def samples_per_step(self, ranks: int) -> int:
        return self.data_parallel(ranks) * self.batch_size * self.accumulation * self.device_iterations

    def batch_settings(self, ranks: int) -> dict[str, int]:
        """Return the cells of the row that say how a trained model's batch is made up."""
        return {
            "devices": self.devices(ranks),
            "data_parallel": self.data_parallel(ranks),
            "global_batch_size": self.samples_per_step(ranks),
            "sequence_length": self.length,
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the values for a record, without the groups that the workload lacks: a probe has no optimiser."""
        values = dataclasses.asdict(self)
        for p in Spec.inherited():
            if p.group not in self.groups and not self.declares(p.name) and values[p.name] == p.default:
                del values[p.name]
        return values

    @staticmethod
    @functools.lru_cache(maxsize=None)
    def inherited() -> tuple[Parameter, ...]:
        """Return the parameters of all groups."""
        return tuple(declared(Spec, f.name, False) for f in dataclasses.fields(Spec) if f.name != "workload")

    @classmethod
    def from_dict(cls: type[AnySpec], values: dict[str, Any]) -> AnySpec:
        """Return the specification of a record. What that leaves out has its default."""
        frozen: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        return cls(**frozen)
