"""The settings that a search may choose from. All of them train the same model on the same global batch."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, Callable, Collection, Mapping, NamedTuple, Sequence

from perjoule.core.errors import InputError
from perjoule.core.parameters import flag_name
from perjoule.core.spec import Spec
from perjoule.core.workload import Workload

LAYOUT_AXES = ("tensor_parallel", "pipeline_parallel", "sharding_stage", "recompute_layers")
IPU_AXES = ("layers_per_ipu", "matmul_proportion")
MAX_GLOBAL_BATCH = 2**20
MAX_COMBINATIONS = 10_000  # not counting recomputation


class Setting(NamedTuple):
    """The fields of a specification that the searches can vary."""

    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    sharding_stage: int = 0
    batch_size: int = 1
    recompute_layers: int = 0
    layers_per_ipu: tuple[int, ...] = ()
    matmul_proportion: tuple[float, ...] = ()

    @property
    def family(self) -> Setting:
        """Stands for the settings that differ from this one in recomputation alone."""
        return self._replace(recompute_layers=0)

    @property
    def degrees(self) -> tuple[int, int]:
        return self.tensor_parallel, self.pipeline_parallel

    def recomputing(self, layers: int) -> Setting:
        return self._replace(recompute_layers=layers)


@dataclass(frozen=True)
class Space:
    workload: Workload[Any]
    base: Spec
    ranks: int
    layers: int  # of the model
    families: list[Setting]  # sorted
    recomputed: list[int]  # sorted; each goes with every family

    def spec(self, setting: Setting) -> Spec:
        return _resolved(self.workload, self.base, self.ranks, setting)

    def peak_bytes(self, setting: Setting) -> int:
        """By the workload's memory model."""
        memory = self.workload.memory(self.spec(setting), self.ranks)
        assert memory
        return memory.peak

    def settings(self) -> list[Setting]:
        return [family.recomputing(layers) for family, layers in itertools.product(self.families, self.recomputed)]

    def varying(self) -> list[str]:
        """The axes that tell its settings apart."""
        values = {}
        for axis in Setting._fields:
            values[axis] = {getattr(family, axis) for family in self.families}
        values["recompute_layers"] = set(self.recomputed)
        return [axis for axis in values if len(values[axis]) > 1] or ["batch_size"]


@functools.lru_cache(maxsize=2**14)
def _resolved(workload: Workload[Any], base: Spec, ranks: int, setting: Setting) -> Spec:
    return workload.resolve(replace(base, **setting._asdict()), ranks)


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def make_space(
    workload: Workload[Any],
    base: Spec,
    ranks: int,
    ranks_per_node: int,
    tuned: Collection[str],
    given: Mapping[str, Sequence[Any]],
) -> Space:
    """`given` holds the allowed values of some axes. Other axes take the usual ones if `tuned`, else the default."""
    assert workload.tuning
    _check_given(base, tuned, given)
    usual, default = workload.tuning.usual(base, ranks_per_node), Setting()
    most = max(usual["recompute_layers"])
    for layers in given.get("recompute_layers", ()):
        if layers not in range(most + 1):
            raise InputError(f"{workload.model(base)} cannot recompute {layers} layers. Choose from 0 to {most}.")
    foreign = LAYOUT_AXES if base.platform.is_ipu else IPU_AXES
    values = {}
    for axis in Setting._fields:
        if given.get(axis):
            values[axis] = sorted(set(given[axis]))
        elif axis in tuned and axis not in foreign:
            values[axis] = sorted(set(usual[axis]))
        else:
            values[axis] = [getattr(default, axis)]
    recomputed, values["recompute_layers"] = values["recompute_layers"], [0]
    combinations = [Setting(*chosen) for chosen in itertools.islice(itertools.product(*values.values()), 10**5)]
    if len(combinations) > MAX_COMBINATIONS:
        raise InputError(f"these values make over {MAX_COMBINATIONS} combinations. Give fewer, as with --batch-size.")
    space, valid, objections = Space(workload, base, ranks, most, [], recomputed), set(), {}
    for setting in combinations:
        try:
            spec = space.spec(setting)
        except InputError as objection:
            objections[setting] = objection
            continue
        # With one replica there is nothing to shard over, and the stages are all the same run.
        if spec.data_parallel(ranks) > 1 or setting.sharding_stage == values["sharding_stage"][0]:
            valid.add(setting)
    if not valid:
        raise InputError(f"no setting is left to try: {_remedy(space, *next(iter(objections.items())))}")
    for axis in given:
        for value in values[axis]:
            having = [setting for setting in combinations if getattr(setting, axis) == value]
            if all(setting in objections for setting in having):
                why = _remedy(space, having[0], objections[having[0]])
                raise InputError(f"no setting can have {flag_name(axis)} {words(value)}: {why}")
    return replace(space, families=sorted(valid))


def _remedy(space: Space, setting: Setting, objection: InputError) -> str:
    """Where another micro batch would do, the trainer would advise another global batch. Here that stays as it is."""
    total, valid = space.base.global_batch_size or 1, []
    for size in _divisors(total):
        with contextlib.suppress(InputError):
            valid.append(space.spec(setting._replace(batch_size=size)).batch_size)
    if not valid or setting.batch_size < 1:
        return str(objection)
    listing = ", ".join(map(str, valid))
    return f"micro batch {setting.batch_size} does not go with global batch {total}. Choose from: {listing}."


def _check_given(base: Spec, tuned: Collection[str], given: Mapping[str, Sequence[Any]]) -> None:
    if (base.global_batch_size or 1) > MAX_GLOBAL_BATCH:
        raise InputError(f"--global-batch-size is {base.global_batch_size}. Give at most {MAX_GLOBAL_BATCH}.")
    for axis, values in given.items():
        if axis in (LAYOUT_AXES if base.platform.is_ipu else IPU_AXES):
            raise InputError(f"{flag_name(axis)} does not apply to --device {base.device}. Drop it.")
        if len(set(values)) > 1 and axis not in tuned:
            raise InputError(f"this algorithm does not vary {flag_name(axis)}. Give one value, or --algorithm auto.")
    for stage in given.get("sharding_stage", ()):
        if stage not in range(4):
            raise InputError(f"there is no sharding stage {stage}. Choose from: 0, 1, 2, 3.")


def merged(pruned: Mapping[Setting, str], ranges: Callable[[list[int]], str]) -> list[tuple[dict[str, str], str]]:
    """Pruned settings in few rows, each with its reason. A row stands for every combination of its values."""
    by_family: dict[tuple[Setting, str], list[int]] = defaultdict(list)
    for setting, why in sorted(pruned.items()):
        by_family[setting.family, why].append(setting.recompute_layers)
    sizes: dict[tuple[Setting, str, str], list[int]] = defaultdict(list)
    for (family, why), counts in by_family.items():
        sizes[family._replace(batch_size=0), ranges(counts), why].append(family.batch_size)
    rows = []
    for (setting, layers, why), batches in sizes.items():
        cells = {axis: words(value) for axis, value in setting._asdict().items()}
        rows.append(({**cells, "batch_size": ", ".join(map(str, batches)), "recompute_layers": layers}, why))
    return rows


def words(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
