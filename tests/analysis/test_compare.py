import json
import shutil
from pathlib import Path

import pytest
from support.in_process import perjoule, refusal
from support.made_runs import edit, make_repeats, make_run

A, B = Path("a"), Path("b")
SLOWER = (66.6, 66.9, 66.5)


def compared(*flags, code=0):
    return json.loads(perjoule("compare", A, B, "--json", *flags, code=code).stdout)


def verdicts(*flags):
    (pair,) = compared(*flags)["pairs"]
    return [metric["verdict"] for metric in pair["metrics"].values()]


@pytest.fixture(autouse=True)
def baseline(in_tmp_path):
    make_repeats(A)


def test_each_metric_has_its_own_verdict():
    make_repeats(B, SLOWER, watts=200, system="A100")
    record = compared()
    (pair,) = record["pairs"]
    rate, efficiency = pair["metrics"]["tokens_per_second"], pair["metrics"]["tokens_per_wh"]
    assert record["format"] == "perjoule-comparison"
    assert rate["low"] < rate["ratio"] == pytest.approx(0.9, abs=0.002) and rate["high"] < 0.93
    assert (rate["verdict"], efficiency["verdict"]) == ("worse", "better")
    assert efficiency["ratio"] == pytest.approx(1.35, abs=0.003)
    text = perjoule("compare", A, B).stdout
    assert "system H100 against A100" in text and "0.900" in text and "worse" in text


@pytest.mark.parametrize(
    ("spec", "named", "allow"),
    [
        ({"model": "800M", "max_len": 1024}, "GPT-2 117M against GPT-2 800M", "model"),
        ({"max_len": 512}, "length 1024 against 512", "length"),
        ({"precision": "fp16", "global_batch_size": 64}, "bf16 against fp16", "precision,batch"),
        ({"input_files": "oscar"}, "generated against mmap", "data"),
        ({"dropout": 0.1}, "dropout 0 against 0.1", "dropout"),
    ],
)
def test_unlike_work_is_refused_by_name(spec, named, allow):
    make_repeats(B, **spec)
    said = refusal("compare", A, B)
    assert named in said and f"--allow {allow}`" in said
    text = perjoule("compare", A, B, "--allow", allow).stdout
    assert "Unlike work" in text and named in text and "Ratio" in text


def test_the_means_of_doing_the_work_may_differ():
    make_repeats(B, ranks=2, watts=150, batch_size=4, seed=7, sharding_stage=1, power_limit=200.0)
    assert verdicts() == ["inside the noise"] * 2


@pytest.mark.parametrize(
    ("sensor", "named", "if_allowed"),
    [("node", "pynvml:gpu against pm_counters:node", "inside the noise"), ("estimate", "B's is estimated", "refused")],
)
def test_other_energy_blocks_only_energy(sensor, named, if_allowed):
    make_repeats(B, sensor=sensor)
    assert verdicts() == ["inside the noise", "refused"]
    assert named in perjoule("compare", A, B).stdout
    assert verdicts("--allow", "scope")[1] == if_allowed
    assert named in refusal("compare", A, B, "--fail-below", 0.95)
    perjoule("compare", A, B, "--fail-below", 0.95, "--metrics", "throughput")


def test_an_ipus_chip_and_a_gpus_board_are_different_scopes():
    make_repeats(B, sensor="ipu")
    assert verdicts() == ["inside the noise", "refused"]


def test_estimates_do_not_compare_machines():
    shutil.rmtree(A)
    make_repeats(A, sensor="estimate", name="EPYC")
    make_repeats(B, sensor="estimate", name="Xeon")
    assert verdicts()[1] == "refused"
    assert "Tokens/Wh, estimated" in perjoule("compare", A, A).stdout


def test_sweeps_pair_up_and_the_rest_is_named():
    for ranks in (2, 4):
        make_repeats(A, ranks=ranks)
    for ranks in (1, 2, 8):
        make_repeats(B, ranks=ranks, system="A100")
    record = compared()
    hardware = [[pair[side]["setting"].split(", ")[2] for side in "ab"] for pair in record["pairs"]]
    assert hardware == [["1 x H100", "1 x A100"], ["2 x H100", "2 x A100"]]
    assert "4 x H100" in record["only_a"][0]["setting"] and "8 x A100" in record["only_b"][0]["setting"]
    assert "4 x H100" in compared("--fail-below", 0.5, code=1)["check"]["failures"][0]


def test_one_baseline_faces_several_systems():
    for system in ("A100", "GH200"):
        make_repeats(B, system=system)
    assert len(compared()["pairs"]) == 2


@pytest.mark.parametrize(("bar", "code"), [(0.95, 1), (0.85, 0)])
def test_the_nightly_check(bar, code):
    make_repeats(B, SLOWER)
    assert ["Passed: ", "Failed: "][code] in perjoule("compare", A, B, "--fail-below", bar, code=code).stdout


def test_more_energy_is_a_regression_too():
    make_repeats(B, watts=340)
    assert "Tokens/Wh" in compared("--fail-below", 0.95, code=1)["check"]["failures"][0]


def test_one_run_claims_nothing_and_never_passes():
    make_run(B / "same")
    assert verdicts() == ["needs repeats"] * 2
    assert "repeats" in refusal("compare", A, B, "--fail-below", 0.95)
    make_run(Path("slow"), 90)
    assert "single run" in perjoule("compare", A, "slow", "--fail-below", 0.95, code=1).stdout


@pytest.mark.parametrize("trouble", ["failed", "all failed", "damaged", "unfinished", "no energy"])
def test_a_night_with_holes_does_not_pass(trouble):
    make_repeats(B, status="oom" if trouble == "all failed" else "ok", sensor=None if trouble == "no energy" else "gpu")
    if trouble == "failed":
        make_run(B / "more", status="oom")
    elif trouble == "damaged":
        (B / "0/result.json").write_text("{")
    elif trouble == "unfinished":
        (B / "0/result.json").unlink()
    verdict, code = {"damaged": (2, "damaged"), "unfinished": (2, "unfinished"), "no energy": (1, "no_energy")}.get(
        trouble, (1, "run_failed")
    )
    assert compared("--fail-below", 0.5, code=verdict)["check"]["findings"][0]["code"] == code


def test_copies_are_no_repeats():
    make_run(B / "0")
    shutil.copytree(B / "0", B / "1")
    assert verdicts() == ["needs repeats"] * 2


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--allow", "precison"], "Did you mean precision?"),
        (["--allow", "workload"], "workload"),
        (["--metrics", "speed"], "throughput"),
        (["--metrics", "time-to-target"], "none of"),
        (["--fail-below", "95"], "such as 0.95"),
        (["--fail-below", "nan"], "such as 0.95"),
    ],
)
def test_bad_options(flags, named):
    assert named in refusal("compare", A, A, *flags)


def test_a_side_without_runs():
    B.mkdir()
    assert "holds no run" in refusal("compare", A, B)
    assert "does not exist" in refusal("compare", A, "c", "--fail-below", 0.95)
    make_run(B / "0", status="oom")
    assert "out of memory" in refusal("compare", A, B)


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_a_moved_folder_is_verified_and_left_as_it_is():
    make_repeats(Path("vendor"), ranks=2)
    Path("vendor").rename(B)
    before = contents(B)
    assert "match those stored" in perjoule("compare", A, B, "--recompute").stdout
    assert contents(B) == before


def halve_steady_energy(summary):
    summary["windows"]["steady"]["figures"]["pynvml:0"]["joules"] /= 2


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("result.json", lambda r: r["metrics"].update(tokens_per_second=1e5), "tokens_per_second 100000"),
        ("result.json", lambda r: r["energy"].update(source="pm_counters:node"), "energy.source"),
        ("result.json", lambda r: r["spec"].update(precision="fp32"), "spec.precision"),
        ("power_of.0.summary.json", halve_steady_energy, "summary.json has steady.pynvml:0.joules 9045"),
        ("rank.0.json", lambda r: r["window"].update(seconds=30.0), "30 s for the steady phase"),
        ("rank.0.json", lambda r: r["window"].update(steps=40), "counts 40 steps"),
        ("rank.0.json", lambda r: r.pop("window"), "damaged"),
    ],
)
def test_an_edit_is_exposed(file, change, named):
    make_repeats(B)
    edit(B / "1" / file, change)
    record = compared("--recompute", "--fail-below", 0.5, code=2)
    assert all(text.startswith("b/1") for text in record["not_verified"]) and named in record["not_verified"][0]
    assert record["check"] is None
    assert [m["ratio"] for m in record["pairs"][0]["metrics"].values()] == pytest.approx([1, 1], abs=0.005)


def test_a_run_without_its_samples_is_not_verified():
    make_repeats(B)
    (B / "0/power_of.0.journal.jsonl").unlink()
    assert "journal is missing" in compared("--recompute", code=2)["not_verified"][0]
