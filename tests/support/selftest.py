"""Some checks of the self-test, without JUBE. Its ranks are forked from the test, so a patch reaches their trials."""

import multiprocessing
import os
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from perjoule.cli import train
from perjoule.core.files import read_record, write_record
from perjoule.core.ranks import Rank
from perjoule.core.run_folder import RunFolder
from perjoule.selftest.declaration import SelftestPlan
from perjoule.selftest.job import write_data
from perjoule.selftest.plan import make_plan
from perjoule.selftest.report import SelftestReport
from perjoule.selftest.runner import Runner
from perjoule.suite.benchmarks import SELFTEST, SHIPPED
from perjoule.workloads import WORKLOADS, find
from support.commands import environment


def planned(ranks=1, ipus=0, **settings):
    workload, data = find(SHIPPED[SELFTEST].workload), Path("text").absolute()
    spec = workload.resolve(workload.spec(**{"device": "cpu", **settings}), ranks)
    if not data.exists():
        write_data(data)
    return spec, make_plan(spec, ranks, data, ipus)


def selftest(*names, ranks=1, env=None, own=lambda rank: {}, seconds=600, **settings):
    """The report of the checks with these names. `own` gives each rank's variables."""
    named = tuple(workload for workload in WORKLOADS if any(workload in name.split() for name in names))
    spec, plan = planned(ranks, **{"workloads": named or ("resnet",), **settings})
    checks = [check for check in plan.checks if check.name in names]
    assert len(checks) == len(names)
    plan = SelftestPlan([trial for trial in plan.trials if any(trial.name in check.trials for check in checks)], checks)
    folder = RunFolder(Path(tempfile.mkdtemp(dir=".")).absolute())
    job = {"spec": asdict(spec), "world": ranks, "selftest": plan, "labels": {}, "error_log": "job.err"}
    write_record(folder.job, "job", {**job, "provenance": {"image": None, "commit": None}})

    def be(index):
        variables = environment({"GLOO_SOCKET_IFNAME": "lo", **(env or {}), **own(index)})
        os.environ.clear()
        os.environ.update(variables)
        rank = Rank(index, ranks, index, "node")
        Runner(read_record(folder.job, "job"), folder.path, rank, time.time() + seconds, train.main).run()

    processes = [multiprocessing.get_context("fork").Process(target=be, args=(index,)) for index in range(ranks)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    folder.end(f"exit {max(abs(process.exitcode) for process in processes)}")
    return SelftestReport(folder)


def printed(output):
    """Each check's verdict and text, by its name, from the lines on a terminal."""
    lines = [line for line in output.splitlines() if line[:6] in ("PASS  ", "FAIL  ", "SKIP  ")]
    return {name: (line[:4], text.strip()) for line in lines for name, _, text in [line[6:].partition("  ")]}
