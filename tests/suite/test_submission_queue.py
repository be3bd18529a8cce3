"""How --each-node groups the nodes, and how its jobs get into a queue that is limited or busy."""

from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import in_process
from support.scripted_slurm import ScriptedSlurm

from perjoule.core.files import write_record
from perjoule.core.hostlist import expand
from perjoule.report.result_table import JobResult, node_lines, shown_nodes
from perjoule.results.hosts import group_status, hosts_of
from perjoule.suite import slurm
from perjoule.suite.each_node import groups
from perjoule.suite.jube_files import job_folders, work_folder
from perjoule.suite.submission_queue import SubmissionQueue


@given(st.integers(1, 4), st.integers(0, 12), st.sets(st.integers(0, 15), max_size=3))
def test_every_node_has_one_group_of_its_own_in_the_first_round(size, more, down):
    hosts = [f"n{number}" for number in range(size + more)]
    unusable = [host for number, host in enumerate(hosts) if number in down]
    found = groups(hosts, size, unusable)
    assert all(len(set(group.hosts)) == size for group in found)
    own = Counter(host for group in found if group.round == 1 for host in group.hosts if host not in group.borrowed)
    assert own == Counter(hosts)
    if len(hosts) - len(unusable) >= size:
        can_run = [group for group in found if not set(group.hosts) & set(unusable)]
        assert {host for group in can_run for host in group.hosts} == set(hosts) - set(unusable)


@pytest.mark.parametrize("count", [3, 4, 5, 1000])
def test_pairs_give_every_node_two_partners(count):
    hosts = expand(f"n[1-{count}]")
    pairs = {frozenset(group.hosts): group.round for group in groups(hosts, 2)}
    assert Counter(host for pair in pairs for host in pair) == dict.fromkeys(hosts, 2)
    assert len(groups(hosts, 2)) == count and set(pairs.values()) == {1, 2}


@pytest.fixture
def laid_out(monkeypatch):
    """A run as JUBE's steps leave it, with a job for each node of a scripted cluster."""

    def laid_out(nodes, max_submit=None, limit=0, minutes=60):
        cluster, run = ScriptedSlurm(nodes, max_submit), Path.cwd()
        monkeypatch.setattr(slurm.subprocess, "run", cluster.run)
        (run / "configuration.xml").write_text('<jube><parameter name="MINE" export="true"/></jube>')
        for number, host in enumerate(nodes):
            folder = work_folder(run, number, "benchmark")
            folder.path.mkdir(parents=True)
            folder.script.write_text(f"#SBATCH --nodelist={host}\n")
            group = {"hosts": [host], "borrowed": [], "queues": ["batch"]}
            provenance = {"parameters": {"MINE": host}}
            write_record(folder.job, "job", {"submit": ["sbatch"], "group": group, "provenance": provenance})
        return cluster, SubmissionQueue(run, limit, minutes)

    return laid_out


def endings():
    return [folder.ending.read_text().strip() for folder in job_folders(Path.cwd())]


def finish(cluster, queue, rounds):
    for _ in range(rounds):
        if not queue.watch():
            return
        cluster.run_jobs()
    raise AssertionError("the run did not end")


@pytest.mark.parametrize("limits", [{"max_submit": 200}, {"limit": 200}], ids=["slurms", "site-files"])
def test_a_thousand_nodes_pass_through_a_limited_queue(laid_out, limits):
    nodes = dict.fromkeys(expand("n[0001-1000]"), "idle") | {"n0002": "down*", "n0500": "drained"}
    cluster, queue = laid_out(nodes, **limits)
    finish(cluster, queue, 6)
    assert cluster.most_queued == 200 and len(cluster.jobs) == len(set(cluster.ran)) == 998
    assert Counter(endings()) == {"exit 0": 998, "untested n0002 is down": 1, "untested n0500 is drained": 1}
    assert all([job["env"]["MINE"]] == job["hosts"] for job in cluster.jobs.values())


def test_a_job_that_waits_for_a_busy_node_yields_its_place_and_is_given_up_last(laid_out):
    cluster, queue = laid_out({"a": "allocated", "b": "mixed", "c": "idle"}, max_submit=1, minutes=1e-9)
    queue.feed()
    cluster.run_jobs()
    queue.feed()
    assert cluster.ran == ["c"] and [job["hosts"] for job in cluster.pending()] == [["a"]]
    cluster.nodes["b"] = "idle"
    finish(cluster, queue, 6)
    assert endings() == ["untested a was not reached in 1e-09 minutes: Slurm's reason is Resources", *["exit 0"] * 2]
    assert not cluster.pending()


@pytest.mark.parametrize("state", ["reserved", "idle"], ids=["reserved", "reserved-soon"])
@pytest.mark.parametrize("limits", [{"max_submit": 4}, {"limit": 4}], ids=["slurms", "site-files"])
def test_reserved_nodes_do_not_starve_the_others(laid_out, state, limits):
    nodes = dict.fromkeys(expand("r[1-9]"), state) | dict.fromkeys(expand("n[1-6]"), "idle")
    cluster, queue = laid_out(nodes, **limits)
    cluster.withheld = set(expand("r[1-9]"))
    for _ in range(8):
        queue.watch()
        cluster.run_jobs()
    assert sorted(cluster.ran) == expand("n[1-6]")
    submitted = len(cluster.jobs)
    queue.watch()
    assert len(cluster.pending()) == 4 and len(cluster.jobs) == submitted  # they wait, and keep their places
    cluster.nodes, cluster.withheld = dict.fromkeys(nodes, "idle"), set()
    finish(cluster, queue, 8)
    assert endings() == ["exit 0"] * 15


def test_the_controllers_own_limit_holds_jobs_back_too(laid_out):
    cluster, queue = laid_out({"a": "idle", "b": "idle"}, max_submit=1)
    cluster.full = "sbatch: error: Batch job submission failed: MaxJobCount limit reached\n"
    finish(cluster, queue, 4)
    assert endings() == ["exit 0"] * 2


def test_nobody_is_given_up_while_a_job_of_the_run_is_running(laid_out):
    cluster, queue = laid_out({"a": "idle", "b": "idle"}, minutes=1e-9)
    queue.feed()
    cluster.jobs["1"]["state"] = "RUNNING"
    assert [len(queue.watch()) for _ in range(3)] == [2, 2, 2] and len(cluster.pending()) == 1


def test_a_node_that_is_drained_while_its_job_waits_is_given_up_at_once(laid_out):
    cluster, queue = laid_out({"a": "allocated"})
    assert queue.watch() and cluster.pending()
    cluster.nodes["a"] = "draining"
    assert not queue.watch() and not cluster.pending() and endings() == ["untested a is draining"]


def test_a_queue_that_other_jobs_keep_full_is_named(laid_out):
    cluster, queue = laid_out({"a": "idle"}, max_submit=0, minutes=1e-9)
    finish(cluster, queue, 3)
    assert "was not reached" in endings()[0] and "QOSMaxSubmitJobPerUserLimit" in endings()[0]


@pytest.mark.parametrize(
    ("ending", "nodelist", "status", "hosts"),
    [
        ("untested n1 is down", None, "untested", ["n1"]),
        ("refused Requested node configuration is not available", None, "untested", ["n1"]),
        ("slurm CANCELLED", None, "untested", ["n1"]),
        ("slurm UNKNOWN", None, "untested", ["n1"]),
        ("slurm UNKNOWN", "n[1-2]", None, ["n1", "n2"]),
        ("slurm NODE_FAIL", None, None, ["n1", "n2"]),
        ("exit 1", "n[1-2]", None, ["n1", "n2"]),
        ("exit 0", "n[3-4]", "failed", ["n1", "n2"]),
    ],
)
def test_a_job_without_records_still_names_its_nodes(ending, nodelist, status, hosts):
    folder, job = work_folder(Path.cwd(), 0, "benchmark"), {"group": {"hosts": ["n1", "n2"], "borrowed": ["n2"]}}
    folder.path.mkdir(parents=True)
    folder.end(ending)
    if nodelist:
        folder.nodelist.write_text(nodelist + "\n")
    assert (group_status(folder, job) or [None])[0] == status
    assert hosts_of(folder, job, [], status) == hosts


def test_a_long_table_shows_the_slowest_and_lists_the_untested():
    def result(number):
        status = "untested" if number < 100 else "failed" if number == 700 else "ok"
        return {"status": status, "hosts": [f"n{number}"], "metrics": {"r": -number}, "description": {"rate": "r"}}

    jobs = [JobResult(number, result(number), {}) for number in range(1000)]
    assert [job.folder for job in shown_nodes(jobs)] == [700, *range(15), *range(999, 983, -1)]
    said = "\n".join(node_lines(jobs, Path("run")))
    assert all(words in said for words in ("900 of 1000 nodes ran", "failed: n700\n", "Untested: n[0-99]\n"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["gpt2", "--each-node", ""], "is empty"),
        (["gpt2", "--each-node", "n[1-"], "is no host list"),
        (["gpt2", "--each-node", "n[1-99999999999]"], "over 100,000 names"),
        (["gpt2", "--each-node", "--wait", "nan"], "above 0"),
        (["gpt2", "--wait", "5"], "is for a run with --each-node"),
        (["--resume", ".", "--each-node"], "takes a run as it is"),
    ],
)
def test_bad_options_are_refused(arguments, words):
    assert words in in_process.refusal("run", *arguments)
