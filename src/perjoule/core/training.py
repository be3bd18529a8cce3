"""What every model that is trained has: its batch, and the places of its layers on IPUs."""

from __future__ import annotations

from dataclasses import replace

from perjoule.core.errors import InputError
from perjoule.core.spec import AnySpec, Spec


def resolve_batch(spec: AnySpec, ranks: int) -> AnySpec:
    """Fill in the accumulation and the global batch size, which follow from each other."""
    spec = replace(spec, gradient_accumulation=_accumulation(spec, ranks))
    return replace(spec, global_batch_size=spec.samples_per_step(ranks))


def _accumulation(spec: Spec, ranks: int) -> int:
    wanted = spec.global_batch_size
    if wanted is None:
        return spec.accumulation
    unit = replace(spec, gradient_accumulation=1).samples_per_step(ranks)
    factors = f"micro batch {spec.batch_size} x data parallel {spec.data_parallel(ranks)}"
    if spec.device_iterations > 1:
        factors += f" x device iterations {spec.device_iterations}"
    if wanted % unit:
        raise InputError(
            f"global batch size {wanted} is not a multiple of {factors} = {unit}. "
            f"Use {(wanted // unit + 1) * unit}, for example."
        )
    if spec.gradient_accumulation not in (None, wanted // unit):
        raise InputError(
            f"global batch size {wanted} conflicts with {factors} x accumulation {spec.accumulation} = "
            f"{unit * spec.accumulation}. Set only one of global batch size and accumulation (gas)."
        )
    return wanted // unit


DEFAULT_PROPORTION = 0.15
MAX_IPUS = 64


def even_layers(layers: int, ipus: int) -> tuple[int, ...]:
    """Spread layers evenly over IPUs. IPU 0 is left to the embedding and the head where there are others."""
    if ipus == 1:
        return (layers,)
    share, extra = divmod(layers, ipus - 1)
    return (0, *(share + (index < extra) for index in range(ipus - 1)))


def layer_ipus(spec: Spec) -> list[int]:
    """Return the IPU of each layer."""
    ipus = []
    for ipu, count in enumerate(spec.layers_per_ipu):
        ipus += [ipu] * count
    return ipus


def pipeline_stages(spec: Spec) -> int:
    """Count the stages of the pipeline.

    The forward pass starts on IPU 0. It returns there if the head shares the embedding.
    """
    path = [0, *layer_ipus(spec)]
    if spec.tied_head:
        path.append(0)
    return 1 + sum(here != there for here, there in zip(path, path[1:]))


def _spaced(values: tuple[float, ...]) -> str:
    return " ".join(map(str, values))


def place_layers(spec: AnySpec, model: str, layers: int, proportion: float = DEFAULT_PROPORTION) -> AnySpec:
    """Fill in the default lists, and check them against the IPUs and the model's layers."""
    ipus = spec.ipus_per_replica
    even = even_layers(layers, ipus)
    usual = (proportion,) * ipus
    placed, proportions = spec.layers_per_ipu or even, spec.matmul_proportion or usual
    if len(placed) != ipus:
        raise InputError(
            f"layers_per_ipu has {len(placed)} entries for {ipus} IPUs per replica. Use '{_spaced(even)}'."
        )
    if sum(placed) != layers:
        raise InputError(
            f"layers_per_ipu adds up to {sum(placed)}, and {model} has {layers} layers. Use '{_spaced(even)}'."
        )
    if 0 in placed[1:]:
        fewer = 4 if layers > 2 else 1
        remedy = f"ipus_per_replica {fewer}" if 0 in even[1:] else f"'{_spaced(even)}'"
        raise InputError(f"layers_per_ipu leaves IPU {placed.index(0, 1)} without work. Use {remedy}.")
    if len(proportions) != ipus or not all(0 < proportion <= 1 for proportion in proportions):
        raise InputError(
            f"matmul_prop (--matmul-proportion) is '{_spaced(proportions)}', and needs a value in (0, 1] "
            f"for each of {ipus} IPUs. Use '{_spaced(usual)}'."
        )
    return replace(spec, layers_per_ipu=placed, matmul_proportion=proportions)


def check_pipeline(spec: Spec, instances: int) -> None:
    """Refuse the pipelines that PopTorch would refuse late, or run with idle IPUs."""
    stages = pipeline_stages(spec)
    if spec.accumulation < 2 * stages - 1:
        raise InputError(
            f"a pipeline of {stages} stages needs an accumulation (gas) of at least 2 x {stages} - 1 = "
            f"{2 * stages - 1}, not {spec.accumulation}. Use {2 * stages - 1} or more."
        )
    if spec.devices(1) > MAX_IPUS:
        raise InputError(
            f"{spec.replication_factor} replicas x {spec.ipus_per_replica} IPUs is more than the {MAX_IPUS} "
            f"that one instance can hold. Use replication_fact {MAX_IPUS // spec.ipus_per_replica}, and "
            f"more than {instances} in num_instances."
        )
    # PopTorch would round up and hold idle IPUs, which the row would not show.
    counts = {"ipus_per_replica": spec.ipus_per_replica, "replication_fact": spec.replication_factor}
    for name, count in {**counts, "num_instances": instances}.items():
        if count & (count - 1):
            raise InputError(
                f"IPUs are attached in powers of two, and {name} is {count}. Use {2 ** (count.bit_length() - 1)}."
            )
