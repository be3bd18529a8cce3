"""Two sets of runs, setting against setting: ratios, verdicts, and what may not be compared."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from perjoule.analysis.findings import FAILED, UNDECIDED, Finding
from perjoule.analysis.labels import phrase
from perjoule.analysis.pairing import Neighbours, pair_up
from perjoule.analysis.repeats import RunGroup, check_metric_words, gain
from perjoule.analysis.roles import (
    ALLOWED_AS,
    UNASKED,
    USUAL_WORDS,
    Role,
    allow_words,
    altered_code,
    check_allowed,
    names_of,
    traits_of,
)
from perjoule.analysis.trust import UNMEASURED
from perjoule.core.metrics import Metric
from perjoule.core.statistics import Estimate
from perjoule.energy.channel import MEASURED

BETTER, WORSE, NOISE, NEEDS_REPEATS, REFUSED = "better", "worse", "inside the noise", "needs repeats", "refused"
MISSING, UNRELIABLE, IMPORTED = "missing", "unreliable", "imported, no verdict"
_SHOWN_AS = {"max_len": "length", "fast_paths": "fast paths", "code_digest": "code", "script_digest": "script's code"}
_SHOWN_LENGTH = {"data": 15, "code_digest": 10, "script_digest": 10}

_Pairs = list[tuple[RunGroup, RunGroup]]


class Difference(NamedTuple):
    name: str
    a: Any
    b: Any
    allow: str | None  # the word for --allow, where it makes the work unlike

    def __str__(self) -> str:
        a, b = ("none" if v is None else phrase("", v).strip() for v in (self.a, self.b))
        length = _SHOWN_LENGTH.get(self.name)
        return f"{_SHOWN_AS.get(self.name, self.name)} {a[:length]} against {b[:length]}"


class Contrast(NamedTuple):
    """One metric of a pair."""

    metric: Metric
    verdict: str
    gain: Estimate | None = None  # above 1, B is better
    reason: str = ""
    code: str = ""  # of the reason


class Pair(NamedTuple):
    a: RunGroup
    b: RunGroup
    differences: list[Difference]
    contrasts: list[Contrast]


class Comparison(NamedTuple):
    pairs: list[Pair]
    only_a: dict[RunGroup, Finding]  # with the reason
    only_b: dict[RunGroup, Finding]


def differences(a: RunGroup, b: RunGroup) -> list[Difference]:
    names = [name for name in dict.fromkeys([*a.traits, *b.traits]) if a.traits.get(name) != b.traits.get(name)]
    if _is_synthetic(a) and _is_synthetic(b):  # random data follows the seed
        names = [name for name in names if name != "data"]
    unrecorded = {name for name in names_of(Role.CODE) if name not in a.traits or name not in b.traits}
    names = [name for name in names if name not in unrecorded]
    words = _allow_words([side for side in (a, b) if side.imported_from] or [a, b])
    differing = [Difference(name, a.traits.get(name), b.traits.get(name), words.get(name)) for name in names]
    if not (a.imported_from or b.imported_from):
        return differing
    # What a table does not state is no known difference, and it names its data where a run has a checksum.
    data = Difference("dataset", a.runs[0].dataset or None, b.runs[0].dataset or None, None)
    return [d for d in (*differing, data) if d.name != "data" and d.a != d.b and None not in (d.a, d.b)]


def _is_synthetic(setting: RunGroup) -> bool:
    return setting.runs[0].dataset == "Synthetic"


def _allow_words(settings: Iterable[RunGroup]) -> dict[str, str]:
    return allow_words(setting.runs[0] for setting in settings)


def other_work(settings: Sequence[RunGroup]) -> list[str]:
    """The parameters that make these settings' work unlike, beyond those by which it is usual to rank."""
    words = _allow_words(settings)
    names = sorted(name for name, word in words.items() if word not in USUAL_WORDS)
    varying = []
    for name in names:
        if len({setting.traits.get(name) for setting in settings}) > 1:
            varying.append(name)
    return varying


def unlike_work(a: RunGroup, b: RunGroup, allow: Collection[str]) -> str | None:
    """Says why two machines' settings are not ranked against each other, as `compare` would refuse them."""
    unlike = [d for d in differences(a, b) if d.allow and d.allow not in allow]
    if a.machine == b.machine or not unlike:  # on one machine, such a sweep is the user's own question
        return None
    names, words = ", ".join(d.name for d in unlike), ",".join(dict.fromkeys(d.allow or "" for d in unlike))
    return f"they differ in {names}, so they do not do the same work. `--allow {words}` ranks them"


def compare(
    a: Sequence[RunGroup],
    b: Sequence[RunGroup],
    allow: Collection[str] = (),
    metrics: Collection[str] = (),
    same_size: bool = False,
    names: tuple[str, str] = ("A", "B"),
) -> Comparison:
    """Pairs two sets' settings, and judges the chosen metrics or else the usual ones.

    `same_size` pairs only equal counts of devices. Neither that nor the choice of metrics changes a pair's verdict.
    """
    check_allowed(allow, (setting.runs[0] for setting in (*a, *b)))
    check_metric_words([*a, *b], metrics)
    a, b = _current(a), _current(b)
    matched = _matched(a, b, allow, same_size)
    among = _count_tests(_matched(a, b, allow, False) if same_size else matched, allow, metrics)
    pairs, alone = [], {}
    for x, y in matched:
        if reason := altered_code((*x.runs, *y.runs), allow):
            alone[x] = alone[y] = Finding("code_differs", UNDECIDED, reason)
        else:
            contrasts = [contrast(x, y, metric, allow, among) for metric in _chosen(x, y, metrics)]
            pairs.append(Pair(x, y, differences(x, y), contrasts))
    paired = _members(matched)
    alone |= _alone(a, b, paired, allow, True, same_size, names[1])
    alone |= _alone(b, a, paired, allow, False, same_size, names[0])
    return Comparison(pairs, {x: alone[x] for x in a if x in alone}, {y: alone[y] for y in b if y in alone})


class Referee:
    """Judges any two settings of a report as `compare` judges their sets, so that a pair has one verdict."""

    def __init__(self, settings: Sequence[RunGroup], allow: Collection[str]) -> None:
        self.allow = allow
        self._sets: dict[str, list[RunGroup]] = defaultdict(list)
        for setting in _current(settings):
            self._sets[setting.set_name].append(setting)
        self._tests: dict[frozenset[str], int] = {}

    def contrast(self, a: RunGroup, b: RunGroup, metric: Metric) -> Contrast:
        names = frozenset((a.set_name, b.set_name))
        if len(names) == 2 and names not in self._tests:
            matched = _matched(self._sets[a.set_name], self._sets[b.set_name], self.allow, False)
            self._tests[names] = _count_tests(matched, self.allow)
        return contrast(a, b, metric, self.allow, self._tests.get(names, 0))


def contrast(a: RunGroup, b: RunGroup, metric: Metric, allow: Collection[str], among: int) -> Contrast:
    """Judges one metric of a pair. One false alarm in twenty is shared by `among` tests, or by the pair's own."""
    among = max(among, _count_tests([(a, b)], allow), 1)
    return _incomparable(a, b, metric, allow) or _judge(a, b, metric, among)


def _current(settings: Sequence[RunGroup]) -> list[RunGroup]:
    return [setting for setting in settings if not setting.replaced]


def _count_tests(pairs: _Pairs, allow: Collection[str], words: Collection[str] = ()) -> int:
    """Counts the intervals that these pairs have in their usual metrics and in the chosen ones."""
    count = 0
    for x, y in pairs:
        if min(len(x.runs), len(y.runs)) > 1 and not (x.imported_from or y.imported_from):
            metrics = {*_chosen(x, y, ()), *_chosen(x, y, words)}
            count += sum(not _incomparable(x, y, metric, allow) for metric in metrics)
    return count


def _members(pairs: _Pairs) -> set[RunGroup]:
    return set(chain.from_iterable(pairs))


def _matched(a: Sequence[RunGroup], b: Sequence[RunGroup], allow: Collection[str], same_size: bool) -> _Pairs:
    """Pairs the measured settings, and then the imported rows: first those of equal size, and then the rest."""
    always = {"devices"} if same_size else set()
    (own_a, imported_a), (own_b, imported_b) = _by_origin(a), _by_origin(b)
    matched = _with_peers(_match(own_a, own_b, allow, always), own_a, own_b)
    for left, right in ((imported_a, b), (own_a, imported_b)):
        equal = _match_imported(left, right, allow, {"devices"})
        taken = _members(equal)
        rest_a = [setting for setting in left if setting not in taken]
        rest_b = [setting for setting in right if setting not in taken]
        matched += equal + _match_imported(rest_a, rest_b, allow, always)
    return matched


def _with_peers(pairs: _Pairs, a: Sequence[RunGroup], b: Sequence[RunGroup]) -> _Pairs:
    """Adds the settings that were asked for the same as a paired one. A lost fast path must not excuse a run."""

    def request(setting: RunGroup) -> frozenset[Any]:
        return frozenset(traits_of(setting.runs[0], UNASKED).items())

    paired = _members(pairs)
    if len(paired) == len(a) + len(b):
        return pairs
    facing_a, facing_b = {request(x): y for x, y in pairs}, {request(y): x for x, y in pairs}
    more = [(x, facing_a[request(x)]) for x in a if x not in paired and request(x) in facing_a]
    more += [(facing_b[request(y)], y) for y in b if y not in paired and request(y) in facing_b]
    return pairs + more


def _by_origin(settings: Sequence[RunGroup]) -> tuple[list[RunGroup], list[RunGroup]]:
    return [s for s in settings if not s.imported_from], [s for s in settings if s.imported_from]


def _chosen(a: RunGroup, b: RunGroup, words: Collection[str]) -> list[Metric]:
    """Returns the metrics to judge, as A describes them where it does."""
    if not words and (a.imported_from or b.imported_from):
        words = ("throughput", "efficiency")
    elif not words:
        words = a.runs[0].description.declared.compared
    wanted: set[str] = set()
    for side in (a, b):
        if words:
            metrics = side.chosen(words)
        elif len(side.runs) > 1:
            metrics = side.judged
        else:
            metrics = side.telling  # one run cannot show what follows the rate
        wanted.update(metric.key for metric in metrics)
    described = [metric for key, metric in {**b.metrics, **a.metrics}.items() if key in wanted and metric.better]
    return [metric for metric in described if a.attempted(metric) or b.attempted(metric)]


def _match(a: Sequence[RunGroup], b: Sequence[RunGroup], allow: Collection[str], always: set[str]) -> _Pairs:
    """Pairs the settings of like work, and no others."""
    strict: dict[str, set[str]] = defaultdict(always.copy)
    for setting in (*a, *b):
        strict[setting.work.workload] |= {name for name, word in _allow_words([setting]).items() if word not in allow}

    def work_of(setting: RunGroup) -> Hashable:
        traits = traits_of(setting.runs[0])
        if _is_synthetic(setting):
            traits["data"] = "synthetic"
        return frozenset((name, value) for name, value in traits.items() if name in strict[setting.work.workload])

    return _pairs_within(a, b, work_of)


def _match_imported(a: Sequence[RunGroup], b: Sequence[RunGroup], allow: Collection[str], always: set[str]) -> _Pairs:
    """Pairs by the model and the length, as far as the tables state them. Other differences are only shown."""
    stated = [name for name in ("model", "max_len") if ALLOWED_AS.get(name, name) not in allow]
    unstated = set()
    for setting in (*a, *b):
        for name in stated:
            if setting.imported_from and not setting.traits[name]:
                unstated.add((setting.work.unit, name))

    def work_of(setting: RunGroup) -> Hashable:
        names = [name for name in (*stated, *always) if (setting.work.unit, name) not in unstated]
        return setting.work.unit, tuple(map(setting.traits.get, names))

    return _pairs_within(a, b, work_of)


def _pairs_within(a: Sequence[RunGroup], b: Sequence[RunGroup], work_of: Callable[[RunGroup], Hashable]) -> _Pairs:
    sides: dict[Hashable, tuple[list[RunGroup], list[RunGroup]]] = defaultdict(lambda: ([], []))
    for side, settings in enumerate((a, b)):
        for setting in settings:
            sides[work_of(setting)][side].append(setting)
    pairs = []
    for left, right in sides.values():
        pairs += pair_up(left, right)
    return pairs


def _alone(
    own: Sequence[RunGroup],
    others: Sequence[RunGroup],
    paired: set[RunGroup],
    allow: Collection[str],
    own_is_a: bool,
    same_size: bool,
    other_name: str,
) -> dict[RunGroup, Finding]:
    """Says of each setting without a counterpart why it has none."""

    def size(setting: RunGroup) -> int:
        return setting.traits["devices"] if same_size else 0

    rivals: dict[int, list[RunGroup]] = defaultdict(list)
    for other in others:
        rivals[size(other)].append(other)
    benchmarks = {other.work.workload for other in others}
    has_tables = any(other.imported_from for other in others)  # they do not name their benchmark
    index, why = {devices: Neighbours(group) for devices, group in rivals.items()}, {}
    for x in own:
        if x in paired:
            continue
        if x.work.workload not in benchmarks and not (x.imported_from or has_tables):
            why[x] = Finding("lacks_benchmark", FAILED, f"{other_name} lacks the benchmark {x.work.workload}.")
        elif size(x) in index:
            y = rivals[size(x)][index[size(x)].nearest(x).at]
            why[x] = _why_alone(differences(x, y) if own_is_a else differences(y, x), allow)
        else:
            why[x] = Finding("no_counterpart", FAILED, f"{other_name} has no finished run of that size.")
    return why


def _why_alone(to_nearest: list[Difference], allow: Collection[str]) -> Finding:
    unlike = [d for d in to_nearest if d.allow and d.allow not in allow]
    if benchmark := next((d for d in unlike if d.name == "workload"), None):
        return Finding("unlike_work", FAILED, f"unlike work: {benchmark}. Compare runs of one benchmark.")
    if unlike:
        words = ",".join(dict.fromkeys(d.allow or "" for d in unlike))
        reason = f"unlike work: {'; '.join(map(str, unlike))}. `--allow {words}` compares anyway."
        return Finding("unlike_work", FAILED, reason)
    reason = f"no single counterpart: the nearest has {'; '.join(map(str, to_nearest))}. Give those runs alone."
    return Finding("no_counterpart", FAILED, reason)


def _incomparable(a: RunGroup, b: RunGroup, metric: Metric, allow: Collection[str]) -> Contrast | None:
    """Says why a metric has no ratio."""
    for name, setting in (("A", a), ("B", b)):
        if not setting.values(metric):
            if setting.attempted(metric):
                doubt = setting.trust(metric)
                return Contrast(metric, UNRELIABLE, None, f"{name}: {doubt.reason}", doubt.code)
            if setting.missed_target(metric):
                return Contrast(metric, MISSING, None, f"{name} did not reach the target in every run", "missed_target")
            if metric.needs_energy and not setting.metered:
                return Contrast(metric, MISSING, None, f"{name} has no energy", "no_energy")
            return Contrast(metric, MISSING, None, f"{name} lacks this figure", "no_figure")
        if not setting.positive(metric):
            return Contrast(
                metric, REFUSED, None, f"{name} has a value of 0 or less, so there is no ratio", "no_figure"
            )
    in_b = b.metrics.get(metric.key, metric)
    if (in_b.unit, in_b.better) != (metric.unit, metric.better):
        return Contrast(metric, REFUSED, None, "A and B declare it with different units or directions", "unlike_work")
    if not metric.needs_energy or a.energy_basis == b.energy_basis:
        return None
    left, right = a.energy, b.energy
    assert left and right
    if left.kind != right.kind:
        return Contrast(metric, REFUSED, None, f"A's energy is {left.kind}, and B's is {right.kind}", UNMEASURED)
    if left.kind != MEASURED:
        reason = f"both sides' energy is {left.kind}, for other hardware or another rate"
        return Contrast(metric, REFUSED, None, reason, UNMEASURED)
    if "scope" in allow:
        return None
    reason = f"energy scope {left.source} against {right.source}; `--allow scope` compares anyway"
    return Contrast(metric, REFUSED, None, reason, "other_scope")


def _judge(a: RunGroup, b: RunGroup, metric: Metric, among: int) -> Contrast:
    ratio = gain(metric, a.values(metric), b.values(metric), among)
    if a.imported_from or b.imported_from:
        return Contrast(metric, IMPORTED, Estimate(ratio.value))
    for name, setting in (("A", a), ("B", b)):
        if not (doubt := setting.trust(metric)).judged:
            return Contrast(metric, UNRELIABLE, Estimate(ratio.value), f"{name}: {doubt.reason}", doubt.code)
    if a.identities & b.identities:
        reason = "A and B hold the same runs, and a copy is no new run"
        return Contrast(metric, UNRELIABLE, Estimate(ratio.value), reason, "same_runs")
    if ratio.low is None or ratio.high is None:
        return Contrast(metric, NEEDS_REPEATS, ratio)
    if ratio.low > 1:
        return Contrast(metric, BETTER, ratio)
    return Contrast(metric, WORSE if ratio.high < 1 else NOISE, ratio)
