"""`perjoule check`: what passes, what fails, and above all what must not pass."""

import json
import random
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.in_process import perjoule, refusal
from support.made_fleet import RATE, result, store, store_as_jube
from support.made_runs import make_run

from perjoule.analysis.acceptance import accept
from perjoule.analysis.contract import read_contract
from perjoule.analysis.loading import Catalog
from perjoule.analysis.run import run_from
from perjoule.core.hostlist import expand

RELEASE = Path(__file__).resolve().parents[1] / "releases/d63a9ff/files"
FLOOR = "{metric: tokens_per_second, at_least: 95000}"
WITHIN = "{metric: tokens_per_second, within: 3%}"
POWER = "{metric: power_per_device_w, at_most: 350}"
CODES = {"passed": 0, "failed": 1, "undecided": 2}


def contract(folder, *checks, nodes=None):
    path = folder / "contract.yaml"
    path.write_text(f"nodes: {nodes}\n" * bool(nodes) + "checks:\n" + "".join(f"  - {check}\n" for check in checks))
    return path


@pytest.fixture
def check(tmp_path):
    """The verdict, the failing nodes and the whole record."""

    def run(results, *checks, nodes=None, flags=()):
        runs = store(tmp_path / "runs", *results)
        done = perjoule(
            "check", runs, "--contract", contract(tmp_path, *checks, nodes=nodes), "--json", *flags, code=None
        )
        record = json.loads(done.stdout)
        assert done.returncode == CODES[record["verdict"]]
        return record["verdict"], record["failing_nodes"], record

    return run


def fleet(*speeds, **options):
    return [result(f"n{number}", speed, **options) for number, speed in enumerate(speeds, 1)]


def test_a_slow_node_is_named_with_its_value_and_margin(tmp_path):
    runs = store(tmp_path / "runs", *fleet(1, 0.9, 0.91, 1.01, 1))
    said = perjoule("check", runs, "--contract", contract(tmp_path, FLOOR, WITHIN, POWER), code=1).stdout
    assert "Failed: n2\n  Tokens/s: 90,000 (margin -5.26%) is below 95,000." in said
    assert "91,000 (margin -6.00%) is 9.00% below the median of 100,000." in said.partition("Failed: n3\n")[2]
    assert said.splitlines()[-1] == "Failing nodes: n[2-3]"


def test_a_figure_on_its_bound_passes(check):
    assert check(fleet(1, 1, 0.97), WITHIN, "{metric: tokens_per_second, at_least: 97000}")[:2] == ("passed", "")


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (lambda: fleet(1), ("undecided", "")),
        (lambda: fleet(1, 0.99), ("undecided", "")),
        (lambda: fleet(1, 0.8), ("failed", "n2")),
        (lambda: fleet(1, 0.99) + fleet(1, 0.99), ("passed", "")),
        (lambda: fleet(1, 0.95) + fleet(1, 0.95), ("undecided", "")),
        (lambda: [result("n1", speed) for speed in (1, 1.01, 0.99)], ("passed", "")),
        (lambda: [result("n1", speed) for speed in (1, 1.01, 0.9)], ("failed", "n1")),
        (lambda: fleet(1, 1, 0.95, 0.95), ("undecided", "")),
        # Its many repeats do not make a slow node the median.
        (lambda: fleet(1, 1) + [result("n3", 0.9) for _ in range(9)], ("failed", "n3")),
        # The one sound node is not the one to drain.
        (lambda: fleet(1, 0.9, 0.9), ("failed", "")),
        (lambda: fleet(1, 1, 1) + fleet(0.5, 0.5, 0.5, made={"batch_size": 2}), ("passed", "")),
        (lambda: fleet(1, 1, 1) + [result("n4", 0.5, made={"name": "other"}) for _ in range(3)], ("undecided", "")),
        (lambda: [*fleet(1, 1, 1, fast_paths=["compile"]), result("n4", 0.8, fast_paths=[])], ("failed", "n4")),
    ],
)
def test_within_needs_a_median_of_like_runs(check, results, expected):
    assert check(results(), WITHIN)[:2] == expected


def test_a_node_with_a_cap_of_its_own_is_held_against_the_others(check):
    results = fleet(1, 1, 1, 0.8)
    for record, limit in zip(results, (700.0, 700.0, 700.0, 400.0), strict=True):
        record["energy"]["sensors"][0]["enforced_limit_w"] = limit
    assert check(results, WITHIN)[:2] == ("failed", "n4")


@pytest.mark.parametrize(
    ("made", "rule", "why"),
    [
        ({"sensor": "estimate"}, POWER, "unmeasured_energy"),
        ({"sensor": None}, POWER, "no_energy"),
        ({"seconds": 3.0}, POWER, "poor_energy"),
        ({"stall": 20}, FLOOR, "unsteady"),
        ({"stall": 2}, FLOOR, "unsteady"),
        ({"name": "unknown GPU"}, "{metric: mfu_percent, at_least: 0}", "no_figure"),
        ({}, "{where: {llm_model_size: 800M}, metric: tokens_per_second, at_least: 1}", "no_matching_run"),
        (
            {"model": "800M", "nlayers": 2},
            "{where: {model: 800M}, metric: loss, at_least: 0}",
            "no_matching_run",
        ),
        ({}, "{metric: accuracy, at_least: 0.5}", "no_matching_run"),
        ({}, "{benchmark: capriccio, metric: samples_per_second, at_least: 1}", "no_matching_run"),
    ],
)
def test_what_cannot_be_trusted_is_undecided(check, made, rule, why):
    verdict, _, record = check(fleet(1, made=made), rule)
    assert verdict == "undecided" and record["checks"][0]["findings"][0]["code"] == why


def test_one_replayed_run_keeps_the_others_from_passing(check):
    results = fleet(1, 1, 1)
    results[1]["energy"]["source"] = "replay"
    verdict, _, record = check(results, POWER, FLOOR)
    assert (verdict, record["undecided_nodes"], record["checks"][1]["verdict"]) == ("undecided", "n2", "passed")


@pytest.mark.parametrize(
    "where", ["llm_model_size: 117m", "model: gpt2", "sequence_length: 1024.0", "system: [A100, H100]", "epochs: null"]
)
def test_where_takes_the_names_that_users_know(check, where):
    other = result("n2", 0.1, made={"model": "800M", "system": "GH200", "max_len": 256, "epochs": 1})
    verdict, _, record = check([result(), other], f"{{where: {{{where}}}, metric: tokens_per_second, at_least: 95000}}")
    assert verdict == "passed" and record["remarks"] == ["No check applies to 1 run of GPT-2 800M."]


@pytest.mark.parametrize(("version", "verdict"), [("2026.1", "passed"), ("2026.10", "undecided")])
def test_a_version_is_no_number(check, version, verdict):
    record = result()
    record["labels"]["system_version"] = "2026.1"
    assert check([record], f"{{where: {{system_version: {version}}}, metric: loss, at_least: 0}}")[0] == verdict


def test_a_mean_hides_no_device(check, tmp_path):
    make_run(tmp_path / "runs/hot", watts=[300.0, 300.0, 400.0, 300.0], ranks=4, host="n1")
    (finding,) = check([], POWER)[2]["checks"][0]["findings"]
    assert (finding["hosts"], finding["device"], round(finding["value"])) == ("n1", "pynvml:2", 400)


@pytest.mark.parametrize(("last", "expected"), [(40.0, ("failed", "n2")), (None, ("undecided", ""))])
def test_each_device_of_a_probe_is_judged(check, last, expected):
    devices = [
        {
            "host": f"n{rank // 2 + 1}",
            "rank": rank,
            "device": f"GPU {rank % 2}",
            "metrics": {"tflops_per_device": value},
        }
        for rank, value in enumerate((50.0, 50.0, 50.0, last))
    ]
    *verdict, record = check([result("n1,n2", device_metrics=devices)], "{metric: tflops_per_device, within: 5%}")
    assert tuple(verdict) == expected and record["checks"][0]["findings"][0]["device"] == "GPU 1"


def test_failed_and_untested_nodes_fail(check):
    results = [result(), result("n2", status="untested"), result("n3", status="untested"), result("n4", status="oom")]
    verdict, failing, record = check(results, FLOOR, nodes="n[1-5]")
    assert (verdict, failing, record["untested_nodes"]) == ("failed", "n[2-5]", "n[2-3,5]")
    assert record["checks"][0]["verdict"] == "passed"


def test_every_check_must_cover_the_nodes(check):
    results = [*fleet(1, 1), result("n1.cluster.example", made={"model": "800M"})]
    large = "{where: {model: 800M}, metric: tokens_per_second, at_least: 1"
    verdict, _, record = check(results, FLOOR, large + "}", nodes="n[1-2]")
    assert (verdict, record["undecided_nodes"]) == ("undecided", "n2")
    assert check([], FLOOR, large + ", nodes: any}", nodes="n[1-2]")[0] == "passed"


def test_an_unfinished_run_is_no_pass(check, tmp_path):
    (tmp_path / "runs/000001_benchmark").mkdir(parents=True)
    assert "is not finished" in refusal("check", tmp_path / "runs", "--contract", contract(tmp_path, FLOOR))
    assert check(fleet(1), FLOOR)[0] == "undecided"


@pytest.mark.parametrize(
    ("first", "second", "every_run", "latest"),
    [
        ({"speed": 0.9}, {}, "failed", "passed"),
        ({"status": "failed"}, {}, "failed", "passed"),
        ({"status": "untested"}, {}, "passed", "passed"),
        ({}, {"speed": 0.9}, "failed", "failed"),
        ({}, {"status": "failed"}, "failed", "failed"),
        ({}, {"status": "untested"}, "failed", "failed"),
    ],
)
def test_a_node_that_ran_again(check, tmp_path, first, second, every_run, latest):
    store_as_jube(tmp_path / "runs", result("n1", minute=5, **second))
    store_as_jube(tmp_path / "runs", result("n1", **first), result("n2"))
    assert check([], FLOOR)[0] == every_run
    verdict, _, record = check([], FLOOR, flags=["--latest"])
    assert verdict == latest and len(record["set_aside"]) == 1


def test_latest_keeps_the_repeats_of_one_run(check, tmp_path):
    store_as_jube(tmp_path / "runs", result(speed=0.9), result(minute=2), result(minute=4))
    assert check([], FLOOR, flags=["--latest"])[:2] == ("failed", "n1")


@pytest.mark.parametrize("fault", [{"speed": 0.8}, {"status": "failed"}])
@pytest.mark.parametrize(
    ("bad", "failing", "cleared"), [(("n3,n4", "n2,n3"), "n3", "n[2,4]"), (("n3,n4",), "", "n[3-4]")]
)
def test_a_second_round_tells_a_node_from_its_partner(check, fault, bad, failing, cleared):
    pairs = ("n1,n2", "n3,n4", "n5,n6", "n2,n3", "n4,n5", "n6,n1")
    verdict, named, record = check([result(pair, **fault if pair in bad else {}) for pair in pairs], WITHIN)
    assert (verdict, named, record["cleared_nodes"]) == ("failed", failing, cleared)


def ring(bad, count=6, **fault):
    """Both rounds of pairs, of which those with a bad node have the fault."""
    pairs = [(f"n{number}", f"n{number % count + 1}") for number in range(1, count + 1)]
    results = [result(",".join(pair), **fault if set(pair) & set(bad) else {}) for pair in pairs]
    return [{**each, "labels": {**each["labels"], "round": 1 + number % 2}} for number, each in enumerate(results)]


def test_pairs_on_the_better_side_of_the_median_clear_their_nodes(check):
    assert check(ring(["n3"], 4, speed=0.8), WITHIN)[:2] == ("failed", "n3")


def test_a_node_between_two_bad_ones_is_said_to_be_in_doubt(check):
    _, failing, record = check(ring(["n2", "n4"], speed=0.8), FLOOR)
    assert failing == "n[2-4]" and record["remarks"][0].endswith("run them with other partners: n3")


def test_a_node_that_computed_wrongly_once_is_never_cleared(check):
    results = ring([])
    results[2].update(status="failed", devices=[{"host": "n3"}, {"host": "n4", "wrong_result": True}])
    assert check(results, FLOOR)[:2] == ("failed", "n4")


def test_last_weeks_partners_clear_no_node(check, tmp_path):
    store_as_jube(tmp_path / "runs", result("n3,n6"))
    store_as_jube(tmp_path / "runs", *({**r, "started": result(night=7)["started"]} for r in ring(["n3"], speed=0.8)))
    assert check([], FLOOR)[:2] == ("failed", "n3")


def test_last_weeks_second_round_does_not_test_a_node_that_is_down(check, tmp_path):
    store_as_jube(tmp_path / "runs", *ring([]))
    store_as_jube(tmp_path / "runs", result("n3", night=7, status="untested"))
    assert check([], FLOOR)[:2] == ("failed", "n3")


def test_latest_takes_a_repaired_node_with_its_two_partners(check, tmp_path):
    store_as_jube(tmp_path / "runs", *ring(["n3"], speed=0.8))
    store_as_jube(tmp_path / "runs", result("n2,n3", night=1), result("n4,n2", night=1))
    assert check([], FLOOR, flags=["--latest"])[0] == "passed"


def test_latest_keeps_a_repeat_that_failed_before_its_run_was_resumed(check, tmp_path):
    store_as_jube(tmp_path / "runs", result(speed=0.9), result(night=2))
    assert check([], FLOOR, flags=["--latest"])[:2] == ("failed", "n1")


def with_spec(record, **spec):
    return {**record, "spec": {**record["spec"], **spec}}


@pytest.mark.parametrize("first", ["failed", "untested"])
@pytest.mark.parametrize(
    ("spec", "verdict"), [({"precision": "fp16"}, "failed"), ({"nlayers": 1}, "failed"), ({"duration": 99}, "passed")]
)
def test_only_the_same_work_takes_the_place_of_a_run(check, tmp_path, first, spec, verdict):
    store_as_jube(tmp_path / "runs", with_spec(result(status=first), precision=None), result("n2"))
    store_as_jube(tmp_path / "runs", with_spec(result(night=1), **spec))
    assert check([], FLOOR, flags=["--latest"])[0] == verdict


def test_runs_of_the_first_release(tmp_path):
    floor = "{benchmark: gpt2, where: {llm_model_size: tiny}, metric: tokens_per_second, at_least: %d}"
    perjoule("check", RELEASE / "runs", "--contract", contract(tmp_path, floor % 1, nodes="localhost"))
    said = perjoule("check", RELEASE / "runs", "--contract", contract(tmp_path, floor % 10**6), code=1).stdout
    assert said.endswith("Failing nodes: localhost\n")
    assert "estimated" in refusal("check", RELEASE / "runs", "--contract", contract(tmp_path, POWER))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "has no `key: value` lines"),
        ("checks: []", "nothing could fail"),
        ("nodes: n1", "nothing could fail"),
        (f"check: [{FLOOR}]", "Did you mean checks?"),
        (f"nodes:\nchecks: [{FLOOR}]", "nodes has no value"),
        (f"nodes: 512\nchecks: [{FLOOR}]", "such as n[001-512]"),
        (f"nodes: n[9-1]\nchecks: [{FLOOR}]", "line 1: 'n[9-1]' is no host list"),
        (f"checks: [{FLOOR}]\nchecks: [{WITHIN}]", "line 2: checks is given twice"),
        ("checks: [{metric: loss, at_least: 1, nodes: n[1-4]}]", "a host list needs quotes"),
        ("checks: loss", "takes a list"),
        ("checks: [{at_least: 1}]", "metric is missing"),
        ("checks: [{metric: loss, at_least: [1]}]", "plain number"),
        ("checks: [{metric: loss, within: [3%]}]", "such as 3%"),
        ("checks:\n- metric: loss\n  at_most: 1\n  where: {model: []}", "line 4: model is an empty list"),
        (f"nodes: n[1-50000]\nchecks: [&c {FLOOR}{', *c' * 40}]", "add up to over 2,000,000"),
        ("checks: [loss]", "pairs belong here"),
        ("checks: [{metric: loss}]", "needs a metric, and at_least"),
        ("checks: [{metric: loss, atleast: 1}]", "Did you mean at_least?"),
        ("checks: [{metric: token_per_second, at_least: 1}]", "Did you mean tokens_per_second?"),
        ("checks: [{benchmark: gtp2, metric: loss, at_least: 1}]", "Did you mean gpt2?"),
        ("checks: [{benchmark: gpt2, metric: accuracy, at_least: 1}]", "unknown metric 'accuracy'"),
        ("checks: [{where: {llm_modelsize: 800M}, metric: loss, at_least: 1}]", "Did you mean llm_model_size?"),
        ("checks: [{metric: loss, at_least: 150,000}]", "a comma cuts a value in two"),
        ("checks: [{metric: loss, at_least: '150,000'}]", "no thousands separator"),
        ("checks: [{metric: loss, at_most: .inf}]", "plain number"),
        ("checks: [{metric: loss, at_most: 1e999}]", "plain number"),
        ("checks: [{metric: loss, at_least: 95%}]", "plain number"),
        ("checks: [{metric: loss, at_least: }]", "at_least has no value"),
        ("checks: [{metric: loss, within: 3}]", "such as 3%"),
        ("checks: [{metric: loss, within: 100%}]", "less than 100%"),
        ("checks: [{metric: loss, at_least: 2, at_most: 1}]", "Swap them"),
    ],
)
def test_a_bad_contract_is_refused(tmp_path, text, said):
    (tmp_path / "contract.yaml").write_text(text)
    assert said in refusal("check", store(tmp_path / "runs", result()), "--contract", tmp_path / "contract.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_contract_as_people_type_it(tmp_path, encoding):
    text = (
        "Nodes: [n1, 'n[2-3]']\r\nChecks:\r\n- Metric: Loss\r\n  at least: 1_500\r\n  At-Most: 2e3\r\n  within: 2,5 %"
    )
    (tmp_path / "contract.yaml").write_bytes(text.encode(encoding))
    (rule,) = read_contract(tmp_path / "contract.yaml").rules
    assert rule[1:5] == ("loss", 1500, 2000, 0.025) and rule.nodes == ("n1", "n2", "n3")


def test_junit_keeps_text_as_text_and_replaces_only_its_own_file(tmp_path):
    hostile = '<a href="x">]]>&amp;\x1b[2J'
    broken = {**result("n2", status="failed"), "reason": hostile}
    runs, junit = store(tmp_path / "runs", result(), broken), tmp_path / "ci/junit.xml"
    path = contract(tmp_path, FLOOR, WITHIN)
    for _ in range(2):
        assert "\x1b" not in perjoule("check", runs, "--contract", path, "--junit", junit, code=1).stdout
    root = ElementTree.parse(junit).getroot()
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["6", "2", "2"]  # with two nodes' cases
    assert hostile.replace("\x1b", " ") in root.find(".//failure").text and root.find(".//a") is None
    assert "not from an earlier check" in refusal("check", runs, "--contract", path, "--junit", path)


def test_a_draft_passes_its_own_runs_and_fails_worse_ones(tmp_path):
    def machine(name, speed):
        return store(tmp_path / name, *fleet(1, 1, 1), *fleet(0.5, 0.5, speed, made={"batch_size": 2}))

    draft = tmp_path / "contract.yaml"
    assert "Wrote 6 checks" in perjoule("check", machine("good", 0.5), "--write-contract", draft).stdout
    assert read_contract(draft).nodes == ("n1", "n2", "n3") and read_contract(draft).rules[0].at_least == 0.95 * RATE
    perjoule("check", tmp_path / "good", "--contract", draft)
    assert perjoule("check", machine("slow", 0.47), "--contract", draft, code=1).stdout.endswith("nodes: n3\n")
    perjoule("check", store(tmp_path / "other", *fleet(9, 9, 9, made={"model": "tiny"})), "--contract", draft, code=2)
    assert "replaces no file" in refusal("check", tmp_path / "good", "--write-contract", draft)


@pytest.mark.slow
def test_a_draft_of_many_settings_can_be_read(tmp_path):
    draft, runs = (
        tmp_path / "contract.yaml",
        [result(made={"global_batch_size": 32 * n, "hz": 1}) for n in range(1, 161)],
    )
    perjoule("check", store(tmp_path / "runs", *runs), "--write-contract", draft)
    assert draft.stat().st_size > 2**16
    perjoule("check", tmp_path / "runs", "--contract", draft)


def test_a_draft_that_could_not_be_read_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("perjoule.analysis.draft.MAX_BYTES", 300)
    draft = tmp_path / "contract.yaml"
    assert "too many for one contract" in refusal(
        "check", store(tmp_path / "runs", result()), "--write-contract", draft
    )
    assert not draft.exists()


def test_a_draft_rests_on_good_figures_only(tmp_path):
    draft = tmp_path / "contract.yaml"
    lost = store(tmp_path / "lost", result(), result("n2", status="oom"))
    assert "good runs only" in refusal("check", lost, "--write-contract", draft)
    assert "poor quality" in refusal(
        "check", store(tmp_path / "a", result(made={"stall": 20})), "--write-contract", draft
    )
    perjoule("check", store(tmp_path / "b", result(made={"sensor": "estimate"})), "--write-contract", draft)
    assert [rule.metric for rule in read_contract(draft).rules] == ["tokens_per_second"]


@pytest.mark.slow
def test_one_node_5_percent_slow_among_512_is_named(tmp_path):
    """With 1% noise, one run in 60 of such a node is inside 3%. It is then named as a close call."""
    template, rng, nodes = run_from(result(), Path()), random.Random(1), expand("n[001-512]")
    agreed, trials = read_contract(contract(tmp_path, WITHIN)), 100
    named = failed = blamed = doubted = 0
    for _ in range(trials):
        slow = rng.choice(nodes)
        rates = {node: rng.gauss(1, 0.01) * (0.95 if node == slow else 1) for node in nodes}
        runs = [template._replace(hosts=(node,), metrics={"tokens_per_second": rate}) for node, rate in rates.items()]
        found = accept(agreed, Catalog(runs))
        close = {each.reading.hosts[0] for each in found.checks[0].close}
        blamed += bool(found.failing_nodes - {slow})
        doubted += len(close - {slow})
        named += slow in found.failing_nodes | found.undecided_nodes | close
        failed += slow in found.failing_nodes | found.undecided_nodes
    assert named >= 0.99 * trials and failed >= 0.95 * trials
    assert blamed <= 0.05 * trials and doubted <= 15 * trials  # of 511 sound nodes, 11 are close calls
