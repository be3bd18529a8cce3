"""Matches the symptoms of like runs with their causes. A finding about speed is a symptom.

`causes` has the rules for one GPU. This file looks at the node as a whole where those leave a symptom unexplained, and
says so where nothing explains it.
"""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from perjoule.analysis import causes
from perjoule.analysis.bounds import peer_groups
from perjoule.analysis.causes import WHOLE_NODE, Cause, Peers, typical_health
from perjoule.analysis.findings import FAILED, Finding
from perjoule.analysis.health import faults
from perjoule.analysis.readings import is_pipeline, medians
from perjoule.analysis.repeat_command import can_repeat, repeat_command
from perjoule.analysis.run import DeviceHealth, StoredRun
from perjoule.analysis.trust import JUDGED
from perjoule.core.hostlist import compress
from perjoule.core.metrics import HIGHER, Metric
from perjoule.core.run_folder import OK
from perjoule.core.workload import COMPUTE, GPU_LINKS, HOST_LINK, MEMORY, NETWORK
from perjoule.energy import health
from perjoule.results.health import LIMIT

NOTED = "noted"  # in place of a verdict, for a finding that decides nothing
STANDS_OUT, STRAGGLER = "stands_out", "straggler"
UNKNOWN, HELD_UP = "unknown", "held_up"  # in place of a cause
_ALL_PARTS = frozenset((WHOLE_NODE, COMPUTE, MEMORY, HOST_LINK, GPU_LINKS, NETWORK))
_SHARED_PARTS = (GPU_LINKS, NETWORK)  # one GPU slows all the others' figures
_SLOW = 0.03  # from this loss on, a GPU is looked at even if chance can give as much
_NO_PEER = 0.06  # a node that has lost so much is no measure for the others
_SLOW_NETWORK = 0.10  # a network's figures scatter more widely than a bell curve says
_ENDS_A_RUN = (causes.LOST_GPU, causes.MEMORY_ERRORS)
_VERSIONS = ("driver", "firmware")


@dataclass
class Diagnosis:
    host: str
    findings: list[Finding] = field(default_factory=list)
    causes: list[Finding] = field(default_factory=list)  # each with its evidence as the reason
    gpus: dict[str, DeviceHealth] = field(default_factory=dict)  # those that are named
    commands: list[str] = field(default_factory=list)

    @property
    def fails(self) -> bool:
        return any(self.host in finding.blamed for finding in self.findings)

    @property
    def was_held_up(self) -> bool:
        """Whether all that it did wrong was to run with a sick node."""
        return {cause.code for cause in self.causes} == {HELD_UP}

    @property
    def has_cause(self) -> bool:
        return any(cause.code not in (UNKNOWN, HELD_UP) for cause in self.causes)


class _Symptom(NamedTuple):
    finding: Finding
    part: str  # of the node, that its metric exercises
    loss: float  # against its peers, its past or its bound

    def is_explained_by(self, cause: Cause) -> bool:
        device = self.finding.device
        on_device = not device or not cause.device or device == cause.device or self.part in _SHARED_PARTS
        return on_device and self.part in cause.slows and self.loss <= cause.reach


class _VersionRecord(NamedTuple):
    """How the GPUs with one driver or firmware did in one metric."""

    hosts: int
    failing: float  # the share of the GPUs that have a symptom in it
    loss: float  # their median


def standing_out(metric: Metric, value: float, median: float) -> Finding:
    """Returns the finding that a figure is far from its peers' median."""
    side = "above" if value > median else "below"
    distance = f"{abs(value / median - 1):.1%} {side}" if median else side
    reason = f"{value:,.6g} is {distance} the median of {median:,.6g}"
    return Finding(STANDS_OUT, NOTED, reason, metric.title, value=value, metric=metric.key)


class LikeRuns:
    """Like runs, and the findings about them."""

    def __init__(self, runs: Sequence[StoredRun], findings: Sequence[Finding], earlier: Sequence[StoredRun]) -> None:
        self._runs, self._description = runs, runs[0].description
        self._findings: dict[str, list[Finding]] = defaultdict(list)
        for finding in findings:
            for host in finding.hosts:
                if host not in finding.cleared:
                    self._findings[host].append(finding)
        self._latest_run = {}
        for run in runs:
            self._latest_run.update(dict.fromkeys(run.hosts, run))
        self._gpus = _typical_gpus(runs, {id(finding.run) for finding in findings if finding.blamed})
        self._earlier = _typical_gpus(earlier, set())
        self._losses: dict[str, dict[str, dict[str, tuple[float, float]]]] = {}
        self._versions: dict[tuple[str, str, str], _VersionRecord] = {}
        self._symptoms: dict[str, list[_Symptom]] = defaultdict(list)
        self._causes: dict[str, list[Cause]] = defaultdict(list)

    @cached_property
    def _peers(self) -> Peers:
        if self._runs[0].status != OK:  # its GPUs did no like work, and their slots may differ by design
            return Peers([])
        gpus = list(chain(*self._gpus.values()))
        # What most nodes have lost shows only beside their past.
        with_symptom = sum(bool(self._symptoms.get(host)) for host in self._gpus)
        if self._earlier and (len(self._gpus) == 1 or with_symptom > len(self._gpus) / 2):
            return Peers(gpus, list(chain(*self._earlier.values())))
        return Peers(gpus, slow={host for host in self._gpus if self._loss(self._speed.key, host) >= _NO_PEER})

    def add_to(self, diagnoses: dict[str, Diagnosis]) -> None:
        for host, findings in self._findings.items():
            self._symptoms[host] = [self._symptom(host, finding) for finding in findings if self._is_symptom(finding)]
        for host, gpus in self._gpus.items():
            for gpu in gpus:
                self._causes[host] += causes.reported_causes(gpu, self._peers)
        self._find_stragglers()
        if not is_pipeline(self._runs[0]):  # its stages do unlike work
            for gpu in self._peers.gpus:
                self._infer(gpu)
        for host in list(self._symptoms):
            self._explain_by_node(host)

        for host in dict.fromkeys([*self._findings, *self._causes]):
            findings, named = self._findings[host], self._named_causes(host)
            fails = any(host in finding.blamed for finding in findings)
            unexplained = list(self._unexplained(host, named))
            is_bystander = not named and bool(unexplained) and all(cause.code == HELD_UP for cause in unexplained)
            if named or fails or (any(finding.verdict == NOTED for finding in findings) and not is_bystander):
                self._write(diagnoses.setdefault(host, Diagnosis(host)), named, unexplained)

    def _write(self, diagnosis: Diagnosis, named: Sequence[Cause], unexplained: Sequence[Finding]) -> None:
        host = diagnosis.host
        findings = self._findings[host]
        runs = [finding.run for finding in findings if finding.run] or [self._latest_run[host]]
        diagnosis.findings += findings
        for cause in named:
            reason = "; ".join(cause.evidence)
            diagnosis.causes.append(Finding(cause.code, NOTED, reason, hosts=(host,), device=cause.device, run=runs[0]))
        diagnosis.causes += unexplained
        devices = {each.device for each in (*findings, *diagnosis.causes)}
        for gpu in self._gpus.get(host, ()):
            if devices & {gpu.device, gpu.channel}:
                diagnosis.gpus[gpu.device] = gpu
        # A fault is one finding, and --latest clears it only once every run that showed it has been repeated.
        by_place = {run.place: run for run in (*self._faulty_runs[host], *runs)}
        # The node test stands in for a user's own program, unless only what that program computed is amiss.
        suspects_node = bool(named) or not all(map(self._is_of_the_work, findings))
        diagnosis.commands += [repeat_command(run) for run in by_place.values() if suspects_node or can_repeat(run)]

    @cached_property
    def _faulty_runs(self) -> dict[str, list[StoredRun]]:
        by_host = defaultdict(list)
        for run in self._runs:
            for host in {gpu.host for gpu in run.health if faults(gpu)}:
                by_host[host].append(run)
        return by_host

    def _is_of_the_work(self, finding: Finding) -> bool:
        """Whether it is about a loss, an accuracy or a logged figure. What measures the machine has a unit."""
        metric = self._description.metrics.get(finding.metric)
        return bool(metric and not metric.unit and not health.is_health(metric))

    def _is_symptom(self, finding: Finding) -> bool:
        """Whether a finding says that something was too slow."""
        metric = self._description.metrics.get(finding.metric)
        if not metric or not metric.better or metric.needs_energy or health.is_health(metric):
            return False
        return not self._is_of_the_work(finding) and (finding.verdict == NOTED or bool(finding.blamed))

    def _symptom(self, host: str, finding: Finding) -> _Symptom:
        part = dict(self._description.declared.exercises).get(finding.metric, WHOLE_NODE)
        loss = self._loss(finding.metric, host, finding.device)
        # Its peers may be as slow, or there may be none.
        if finding.code == "below_bar" and finding.value:
            loss = max(loss, 1 - finding.value)
        elif finding.code == "beyond_bound" and finding.margin:
            is_rate = self._description.metrics[finding.metric].better == HIGHER
            loss = max(loss, -finding.margin if is_rate else 1 - 1 / (1 - finding.margin))
        return _Symptom(finding, part, loss)

    def _figures(self, key: str) -> dict[str, dict[str, tuple[float, float]]]:
        """Returns by host and by device the worst figure of a metric, with the median of its peers."""
        if key in self._losses:
            return self._losses[key]
        figures = self._losses[key] = defaultdict(dict)
        having = [run for run in self._runs if key in run.metrics]
        for readings in peer_groups(having, key, compared=True):
            telling = [reading._replace(trust=JUDGED) for reading in readings if not reading.trust.excuses_all]
            by_place = medians(telling)
            if len(by_place) < 2:
                continue
            is_rate = self._description.metrics[key].better == HIGHER
            usual = (statistics.median_high if is_rate else statistics.median_low)(by_place.values())
            for (hosts, device), value in sorted(by_place.items(), key=lambda item: item[1], reverse=is_rate):
                for host in hosts:
                    figures[host][device] = value, usual
        return figures

    def _loss(self, key: str, host: str, device: str = "") -> float:
        """Returns the share of its peers' speed that a device lacks, or the slowest of a node."""
        losses = [0.0]
        for name, (value, usual) in self._figures(key).get(host, {}).items():
            if value > 0 and usual > 0 and (name == device or not name or not device):
                losses.append(1 - (value / usual if self._description.metrics[key].better == HIGHER else usual / value))
        return max(losses)

    @cached_property
    def _speed(self) -> Metric:
        """The metric that a GPU's clock decides."""
        for key, part in self._description.declared.exercises:
            if part == COMPUTE and key in self._description.metrics:
                return self._description.metrics[key]
        return self._description.rate

    def _find_stragglers(self) -> None:
        """Names the GPU that a run's other ranks wait for. They all take equally long, so it shows by its clock."""
        clock, seen = health.CLOCK.key, set()
        for run in self._runs:
            if run.status != OK or run.device_metrics or len(run.health) < 2 or run.place in seen or is_pipeline(run):
                continue
            seen.add(run.place)
            gpus: list[DeviceHealth] = []
            for host in run.hosts:
                gpus += [gpu for gpu in self._gpus.get(host, ()) if clock in gpu.metrics]
            if len(gpus) < 2:
                continue
            slowest, *others = sorted(gpus, key=lambda gpu: gpu.metrics[clock])
            lowest, usual = slowest.metrics[clock], statistics.median_high(gpu.metrics[clock] for gpu in others)
            codes = {c.code for c in self._causes[slowest.host] if c.is_fault and c.device == slowest.device}
            has_cause = not codes.isdisjoint(causes.LOWERS_CLOCK)
            stands_out = self._peers.is_far_below(slowest, clock, 0.05, 0.08)
            if lowest < (1 - _SLOW) * usual and (has_cause or stands_out):
                reason = f"it holds the other ranks up: its clock is {lowest:,.0f} MHz, and theirs {usual:,.0f} MHz"
                finding = Finding(STRAGGLER, NOTED, reason, "", (slowest.host,), slowest.device, run=run)
                self._findings[slowest.host].append(finding)
                loss = self._peers.shortfall(slowest, clock)
                self._symptoms[slowest.host].append(_Symptom(finding, WHOLE_NODE, loss))

    def _infer(self, gpu: DeviceHealth) -> None:
        """Looks for a cause that the driver does not state, on a GPU that is slow."""
        host, speed = gpu.host, self._speed
        for cause in self._causes[host]:
            is_enough = cause.is_fault or (cause.code == causes.POWER_LIMIT and cause.slows)
            if cause.device == gpu.device and cause.code in causes.LOWERS_CLOCK and is_enough:
                return
        symptoms = self._symptoms.get(host, ())
        stands_out = any(s.part in (WHOLE_NODE, COMPUTE) and s.finding.device in ("", gpu.device) for s in symptoms)
        if not stands_out and self._loss(speed.key, host, gpu.device) < _SLOW:
            return
        inferred = causes.inferred_cause(gpu, self._peers, stands_out)
        if not inferred:
            return
        self._causes[host].insert(0, inferred)  # before a brief slowdown of the same code
        if not stands_out:
            figures = self._figures(speed.key)[host]
            device = gpu.device if gpu.device in figures else ""
            finding = standing_out(speed, *figures[device])
            finding = finding._replace(hosts=(host,), device=device, run=self._latest_run[host])
            self._findings[host].append(finding)
            self._symptoms[host].append(self._symptom(host, finding))

    def _explain_by_node(self, host: str) -> None:
        """Looks at the host, the network and the software, for each symptom that no GPU explains."""
        for symptom in self._symptoms[host]:
            if self._explaining_host(symptom):
                continue
            idle = causes.slow_host(self._gpus.get(host, ()), self._peers)
            candidates = (idle, self._other_version(host, symptom), self._slow_network(host, symptom))
            cause = next((cause for cause in candidates if cause and symptom.is_explained_by(cause)), None)
            if cause:
                self._causes[host].append(cause)

    def _explaining_host(self, symptom: _Symptom) -> tuple[str, Cause] | None:
        """Returns a cause of a symptom, on any of the nodes that ran together."""
        for host in symptom.finding.hosts:
            for cause in self._causes.get(host, ()):
                if symptom.is_explained_by(cause):
                    return host, cause
        return None

    def _slow_network(self, host: str, symptom: _Symptom) -> Cause | None:
        finding = symptom.finding
        transport = finding.run.provenance.get("nccl_transport") if finding.run else None
        usual, count = self._usual_transport
        if transport and transport != usual and count > len(self._runs) / 2 and len(finding.hosts) > 1:
            evidence = [f"NCCL's transport was {transport} against {usual} on its peers"]
        elif symptom.part == NETWORK and (finding.verdict == FAILED or symptom.loss >= _SLOW_NETWORK):
            evidence = ["it is slow between nodes, and no GPU of theirs shows why"]
        else:
            return None
        partners = compress(other for other in finding.hosts if other != host)
        if len(finding.cleared) == len(finding.hosts) - 1:
            evidence.append(f"{partners} did well with other partners")
        else:
            evidence.append(f"the fault may also be on {partners}, or between them")
        return Cause(causes.SLOW_NETWORK, "", evidence, frozenset((symptom.part,)), is_fault=False)

    @cached_property
    def _usual_transport(self) -> tuple[str | None, int]:
        return Counter(run.provenance.get("nccl_transport") for run in self._runs).most_common(1)[0]

    @cached_property
    def _gpus_by_version(self) -> dict[str, dict[str, list[DeviceHealth]]]:
        gpus: dict[str, dict[str, list[DeviceHealth]]] = {name: defaultdict(list) for name in _VERSIONS}
        for gpu in self._peers.gpus:
            for name in gpu.identity.keys() & _VERSIONS:
                gpus[name][gpu.identity[name]].append(gpu)
        return gpus

    def _other_version(self, host: str, symptom: _Symptom) -> Cause | None:
        """Finds a driver or a firmware that differs, where the GPUs that have it are slow together."""
        key = symptom.finding.metric or self._speed.key
        for gpu in self._gpus.get(host, ()):
            if symptom.finding.device not in ("", gpu.device):
                continue
            for name in _VERSIONS:
                usual = self._usual_version(gpu, name, key)
                if not usual:
                    continue
                own = gpu.identity[name]
                record = self._record_of_version(name, own, key)
                if record.failing > 0.5 or record.loss > max(_SLOW, symptom.loss / 2):
                    evidence = [f"its {name} is {own} against {usual}", "nothing else that is recorded explains it"]
                    if record.hosts > 1:
                        evidence.insert(1, f"the {record.hosts:,} nodes that have it are slow together")
                    device = gpu.device if name == "firmware" else ""
                    return Cause(causes.SOFTWARE, device, evidence, _ALL_PARTS, is_fault=False)
        return None

    def _record_of_version(self, name: str, version: str, key: str) -> _VersionRecord:
        if (name, version, key) not in self._versions:
            gpus = self._gpus_by_version[name][version]
            failing = statistics.fmean(self._has_symptom(gpu, key) for gpu in gpus)
            loss = statistics.median(self._loss(key, gpu.host, gpu.device) for gpu in gpus)
            self._versions[name, version, key] = _VersionRecord(len({gpu.host for gpu in gpus}), failing, loss)
        return self._versions[name, version, key]

    def _has_symptom(self, gpu: DeviceHealth, key: str) -> bool:
        for symptom in self._symptoms.get(gpu.host, ()):
            if (symptom.finding.metric or self._speed.key) == key and symptom.finding.device in ("", gpu.device):
                return True
        return False

    def _usual_version(self, gpu: DeviceHealth, name: str, key: str) -> str | None:
        """Says what most GPUs have and do well with, or what this one had earlier, if that is another version."""
        own = gpu.identity.get(name)
        if not own:
            return None
        gpus = self._gpus_by_version[name]
        commonest = max(gpus, key=lambda version: len(gpus[version]))
        if len(gpus[commonest]) > len(gpus[own]) and self._record_of_version(name, commonest, key).failing < 0.5:
            return f"{commonest} on its peers"
        for before in self._earlier.get(gpu.host, ()):
            if before.device == gpu.device and before.identity.get(name, own) != own:
                return f"{before.identity[name]} earlier"
        return None

    def _named_causes(self, host: str) -> list[Cause]:
        """Returns the faults, and whatever else explains a symptom."""
        symptoms, named = self._symptoms.get(host, ()), []
        for cause in self._causes[host]:
            if cause.is_fault or any(symptom.is_explained_by(cause) for symptom in symptoms):
                named.append(cause)
        return named

    def _unexplained(self, host: str, named: Sequence[Cause]) -> Iterator[Finding]:
        """Yields what stands in for a cause: the partner that was waited for, or that the evidence does not say."""
        symptoms = self._symptoms.get(host, ())
        for symptom in symptoms:
            finding, explanation = symptom.finding, self._explaining_host(symptom)
            if not explanation:
                reason = self._ruled_out(host, finding.device, symptom.part)
                topic = finding.subject or self._speed.title
                yield Finding(UNKNOWN, NOTED, reason, topic, (host,), finding.device, run=finding.run)
            elif not any(symptom.is_explained_by(cause) for cause in named):
                other, cause = explanation
                reason = f"it ran with {other}, whose {cause.device or 'node'} has a fault that explains it"
                yield Finding(HELD_UP, NOTED, reason, hosts=(host,), run=finding.run)
        if symptoms or named or not self._findings[host]:
            return
        finding = self._findings[host][0]
        if ender := self._what_ended(finding):
            other, cause = ender
            reason = f"it ran with {other}, whose {cause.device} has a fault that can end a run"
            yield Finding(HELD_UP, NOTED, reason, hosts=(host,), run=finding.run)
            return
        if all(map(self._is_of_the_work, self._findings[host])):
            reason = "this figure comes from the work and not from the machine, so look at the code and the data first"
            yield Finding(UNKNOWN, NOTED, reason, hosts=(host,), run=finding.run)
            return
        device = finding.device or self._first_with_leads(host)
        yield Finding(UNKNOWN, NOTED, self._ruled_out(host, device, WHOLE_NODE), "", (host,), device, run=finding.run)

    def _what_ended(self, finding: Finding) -> tuple[str, Cause] | None:
        """Returns a fault that ends a run, on any node of one that failed."""
        if finding.code != "run_failed" or (finding.run and finding.run.wrong_hosts):
            return None
        for host in finding.hosts:
            for cause in self._causes.get(host, ()):
                if cause.is_fault and cause.code in _ENDS_A_RUN:
                    return host, cause
        return None

    def _first_with_leads(self, host: str) -> str:
        return next((gpu.device for gpu in self._gpus.get(host, ()) if causes.leads(gpu, self._peers)), "")

    def _ruled_out(self, host: str, device: str, part: str) -> str:
        """Says what was looked at."""
        gpus = self._gpus.get(host, [])
        gpus = [gpu for gpu in gpus if device in (gpu.device, gpu.channel)] or gpus
        if not gpus:
            return "its runs recorded no health figures"
        sentences = [self._looked_at(min(gpus, key=lambda each: each.metrics.get(health.CLOCK.key, 0)), part)]
        for gpu in gpus:
            if leads := causes.leads(gpu, self._peers):
                sentences.append(f"Look into {gpu.device}: {'; '.join(leads)}")
        return ". ".join(sentences)

    def _looked_at(self, gpu: DeviceHealth, part: str) -> str:
        link = gpu.metrics.keys() & {health.PCIE_WIDTH.key, health.PCIE_GENERATION.key}
        if part == HOST_LINK and len(link) == 2:
            return "its PCIe link is like its peers', so look at the host's memory and at the switches above the GPU"
        figures = self._peers.beside(gpu)
        if not figures or self._runs[0].status != OK:
            return "its driver reported no fault that explains it"
        if LIMIT in gpu.metrics:  # one that all peers share is no fault, and may yet be why
            figures.append(f"its power limit is {gpu.metrics[LIMIT]:,.0f} W")
        return f"no fault that was recorded explains it. {gpu.device} had {'; '.join(figures)}"


def _typical_gpus(runs: Sequence[StoredRun], failing: set[int]) -> dict[str, list[DeviceHealth]]:
    """Returns each host's GPUs. Where some of its runs failed, by their ids, only those count."""
    readings: dict[tuple[str, str], dict[bool, list[DeviceHealth]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for gpu in run.health:
            readings[gpu.host, gpu.device][id(run) in failing].append(gpu)
    gpus = defaultdict(list)
    for (host, _), own in readings.items():
        gpus[host].append(typical_health(own[True] or own[False]))
    return dict(gpus)
