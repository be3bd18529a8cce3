"""Whether a figure may decide anything. Every verdict, ranking and bill asks here."""

from __future__ import annotations

from typing import NamedTuple

from perjoule.analysis.run import StoredRun
from perjoule.core.metrics import LOWER, Metric
from perjoule.energy.channel import MEASURED
from perjoule.energy.health import is_health
from perjoule.energy.quality import POOR
from perjoule.results.fast_paths import FAST_PATH_LOST
from perjoule.results.host_bound import HOST_BOUND
from perjoule.results.metrics import subset_caveat
from perjoule.results.steadiness import DRIFT

UNMEASURED = "unmeasured_energy"
_ON_EVALUATED_ROWS = ("accuracy", "best_accuracy", "test_accuracy", "majority_baseline")
_LOST_IF_FAIR = 0.05  # of the window. A larger loss is graded poor.


class Trust(NamedTuple):
    code: str = ""  # empty where the figure is judged
    reason: str = ""
    excuse: float = 1.0  # the share of a loss that the cause can explain without any fault of the machine's

    @property
    def judged(self) -> bool:
        return not self.code

    @property
    def excuses_all(self) -> bool:
        """Whether the figure says nothing at all of the machine."""
        return self.excuse == 1

    def is_own_fault(self, shortfall: float) -> bool:
        """Whether a doubted figure that misses its bound by this share fails, given that its peers can be judged."""
        return not self.excuses_all and shortfall > self.excuse


JUDGED = Trust(excuse=0)


def trust(run: StoredRun, metric: Metric) -> Trust:
    """Returns why a finished run's figure decides nothing. Causes that excuse the most come first."""
    if run.misdated:
        return Trust("misdated", run.misdated)
    if is_health(metric):  # a fact about the device, whatever became of the window
        return JUDGED
    if metric.needs_energy and not (of_energy := _of_energy(run)).judged:
        return of_energy
    to_target = is_to_target(run, metric)
    if to_target and run.traits.get("target_metric") and not run.metrics.get("target_reached"):
        return Trust("missed_target", "the run did not reach its target")
    if (to_target or metric.key in _ON_EVALUATED_ROWS) and (subset := subset_caveat(run.metrics)):
        return Trust("eval_subset", subset)
    if run.throughput.unsteady:
        return _of_unsteady_window(run)
    if FAST_PATH_LOST in run.note_codes:
        return Trust(FAST_PATH_LOST, f"the run went on without {run.lost_paths or 'a fast path'}", 0)
    if HOST_BOUND in run.note_codes:
        return Trust(HOST_BOUND, "the run measured the host, for which a device had to wait", 0)
    return JUDGED


def is_to_target(run: StoredRun, metric: Metric) -> bool:
    """Whether the metric is a cost of reaching the target at which such runs stop."""
    return "target_reached" in run.description.metrics and metric.headline and metric.better == LOWER


def has_sensor(run: StoredRun) -> bool:
    """Whether anything measured its energy, however badly. A machine without a sensor is judged by its speed."""
    return run.partial_energy or bool(run.energy and run.energy.kind == MEASURED)


def _of_energy(run: StoredRun) -> Trust:
    if not run.energy:
        why = "; ".join(run.energy_warnings[:2])
        if run.partial_energy:
            return Trust("partial_energy", f"the energy total is incomplete: {why}")
        return Trust("no_energy", f"the energy is unknown: {why}".removesuffix(": "))
    if run.energy.kind != MEASURED:
        return Trust(UNMEASURED, f"the energy is not measured ({run.energy.kind})")
    if run.energy.quality == POOR:
        return Trust("poor_energy", f"the energy is of poor quality: {'; '.join(run.energy.reasons[:2])}")
    return JUDGED


def _of_unsteady_window(run: StoredRun) -> Trust:
    """A stall, such as a suspension, may come from outside. A drift, as of a device that heats up, is the node's."""
    quality, reasons = run.throughput
    codes = sorted({reason.code for reason in reasons})
    excuse = 1.0 if quality == POOR else _LOST_IF_FAIR
    if codes == [DRIFT]:
        excuse = 0
    return Trust("unsteady", f"the throughput is of {quality} quality ({', '.join(codes)})", excuse)
