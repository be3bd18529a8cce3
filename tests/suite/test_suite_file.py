"""A suite's file, and what `perjoule run SUITE.yaml` makes of it before JUBE is started."""

from pathlib import Path

import pytest
from support.commands import read_json
from support.in_process import perjoule, refusal
from support.offers import SUITE

from perjoule.suite.launch import RunRequest
from perjoule.suite.suite_file import read_suite
from perjoule.suite.suite_run import open_defaults, plan_suite


def read(text=SUITE):
    Path("suite.yaml").write_bytes(text.encode())
    return read_suite(Path("suite.yaml"))


def one(keys):
    return f"name: t\nbenchmarks:\n  - {{name: a, run: gpt2}}\n  - {{name: b, {keys}}}\n"


def requests(text=SUITE, site="", only=(), **parameters):
    Path("site.yaml").write_text(f"system: H100\ncores_per_node: 8\n{site}")
    return plan_suite(read(text), RunRequest("suite.yaml", parameters=parameters, site="site.yaml"), only).requests


def test_a_file_from_windows_in_other_letter_case_gives_the_same_suite():
    typed = SUITE.replace("may_change", "May-Change").replace("800M", "800m").replace("run: gpt2", "Run: GPT2")
    assert read("\ufeff" + typed.replace("\n", "\r\n")) == read()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("run: lama", "Did you mean llama"),
        ("run: gpt2, wieght: 2", "Did you mean weight"),
        ("run: gpt2, weight: -1", "Give a plain number"),
        ("run: gpt2, tags: [8B]", "has no tag '8B'"),
        ("run: gpt2, tags: [H100]", "names a system"),
        ("run: gpt2, parameters: {batchsize: 2}", "Did you mean batch_size"),
        ("run: gpt2, may_change: [tp]", "has no parameter 'tp'"),
        ("run: gpt2, parameters: {batch_size: [2, 4]}", "a score takes one"),
        ("run: gpt2, parameters: {repeats: many}", "repeats is 'many'"),
        ("run: gpt2, devices: 8, parameters: {nodes: 2}", "Keep one"),
        ("run: gpt2, metric: tokens_per_wh", "no metric by which speed"),
        ("run: probes, each_node: true, weight: 1", "not scored"),
        ("run: selftest, each_node: yes", "one job"),
        ("run: custom", "needs one"),
        ("run: tune", "no tuning"),
    ],
)
def test_a_mistake_is_refused_with_its_line(keys, words):
    Path("suite.yaml").write_text(one(keys))
    said = refusal("run", "suite.yaml")
    assert "suite.yaml, line 4: " in said and words in said


@pytest.mark.parametrize(("name", "words"), [("A", "two benchmarks"), ("../up", "names a folder")])
def test_a_name_is_that_of_one_folder(name, words):
    Path("suite.yaml").write_text(one("run: gpt2").replace("name: b", f"name: {name}"))
    assert words in refusal("run", "suite.yaml")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("-p global_batch_size=32", "does not let large change global_batch_size"),
        ("-p long.batch_size=2", "does not let long change batch_size"),
        ("-p steps=3", "change steps"),
        ("-p args_exec=--dropout=0", "change args_exec"),
        ("-p repeats=2", "change repeats"),
        ("-p lrage.batch_size=2", "Did you mean large"),
        ("-p large.nodes=3", "asks for 4 devices"),
        ("--tag tiny", "may only name your system"),
        ("--only lnog", "Did you mean long"),
    ],
)
def test_a_change_that_the_suite_does_not_allow_is_refused(arguments, words):
    read()
    assert words in refusal("run", "suite.yaml", *arguments.split())
    assert not Path("suite_run").exists()


def test_the_environment_is_no_way_around_the_suite(monkeypatch):
    read()
    monkeypatch.setenv("PERJOULE_DURATION", "1")
    assert "PERJOULE_DURATION" in refusal("run", "suite.yaml")


def test_a_change_reaches_the_benchmarks_that_allow_it():
    planned = requests(batch_size="2", queue="gpu", **{"long.queue": "other"})
    assert [(each.parameters.get("batch_size"), each.parameters["queue"]) for each in planned.values()] == [
        ("2", "gpu"),
        (None, "other"),
        (None, "gpu"),
    ]
    assert list(requests(only=["long"])) == ["long"]


@pytest.mark.parametrize(
    ("devices", "per_node", "given", "wanted"),
    [
        (16, 4, {}, (4, 4)),
        (16, 8, {}, (2, 8)),
        (16, 6, {}, (4, 4)),
        (2, 8, {}, (1, 2)),
        (8, 8, {"b.nodes": "2"}, (2, 4)),
    ],
)
def test_devices_are_spread_over_the_sites_nodes(devices, per_node, given, wanted):
    parameters = requests(one(f"run: gpt2, devices: {devices}"), f"devices_per_node: {per_node}", **given)[
        "b"
    ].parameters
    assert (int(parameters["nodes"]), int(parameters["gpus_per_node"])) == wanted


def test_several_codes_may_be_given_as_they_are_printed():
    codes = ("0" * 12 + "-" + "1" * 8, "a" * 12 + "-" + "b" * 8)
    assert read(f"{SUITE}code: {', '.join(codes)}").codes == codes


def test_a_server_on_a_cpu_is_given_no_tasks():
    planned = plan_suite(read(one("run: serving, devices: 1")), RunRequest("suite.yaml"))
    assert "taskspernode" not in planned.requests["b"].parameters


def test_a_scored_benchmark_is_repeated_and_should_state_its_batch():
    suite = read(one("run: probes, weight: 0"))
    assert [entry.repeats for entry in suite.entries] == [3, 1]
    assert len(open_defaults(suite)) == 1 and not open_defaults(read())


def test_a_users_file_is_not_replaced_by_the_suites_copy():
    read()
    Path("out").mkdir()
    Path("out/suite.yaml").write_text("mine")
    assert "would replace it" in refusal("run", "suite.yaml", "--out", "out")


@pytest.mark.slow
def test_jobs_are_counted_from_the_plan_and_not_from_its_text():
    Path("site.yaml").write_text("system: H100\ncores_per_node: 8\n")
    read("name: t\nbenchmarks: [{name: a, run: gpt2, tags: [synthetic], may_change: [batch_size]}]\n")
    dry_run = ("run", "suite.yaml", "--site", "site.yaml", "--dry-run", "-p")
    assert "\njob 7: ready" in perjoule(*dry_run, "preprocess=cat <<END\njob 7: ready\nEND").stdout
    assert "would run 6 jobs for its 3 repeats" in perjoule(*dry_run, "batch_size=1,2", code=2).stderr


@pytest.mark.slow
def test_a_job_on_a_part_of_a_node_records_the_nodes_size():
    Path("site.yaml").write_text("scheduler: local\nsystem: H100\ndevices_per_node: 8\npython: /bin/false\n")
    flags = ("--tag", "tiny", "synthetic", "-p", "gpus_per_node=1", "--site", "site.yaml", "--out", "runs")
    perjoule("run", "gpt2", *flags, code=1)
    result = read_json("runs/000000/000000_benchmark/work/result.json")
    assert result["provenance"]["submission"]["devices_per_node"] == 8
