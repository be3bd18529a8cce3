"""The report of a real benchmark, in a real browser."""

import shutil
from pathlib import Path

import pytest
from conftest import missing
from support import browser
from support.commands import QUICK, read_json, rows
from support.commands import perjoule as perjoule_process
from support.in_process import perjoule
from support.made_fleet import nights, store
from support.made_runs import make_run

from perjoule.core.study_record import Study, StudyChart, Table

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("page")]


@pytest.fixture(scope="module")
def chromium():
    if not browser.chromium():
        missing("Chromium is not on PATH")
    with browser.browser() as started:
        yield started


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory, nvml_library):
    """Two real runs on fake GPUs' power, which were moved afterwards."""
    folder = tmp_path_factory.mktemp("benchmark")
    settings = [f"{name}={value}" for name, value in {**QUICK, "batch_size": "1,2", "energy_methods": "pynvml"}.items()]
    env = {**nvml_library, "CUDA_VISIBLE_DEVICES": None, "FAKE_NVML_GPUS": 2, "FAKE_NVML_STEP": 80}
    perjoule_process(
        "run", "gpt2", "--tag", "tiny", "synthetic", "CPU", "-p", *settings, "--out", folder / "out", env=env
    )
    return (folder / "out").rename(folder / "moved")


@pytest.mark.parametrize("viewport", [browser.WIDE, browser.NARROW], ids=["wide", "narrow"])
def test_the_page_stands_alone(benchmark, chromium, viewport):
    perjoule("report", benchmark, "--price", 0.25, "--carbon", 380, "--pue", 1.2)
    page, complaints, requests = browser.visit(chromium, Path("report.html"), viewport)
    assert (complaints, requests) == ([], [])
    assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
    drawn = page.evaluate("[...document.images].filter(image => image.naturalWidth).map(image => image.alt)")
    # Such short windows have poor energy, which gets no place on a Pareto front.
    assert [title.split(".")[0].split(":")[0] for title in drawn] == [
        *("Speed", "Energy efficiency", "Energy by phase"),
        *["Power over time"] * 2,
    ]
    best = max(read_json(path)["metrics"]["tokens_per_second"] for path in benchmark.glob("*/*/work/result.json"))
    answer = page.locator(".figure b").first
    assert float(answer.inner_text().replace(",", "")) == pytest.approx(best, rel=0.006)
    assert page.locator(".lead").first.bounding_box()["y"] < page.locator("img").first.bounding_box()["y"] < 500
    assert "Cannot be judged" in page.inner_text("body") and "power-hungry" not in page.inner_text("body")


def test_energy_that_can_be_judged_gets_a_pareto_front_and_shows_a_hungry_device(chromium):
    for batch_size in (1, 2):
        make_run(Path(f"runs/{batch_size}"), watts=[300, 300, 380, 300], ranks=4, batch_size=batch_size)
    perjoule("report", "runs")
    page, _, _ = browser.visit(chromium, Path("report.html"), browser.WIDE)
    drawn = page.evaluate("[...document.images].filter(image => image.naturalWidth).map(image => image.alt)")
    assert any(title.startswith("Pareto front of time and energy") for title in drawn)
    assert "power-hungry" in page.inner_text("#problems")


def test_the_summary_agrees_with_jubes_table_and_the_samples(benchmark):
    perjoule("report", benchmark / "000000", "--recompute", "--out", "summary.csv")
    ours, jubes = (rows(path.read_text()) for path in (Path("summary.csv"), benchmark / "000000/result.csv"))
    for name, column in (("tokens_per_second", "Tokens/second"), ("tokens_per_wh", "Tokens/Wh")):
        assert [float(row[name]) for row in ours] == pytest.approx([float(row[column]) for row in jubes], rel=1e-5)


@pytest.mark.parametrize(("lost", "named"), [("", "1 of its 2 jobs"), ("work", "000001_benchmark/work")])
def test_a_job_that_never_started_is_named(benchmark, lost, named):
    shutil.copytree(benchmark, "copy", symlinks=True, ignore=shutil.ignore_patterns("code"))
    shutil.rmtree(Path("copy/000000/000001_benchmark", lost))
    assert named in perjoule("report", "copy", "--out", "summary.csv").stderr


def test_a_contracts_page_opens_with_the_verdict_and_draws_nodes_and_dates(chromium):
    store(Path("runs"), *nights([1] * 4), *nights([1] * 4, hosts="n2"), *nights([1, 1, 0.8, 0.8], hosts="<i>n3"))
    Path("contract.yaml").write_text("checks:\n  - {metric: tokens_per_second, at_least: 90000}\n")
    perjoule("report", "runs", "--contract", "contract.yaml", code=1)
    page, complaints, requests = browser.visit(chromium, Path("report.html"), browser.NARROW)
    assert (complaints, requests, page.locator("i").count()) == ([], [], 0)
    assert page.evaluate("document.documentElement.scrollWidth") == browser.NARROW["width"]
    assert page.inner_text(".verdict") == "FAILED" and page.locator("h1 .verdict").bounding_box()["y"] < 400
    drawn = page.evaluate("[...document.images].filter(image => image.naturalWidth).map(image => image.alt)")
    titles = [text.split(".")[0] for text in drawn]
    assert titles[:2] == ["Tokens/s of 3 nodes", "Tokens/Wh of 3 nodes"]
    assert titles[2:4] == ["Tokens/s on <i>n3 over time", "Tokens/Wh on <i>n3 over time"]
    assert "<i>n3" in page.inner_text("#nodes")
    assert "Runs from before Tokens/s on <i>n3 stepped down" in page.inner_text(".card")


def test_users_text_stays_text_in_the_page(chromium):
    text = '"><img src=x onerror=alert(1)></title><script>alert(2)</script>{{7*7}}$\\frac$'
    make_run(Path("runs/0"), system=text, name=text, host=text)
    make_run(Path("runs/<b>"), status="oom")
    chart = StudyChart(text, text, text, {text: [(0, 1), (1, 2)]}, {"": []})
    Path("study").mkdir()
    Study(text, text, [text], [Table(text, [text, "n"], [[text, None]])], [chart]).write(Path("study"))
    perjoule("report", "runs", "study", "--title", text, "--price", 1, "--currency", text)
    page, complaints, requests = browser.visit(chromium, Path("report.html"), browser.NARROW)
    assert (complaints, requests, page.title(), page.locator("script").count()) == ([], [], text, 0)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.inner_text(".winner") == f"1 x {text}" and page.inner_text("#study-1 td") == text
    assert "runs/<b>" in page.inner_text("#problems") and "out of memory" in page.inner_text("#problems")
