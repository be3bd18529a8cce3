"""`perjoule score` on made-up offers."""

import errno
import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from pytest import approx
from support.commands import ROOT
from support.in_process import perjoule, refusal
from support.made_runs import edit
from support.offers import (
    NOISE,
    PRICES,
    SUITE,
    THREE,
    WEIGHTS,
    WORK,
    job_folder,
    labels,
    make_job,
    make_offer,
    price_flags,
    remake,
    tokens,
)

from perjoule.analysis.offers import are_unlike
from perjoule.core.files import write_record


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offers")
    for name, options in THREE.items():
        perjoule("pack", make_offer(folder / name, **options), "--out", folder / f"{name}.tar.gz")
    return folder


@pytest.fixture(autouse=True)
def offers(made):
    """The three packages, and west's folder to tamper with."""
    Path("suite.yaml").write_text(SUITE)
    for name in THREE:
        shutil.copy(made / f"{name}.tar.gz", ".")
    shutil.copytree(made / "west", "west")


def score(*arguments, code=0):
    return json.loads(perjoule("score", "suite.yaml", *arguments, "--json", code=code).stdout)


def with_west(*flags, code):
    """North against west's folder, which is packed anew, so that its checksums are right."""
    Path("west.tar.gz").unlink()
    perjoule("pack", "west")
    return score(*labels("north", "west"), *flags, code=code)


def codes(record):
    return {(finding["subject"], finding["code"]) for finding in record["findings"]}


def order(record, criterion):
    return [standing["offer"] for standing in record["rankings"][criterion]["standings"]]


def expected(name, price, kwh_price=0.25):
    """The scores, from the numbers that the runs were made with."""
    logs = {"speed": [], "energy": [], "cost": []}
    for benchmark, usual in zip(WORK, THREE[name]["seconds"], strict=True):
        seconds = usual * np.array(NOISE)
        kwh = WORK[benchmark]["ranks"] * THREE[name]["watts"] * seconds / 3.6e6
        euros = kwh * 1.2 * kwh_price + seconds * price / (5 * 365.25 * 86400 * 0.8)
        logs["speed"].append(np.log(np.mean(tokens(benchmark) / seconds)))
        logs["energy"].append(np.log(np.mean(tokens(benchmark) / kwh / 1000)))
        logs["cost"].append(np.log(np.mean(euros / tokens(benchmark) * 1e9)))
    return {criterion: np.exp(np.average(own, weights=list(WEIGHTS.values()))) for criterion, own in logs.items()}


def test_the_scores_equal_an_independent_calculation():
    record = score(*labels(*THREE), *price_flags())
    for criterion, ranking in record["rankings"].items():
        for standing in ranking["standings"]:
            wanted = expected(standing["offer"], PRICES[standing["offer"]])[criterion]
            assert standing["score"] == approx(wanted, rel=1e-9 if criterion == "speed" else 1e-4)
            assert standing["low"] < standing["score"] < standing["high"]
    assert (record["verdict"], record["award"], record["winners"]) == ("passed", "cost", ["south"])
    assert [order(record, each) for each in ("speed", "energy", "cost")] == [
        ["north", "south", "west"],
        ["south", "west", "north"],
        ["south", "west", "north"],
    ]
    for name, price in record["rankings"]["cost"]["level_prices"].items():
        assert expected(name, price)["cost"] == approx(expected("south", PRICES["south"])["cost"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("wests_price", "rival", "way"), [(228_000, "south", "up"), (232_000, "west", "down")])
def test_a_rival_draws_level_at_the_price_of_electricity_that_is_named(wests_price, rival, way):
    prices = {"south": 250_000, "west": wests_price}
    record = score(*labels(*prices), *price_flags(prices))
    level = record["rankings"]["cost"]["level_kwh_prices"][rival]
    assert (level > 0.25) == (way == "up")
    south, west = (expected(name, price, level)["cost"] for name, price in prices.items())
    assert south == approx(west, rel=1e-4)


def test_the_how_to_shows_what_is_printed():
    shown = re.search(r"```text\n(.*?)```", (ROOT / "docs/how-to/tender.md").read_text(), re.DOTALL)[1]
    printed = re.sub(r" +\n", "\n", perjoule("score", "suite.yaml", *labels(*THREE), *price_flags()).stdout)
    assert re.match("(?:.*\n)*".join(map(re.escape, shown.split("...\n"))), printed), printed


@pytest.mark.slow
def test_equal_offers_tie():
    make_offer("twin", noise=(1.002, 0.996, 1.001), **THREE["north"])
    record = score(*labels("north"), "--label", "twin", "twin")
    assert sorted(record["winners"]) == ["north", "twin"]


def edit_result():
    edit(job_folder("west", "long") / "result.json", lambda result: result["metrics"].update(tokens_per_second=9e4))


def copy_a_repeat():
    shutil.rmtree(job_folder("west", "long", 2))
    shutil.copytree(job_folder("west", "long", 1), job_folder("west", "long", 2))


def mix_micro_batches():
    shutil.rmtree(job_folder("west", "large", 2))
    make_job(job_folder("west", "large", 2), 25, 560, WORK["large"], batch_size=2, system="GH200")


TAMPERED = {
    "an edited result": (edit_result, "west", "not_verified", "tokens_per_second"),
    "no samples": (
        lambda: next(job_folder("west", "long").glob("*.jsonl")).unlink(),
        "west",
        "not_verified",
        "journal",
    ),
    "a dropped repeat": (lambda: shutil.rmtree(job_folder("west", "long").parent), "long", "too_few_repeats", "2 of"),
    "a copied repeat": (copy_a_repeat, "long", "too_few_repeats", "2 of the 3"),
    "the best of ten": (
        lambda: remake("west", "long", given={"repeats": 10}),
        "long",
        "too_few_repeats",
        "3 of the 10",
    ),
    "another precision": (
        lambda: remake("west", "long", precision="fp16", given={"precision": "bf16"}),
        "long",
        "changed_parameter",
        "precision is fp16",
    ),
    "a killed job": (lambda: (job_folder("west", "long") / "result.json").unlink(), "west", "unfinished", "long/"),
    "a missing benchmark": (lambda: shutil.rmtree("west/small"), "small", "lacks_benchmark", "small"),
    "a failed run": (lambda: remake("west", "long", status="oom"), "long", "run_failed", "oom"),
    "a changed batch": (lambda: remake("west", "long", global_batch_size=64), "long", "changed_parameter", "is 64"),
    "fewer devices": (lambda: remake("west", "long", ranks=1), "long", "changed_parameter", "devices is 1"),
    "a changed default": (lambda: remake("west", "long", given={"steps": 3}), "long", "changed_parameter", "steps"),
    "more flags": (lambda: remake("west", "long", given={"args_exec": "-x"}), "long", "changed_parameter", "args_exec"),
    "two layouts": (mix_micro_batches, "large", "mixed_settings", "batch_size"),
    "altered code": (lambda: remake("west", "long", code="f" * 64), "west", "code_differs", "perjoule's code"),
    "altered scripts": (lambda: remake("west", "long", defaults="f" * 64), "west", "code_differs", "default param"),
}
QUICK = ("an edited result", "a dropped repeat", "a missing benchmark", "a changed batch", "altered code")


@pytest.mark.parametrize("case", [c if c in QUICK else pytest.param(c, marks=pytest.mark.slow) for c in TAMPERED])
def test_an_offer_that_departs_from_the_suite_is_named_and_not_ranked(case):
    tamper, subject, code, words = TAMPERED[case]
    tamper()
    record = with_west(code=1)
    (finding,) = (finding for finding in record["findings"] if finding["code"] == code)
    assert finding["subject"].endswith(subject) and words in finding["reason"]
    assert "perjoule-package-" not in json.dumps(record)
    assert order(record, "speed") == record["winners"] == ["north"]
    assert [bool(offer["ask_for"]) for offer in record["offers"]] == [False, True]


def test_a_package_that_was_edited_or_cut_short_is_not_ranked():
    with tarfile.open("west.tar.gz") as archive:
        archive.extractall("opened", filter="data")
    edit(job_folder("opened/runs", "long") / "result.json", lambda result: result["metrics"].update(energy_wh=1.0))
    with tarfile.open("west.tar.gz", "w:gz") as archive:
        archive.add("opened/runs", ".")
    Path("south.tar.gz").write_bytes(Path("south.tar.gz").read_bytes()[:9000])
    record = score(*labels(*THREE), "--out", "page.md", code=1)
    assert codes(record) == {("west", "bad_checksum"), ("west", "not_verified"), ("south", "damaged")}
    assert "for failing the checks: south and west" in Path("page.md").read_text()


@pytest.mark.slow
def test_what_the_suite_allows_may_differ_and_is_listed():
    remake("west", "large", 25.5, batch_size=4, given={"batch_size": 4, "queue": "theirs"})
    assert with_west(code=0)["offers"][1]["changes"] == {"large": {"batch_size": "4"}, "long": {}, "small": {}}


@pytest.mark.slow
def test_the_suite_may_name_the_code_that_it_was_issued_with():
    shutil.rmtree("west")
    make_offer("west", code="a" * 64, defaults="b" * 64)
    Path("suite.yaml").write_text(f"{SUITE}code: {'a' * 12}-{'b' * 8}\n")
    assert codes(with_west(code=1)) == {("north", "code_differs")}
    assert order(with_west("--allow", "code", code=0), "speed") == ["north", "west"]


@pytest.mark.slow
def test_two_offers_with_the_same_runs_are_ranked_only_if_allowed():
    flags = [*labels("west"), "--label", "twin", "west", *price_flags({"west": 2e5, "twin": 1e5})]
    record = score(*flags, code=2)
    assert codes(record) == {("west", "shared_runs"), ("twin", "shared_runs")} and not record["winners"]
    assert score(*flags, "--allow", "copies")["winners"] == ["twin"]


@pytest.mark.slow
def test_runs_that_were_moved_aside_are_a_caveat():
    make_job(job_folder("west", "large.old"), 40, 560, WORK["large"])
    assert "west has 1 run outside" in with_west(code=0)["caveats"][0]


@pytest.mark.slow
def test_doubtful_energy_does_not_hold_up_an_award_on_speed():
    remake("west", "long", 14, sensor=None)
    record = with_west(code=0)
    assert (record["verdict"], record["winners"]) == ("passed", ["north"])
    assert codes(record) == {("west, long", "no_energy")}
    assert score(*labels("west"), code=2)["verdict"] == "undecided"  # its vendor must hear of it


@pytest.mark.slow
def test_noisy_energy_does_not_hold_up_a_clear_lead_in_cost():
    make_job(job_folder("west", "large", 3), 25.5, 1500, WORK["large"], system="GH200")
    record = with_west(*price_flags({"north": 1e6, "west": 1e5}), code=0)
    assert record["winners"] == ["west"] and codes(record) == {(None, "too_noisy")}


@pytest.mark.parametrize("step", ["package.shutil.copyfileobj", "recompute.write_record"])
def test_the_buyers_full_disk_fails_no_offer(step, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(f"perjoule.analysis.{step}", full)
    done = perjoule("score", "suite.yaml", *labels("north"), code=2)
    assert "full" in done.stderr and not done.stdout


def test_the_page_replaces_no_input_and_spoils_no_package():
    shutil.unpack_archive("north.tar.gz", "opened")
    Path("link.md").symlink_to("suite.yaml")
    for out, words in {"link.md": "also an input", "opened/runs/page.md": "lies in a package"}.items():
        assert words in refusal("score", "suite.yaml", "--label", "north", "opened/runs", "--out", out)
    assert Path("suite.yaml").read_text() == SUITE


def test_a_doubtful_figure_keeps_the_award_open():
    remake("west", "long", 1.0, stall=5)
    record = with_west(code=2)
    assert codes(record) == {("west, long", "unsteady")} and not record["winners"]


@pytest.mark.slow
def test_work_that_the_suite_leaves_open_is_not_ranked_together():
    Path("suite.yaml").write_text(SUITE.replace(" precision: bf16,", ""))
    for name, precision in (("a", "bf16"), ("b", "fp16")):
        make_offer(name, precision=precision, given={"precision": None})
    record = score(*labels("a", "b", suffix=""), code=2)
    assert {code for _, code in codes(record)} == {"unlike_work"} and not record["winners"]


def test_energy_of_different_scopes_is_never_ranked_together():
    remake("west", "small", 8.6, sensor="node")
    record = with_west(*price_flags({"north": 1, "west": 1}), code=2)
    assert codes(record) == {("west", "other_scope")}
    assert record["rankings"]["speed"]["winners"] == ["north"] and order(record, "cost") == ["north"]
    assert record["winners"] == record["rankings"]["energy"]["winners"] == []


@pytest.mark.slow
def test_estimated_energy_is_not_ranked_and_leaves_the_speed_decided():
    for name, seconds in (("a", (20, 12, 10)), ("b", (30, 20, 20))):
        make_offer(name, seconds, sensor="estimate")
    record = score(*labels("a", "b", suffix=""))
    assert list(record["rankings"]) == ["speed"] and record["winners"] == ["a"]
    assert not score(*labels("a", "b", suffix=""), *price_flags({"a": 1, "b": 1}), code=2)["winners"]


@pytest.mark.slow
def test_a_time_may_score_the_speed():
    Path("suite.yaml").write_text(SUITE.replace("    weight: 3", "    weight: 3\n    metric: time_per_iteration_s"))
    first, second = score(*labels("south", "north"))["rankings"]["speed"]["standings"]
    assert first["offer"] == "north" and first["benchmarks"]["large"]["mean"] == approx(np.mean(NOISE))
    speeds = [expected(name, 1)["speed"] for name in ("north", "south")]
    assert second["leader_over_this"]["ratio"] == approx(speeds[0] / speeds[1], rel=1e-4)


@pytest.mark.slow
def test_an_offer_that_ran_on_unlike_devices_is_ranked_only_if_allowed():
    Path("suite.yaml").write_text(SUITE.replace("    devices: 4\n", "").replace("[batch_size]", "[nodes]"))
    remake("west", "large", 25.5, ranks=2, system="H200")
    prices = price_flags({"north": 1, "west": 1})
    record = with_west(*prices, code=2)
    assert codes(record) == {("west", "mixed_devices")} and not record["winners"]
    Path("suite.yaml").write_text(f"{Path('suite.yaml').read_text()}pays_for: nodes\n")
    caveats = " ".join(with_west(*prices, "--allow", "hardware", code=0)["caveats"])
    assert "unlike devices" in caveats and "differ in devices" in caveats and "2 of a node's 4 devices" in caveats


@pytest.mark.parametrize(
    ("names", "are"),
    [
        (["NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe"], True),
        (["NVIDIA H100 80GB HBM3", "NVIDIA H200"], True),
        (["AMD Instinct MI300X", "Aqua Vanjaram [Instinct MI300X]"], False),
        (["AMD Instinct MI325X", "AMD Instinct MI325X OAM"], False),
    ],
)
def test_two_names_of_one_model_are_not_unlike_devices(names, are):
    assert are_unlike(names) == are


@pytest.mark.slow
def test_the_size_of_a_node_decides_the_cost_only_as_the_suite_says():
    make_offer("wide", noise=(1.002, 0.996, 1.001), node_size=8, **THREE["south"])
    offers = [*labels("south"), "--label", "wide", "wide"]
    flags = [*offers, *price_flags({"south": 250_000, "wide": 400_000})]  # its devices are a fifth cheaper
    record = score(*flags, code=2)
    assert codes(record) == {(None, "idle_devices")} and not record["winners"]
    assert 'wide used only 4 of a node\'s 8 devices in "large"' in record["findings"][0]["reason"]
    assert score(*offers, *price_flags({"south": 250_000, "wide": 600_000}))["winners"] == ["south"]

    Path("suite.yaml").write_text(f"{SUITE}pays_for: nodes\n")
    assert score(*flags)["winners"] == ["south"]
    Path("suite.yaml").write_text(f"{SUITE}pays_for: devices\n")
    first, _ = score(*flags, "--out", "page.md")["rankings"]["cost"]["standings"]
    seconds = THREE["south"]["seconds"][0] * np.mean((1.002, 0.996, 1.001))
    euros = seconds * (400_000 / 2 / (5 * 365.25 * 86400 * 0.8) + 4 * 520 / 3.6e6 * 1.2 * 0.25)
    assert first["offer"] == "wide"
    assert first["benchmarks"]["large"]["mean"] == approx(euros / tokens("large") * 1e9, rel=1e-4)
    assert "whole nodes" not in Path("page.md").read_text()


@pytest.mark.slow
def test_idle_devices_under_a_nodes_sensor_decide_no_award_on_energy():
    Path("suite.yaml").write_text(f"{SUITE}award: energy\npays_for: devices\n")
    make_offer("narrow", watts=2000.0, sensor="node")
    make_offer("wide", watts=2600.0, sensor="node", node_size=8)
    record = score(*labels("narrow", "wide", suffix=""), code=2)
    assert codes(record) == {(None, "idle_devices")} and "--scope accelerators" in record["findings"][0]["reason"]


def test_a_package_counts_as_people_send_it_and_a_wrong_path_fails_no_vendor():
    shutil.unpack_archive("west.tar.gz", "mail/offer")
    for path in list(Path("mail").rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    Path("mail/offer/runs/.DS_Store").touch()
    shutil.make_archive("again", "gztar", "mail")
    for path in ("mail", "again.tar.gz"):
        record = score("--label", "west", path)
        assert record["winners"] == ["west"] and "without a package" not in str(record["caveats"])
    Path("holder").mkdir()
    shutil.copy("west.tar.gz", "holder/west.tar")
    assert "has no folder of the suite's" in refusal("score", "suite.yaml", "--label", "west", "holder")
    assert "ends in .tar.gz" in refusal("score", "suite.yaml", "--label", "west", "holder/west.tar")


@pytest.mark.slow
@pytest.mark.parametrize(("passed", "wanted"), [(True, set()), (False, {"run_failed"}), (None, {"lacks_benchmark"})])
def test_a_self_test_is_judged_by_its_record(passed, wanted):
    Path("suite.yaml").write_text(f"{SUITE}  - {{name: selftest, run: selftest}}\n")
    folder = job_folder("west", "selftest")
    folder.mkdir(parents=True)
    (folder.parents[1] / "selftest_text").mkdir()
    (folder / "selftest.txt").write_text("3 passed, 0 failed, 0 skipped.\n")
    if passed is not None:
        write_record(folder / "selftest.json", "selftest", {"passed": passed, "checks": {}})
    perjoule("pack", "west", "--out", "tested.tar.gz")
    assert {code for _, code in codes(score(*labels("tested"), code=len(wanted)))} == wanted


@pytest.mark.slow
def test_the_suite_names_the_criterion_that_decides():
    Path("suite.yaml").write_text(f"{SUITE}award: energy\n")
    assert score(*labels("north", "south"))["winners"] == ["south"]
    Path("suite.yaml").write_text(f"{SUITE}award: cost\n")
    assert codes(score(*labels("north", "south"), code=2)) == {(None, "no_price")}
    assert score(*labels("north"))["verdict"] == "passed"  # as a vendor checks an offer


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (labels("north", "north"), "a label of its own"),
        (labels("nowhere"), "neither a package nor a folder"),
        ([*labels("north"), *price_flags({"nroth": 1})], "Did you mean north"),
        ([*labels("north", "south"), *price_flags({"north": 1})], "--node-price south=PRICE"),
        ([*labels("north"), *price_flags({"north": "250.000"})], "thousands or decimals"),
        ([*labels("north"), *price_flags({"north": 0})], "--node-price is 0"),
        ([*labels("north"), "--allow", "batch"], "may_change"),
        ([*labels("north"), "--out", "page.csv"], ".html or .md"),
    ],
)
def test_bad_input_is_refused(arguments, words):
    assert words in refusal("score", "suite.yaml", *arguments)


@pytest.mark.slow
def test_the_winners_package_drafts_a_contract_for_other_nodes():
    perjoule("check", "south.tar.gz", "--write-contract", "contract.yaml")
    contract = yaml.safe_load(Path("contract.yaml").read_text())
    assert "nodes" not in contract and not any("nodes" in check for check in contract["checks"])
    make_offer("delivered", **THREE["south"])
    Path("contract.yaml").write_text(f"nodes: delivered1\n{Path('contract.yaml').read_text()}")
    perjoule("check", "delivered", "--contract", "contract.yaml")
    remake("delivered", "long", 13.4 * 1.08, 520, host="delivered1")
    perjoule("check", "delivered", "--contract", "contract.yaml", code=1)
