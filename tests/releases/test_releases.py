"""What users stored with a release still opens, verifies, resumes and runs, and what they typed still works.

A failure here is a broken promise: mend the code, and leave the samples as they are. See README.md.
"""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from pytest import approx
from releases import interface
from releases.sample import RELEASES, restore_code, unpack
from support import in_process
from support.commands import BIN, COMBINER, QUICK, ROOT, parameters, perjoule, read_json, rows, run

# Sentences and titles may be reworded, and remarks may be added. Figures, codes and keys may not change.
PROSE = {"setting", "against", "caveats", "remarks", "reason", "reasons", "notes", "findings", "sensors_not_read"}
PROSE |= {"finding", "warnings", "changed_over_time"}
VERDICTS = ("offers", "acceptance", "nightly", "regression", "check", "drafted-check", "history", "plan")
VERDICTS = [f"{name}.json" for name in VERDICTS]
JUBE_RUNS = {"gpt2": "llm_benchmark_nvidia.yaml", "capriccio": "capriccio_benchmark.yaml", "tune": "tune.yaml"}


# No page for users shows these: two tables that contributors edited, and a class that only perjoule itself creates.
FOR_CONTRIBUTORS = ("perjoule.core.spec:SPECS", "perjoule.train.workload:WORKLOADS", "perjoule.energy.channel:Target")


def listed(section):
    """A test for each entry in that section of each release's manifest."""
    entries = [(release, key) for release in RELEASES for key in read_json(release / "manifest.json")[section]]
    entries = [(release, key) for release, key in entries if key not in FOR_CONTRIBUTORS]
    names = [f"{release.name} {key.partition(' -p ')[0]}" for release, key in entries]
    return pytest.mark.parametrize(("release", "key"), entries, ids=names)


every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@pytest.fixture
def manifest(release, tmp_path, monkeypatch):
    """The test then runs in a fresh copy of the sample."""
    found = unpack(release, tmp_path / "the sample")
    monkeypatch.chdir(tmp_path / "the sample")
    monkeypatch.syspath_prepend(tmp_path / "the sample")  # --recompute imports a user's workload
    return found


@pytest.fixture
def with_code(release, manifest):
    restore_code(release, manifest, Path.cwd())


def words(line):
    """Without the program."""
    return shlex.split(line)[1:]


def assert_kept(old, new, where=""):
    """All that `old` holds is in `new`, which may have further keys."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), f"{where} lost {old.keys() - new.keys()}"
        for key in old.keys() - PROSE:
            assert_kept(old[key], new[key], f"{where}/{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), f"{where}: {new} was {old}"
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{where}/{index}")
    else:
        assert new == (approx(old, rel=1e-6) if isinstance(old, float) else old), where


def figures(text):
    def number(cell):
        return float(cell) if re.fullmatch(r"-?[\d.]+(e[+-]?\d+)?", cell) else cell

    return [{column: number(cell) for column, cell in row.items()} for row in rows(text)]


def assert_columns_kept(old, new):
    before, now = (text.strip().splitlines()[0].split(",") for text in (old, new))
    assert now[: len(before)] == before


def assert_table_kept(old, new):
    assert_columns_kept(old, new)
    assert_kept(figures(old), figures(new))


def assert_filled_as(old, new):
    """JUBE leaves a cell blank, and says nothing, if the line that its pattern reads has gone."""
    before, now = rows(old)[0], rows(new)[0]
    assert list(now) == list(before) and now.get("Status") == before.get("Status")
    assert [column for column in before if before[column] and not now[column]] == []


def reaches_zero(low, mean):
    return isinstance(low, float) and low < 0.05 * mean


def correct_estimates(summary, table, comparison):
    """These runs' energy is estimated. The releases gave it intervals, prices, CO2 and verdicts, and it gets none.

    Nor does a rate keep an interval that reaches zero.
    """
    priced, from_energy = re.compile("(cost|co2_kg)_per_"), re.compile(r"_wh(_|$)|kwh_|power_.*_w(_|$)|energy")
    for setting in summary["settings"]:
        for key in list(setting["metrics"]):
            if priced.match(key):
                del setting["metrics"][key]
            elif from_energy.search(key) or reaches_zero(
                setting["metrics"][key]["low"], setting["metrics"][key]["mean"]
            ):
                setting["metrics"][key].update(low=None, high=None)
    for row in table:
        for key in row:
            if priced.match(key) or (from_energy.search(key) and key.endswith(("_low", "_high"))):
                row[key] = ""
            elif key.endswith("_low") and reaches_zero(row[key], row[key.removesuffix("_low")]):
                row[key] = row[key.removesuffix("_low") + "_high"] = ""
    for pair in comparison["pairs"]:
        for key, metric in pair["metrics"].items():
            if from_energy.search(key):
                metric.update(verdict="unreliable", low=None, high=None)


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()}


def test_the_releases_are_there():
    assert {"d63a9ff", "32c06b5"} <= {release.name for release in RELEASES}


@pytest.mark.slow
@every_release
@pytest.mark.parametrize("recompute", [False, True], ids=["opened", "verified"])
def test_report_and_compare_give_the_releases_figures(manifest, recompute):
    stored, option = contents("runs", "by-hand", "two-ranks", "studies"), ["--recompute"] * recompute
    shown = {
        name: in_process.perjoule(*words(manifest["read_by"][name]), *option).stdout
        for name in ("summary.json", "summary.csv", "comparison.json")
    }
    summary = {**read_json("expected/summary.json"), "recomputed": recompute}
    comparison = {**read_json("expected/comparison.json"), "recomputed": recompute}
    old_table, new_table = Path("expected/summary.csv").read_text(), Path("summary.csv").read_text()
    table = figures(old_table)
    correct_estimates(summary, table, comparison)
    assert_kept(summary, read_json("summary.json"))
    assert_columns_kept(old_table, new_table)
    assert_kept(table, figures(new_table))
    assert_kept(comparison, json.loads(shown["comparison.json"]))
    assert contents("runs", "by-hand", "two-ranks", "studies") == stored


@pytest.mark.parametrize(
    "release", [release for release in RELEASES if release.name != "d63a9ff"], ids=lambda r: r.name
)
@pytest.mark.parametrize("name", VERDICTS)
def test_the_verdicts_on_made_up_machines_are_the_releases(manifest, name):
    line, expected = manifest["read_by"][name], read_json(f"expected/{name}")
    if name == "history.json":  # the release passed a machine that had stopped running
        line += " --as-of 2026-03-08"
    shown = in_process.perjoule(*words(line), code=None).stdout
    found = read_json(name) if name in line else json.loads(shown)
    if name == "nightly.json":  # the release took its means across the step
        (before,), (now,) = expected["settings"], found["settings"]
        assert now["earlier_runs"] + now["runs"] == before["runs"] and now["n"] == 9
        assert now["metrics"]["tokens_per_second"]["mean"] == approx(90_000, rel=0.005)
        for key in ("runs", "n", "energy_n", "metrics"):
            del before[key]
    assert_kept(expected, found)


@pytest.mark.slow
@every_release
def test_the_page_shows_the_runs_and_every_study(manifest):
    in_process.perjoule("report", "runs", "by-hand", "two-ranks", "studies", "--out", "page.html")
    page, expected = Path("page.html").read_text(), read_json("expected/summary.json")
    assert all(setting["model"] in page for setting in expected["settings"])
    assert all(study["title"] in page and study["folder"] in page for study in expected["studies"])


@pytest.mark.slow
@every_release
@pytest.mark.parametrize("folder", ["runs/gpt2/000000/000000_benchmark/work", "by-hand/capriccio", "two-ranks"])
def test_a_run_is_combined_again_to_the_same_result(manifest, folder):
    result, table = Path(folder, "result.json"), Path(folder, "combined_energy.csv")
    before = read_json(result), table.read_text()
    result.unlink()
    table.unlink()
    run(sys.executable, "suite/aux/combine_energy.py", "--run", folder, "--output", table)
    assert_kept(before[0], read_json(result))
    assert_table_kept(before[1], table.read_text())


@every_release
def test_the_files_of_measure_combine_and_replay(manifest):
    (energy,), (power,) = (Path("measured").glob(f"{kind}.*.csv") for kind in ("energy", "power"))
    run(sys.executable, COMBINER, "--output", "combined_energy.csv", energy)
    expected = read_json("expected/combined/result.json")
    assert_kept(expected, read_json("result.json"))
    assert_table_kept(*(Path(folder, "combined_energy.csv").read_text() for folder in ("expected/combined", ".")))

    done = perjoule("measure", "--methods", f"replay:{power}")
    (replayed,) = re.findall(r"^energy: (\S+) Wh", done.stdout + done.stderr, re.MULTILINE)
    # A replay knows only the samples, which reach a little beyond the measured window.
    assert float(replayed) == approx(expected["energy"]["total_wh"], rel=0.02)


@pytest.mark.slow
@every_release
def test_traces_are_exported_and_simulated_as_they_were(manifest):
    shown = run(
        sys.executable,
        "suite/benchmarks/trace_driven/run_single.py",
        *words(manifest["read_by"]["simulation.json"])[1:],
    )
    assert_kept(read_json("expected/simulation.json"), json.loads(shown.stdout))
    Path("traces").rename("stored")
    in_process.perjoule(*words(manifest["made_by"]["traces"]))
    for name in ("summary_train.csv", "summary_power_cpu.csv"):
        assert_table_kept(Path("stored", name).read_text(), Path("traces", name).read_text())


@pytest.mark.slow
@every_release
@pytest.mark.parametrize("name", JUBE_RUNS)
def test_a_finished_run_resumes_to_its_table(with_code, name):
    table = Path("runs", name, "000000/result.csv")
    before, logs = table.read_text(), {path: path.stat().st_mtime_ns for path in Path("runs").rglob("job.out")}
    table.unlink()
    shown = perjoule("run", "--resume", f"runs/{name}").stdout
    assert_table_kept(before, table.read_text())
    rate = figures(before)[0]["Accuracy" if name == "capriccio" else "Tokens/second"]
    assert f"{rate:.3g}" in shown and all(path.stat().st_mtime_ns == time for path, time in logs.items())


@pytest.mark.slow
@every_release
def test_a_tuning_goes_on_with_its_own_code_and_repeats_no_trial(manifest, with_code):
    journal = Path("studies/tuning/journal.jsonl")
    before, trials = lines(journal), contents("studies/tuning/trials")
    rounds = [entry["trial"][3] for entry in before[1:] if entry["trial"][3]]
    assert set(rounds) == {"finalist, round 1", "finalist, round 2"}
    # The command as it was finds all of its trials in the journal, and so comes to the same figures.
    (stored, *_) = read_json("studies/tuning/study.json")["tables"]
    perjoule(*words(manifest["made_by"]["tuning"]))
    assert lines(journal) == before
    (shown, *_) = read_json("studies/tuning/study.json")["tables"]
    rates = [[row[table["columns"].index("Tokens/s")] for row in table["rows"]] for table in (stored, shown)]
    assert rates[1] == approx(rates[0])

    perjoule(*words(manifest["made_by"]["tuning"]), "--rounds", 3)
    after = lines(journal)
    assert after[: len(before)] == before and trials.items() <= contents("studies/tuning/trials").items()
    assert [entry["trial"][3] for entry in after[len(before) :]] == ["finalist, round 3"] * (len(rounds) // 2)
    new = sorted(Path("studies/tuning/trials").glob("*/result.json"))[len(before) - 1 :]
    assert [read_json(path)["status"] for path in new] == ["ok"] * (len(rounds) // 2)


@every_release
def test_a_sweep_knows_its_trials_and_writes_the_same_tables(manifest, tmp_path):
    (tmp_path / "ray.py").write_text("raise ImportError('a stored trial was not recognised')")  # so no Ray starts
    tables = {path: path.read_text() for path in Path("studies/sweep").glob("*.csv")}
    trials, journal = contents("studies/sweep/trials"), lines("studies/sweep/journal.jsonl")
    for path in tables:
        path.unlink()
    perjoule(*words(manifest["made_by"]["sweep"]), env={"PYTHONPATH": tmp_path})
    assert contents("studies/sweep/trials") == trials and lines("studies/sweep/journal.jsonl") == journal
    assert len(tables) == 2
    for path, before in tables.items():
        assert_table_kept(before, path.read_text())


@pytest.mark.slow
@every_release
@pytest.mark.parametrize("policy", ["zeus", "surrogate"])
def test_a_series_goes_on_after_its_last_try(manifest, policy):
    journal = f"studies/{policy}/journal.jsonl"
    before = lines(journal)
    _, *flags = words(manifest["made_by"][f"{policy} series"].replace("--num_recurrence 5", "--num_recurrence 7"))
    run(sys.executable, "suite/benchmarks/capriccio/run_zeus.py", *flags)
    after, seeds = lines(journal), [int(seed) for seed in Path("seeds.txt").read_text().split()]
    assert after[: len(before)] == before and after[-1]["order"]["recurrence"] == 7
    # Each try's seed is one above the last one's.
    first = before[0]["settings"]["seed"]
    assert seeds == list(range(first + len(before) - 1, first + len(after) - 1))


@every_release
def test_a_capriccio_series_is_taken_from_its_journal(manifest):
    before, study = lines("studies/series/journal.jsonl"), Path("studies/series/study.json")
    stored = read_json(study)
    study.unlink()
    in_process.perjoule(*words(manifest["made_by"]["capriccio series"]))
    assert lines("studies/series/journal.jsonl") == before
    for old, new in zip(stored["tables"][0]["rows"], read_json(study)["tables"][0]["rows"], strict=True):
        assert_kept(old, new[: len(old)])


@pytest.mark.slow
@every_release
def test_the_copied_scripts_run_through_plain_jube(manifest):
    script, out = f"suite/jube/{JUBE_RUNS['gpt2']}", "suite/jube/llm_benchmark_nvidia_run"
    run(BIN / "jube", "run", script, "--tag", "tiny", "synthetic", env=parameters(**QUICK))
    run(BIN / "jube", "continue", out)
    table = run(BIN / "jube", "result", "-a", out).stdout
    assert_filled_as(Path("runs/gpt2/000000/result.csv").read_text(), table)


@pytest.mark.slow
@every_release
@pytest.mark.parametrize(("name", "made"), [("capriccio", "capriccio"), ("tune", "tune job")])
def test_the_copied_scripts_run_through_perjoule_run(manifest, name, made):
    shutil.copy("site.yaml", "suite")
    done = perjoule(*words(manifest["made_by"][made]), cwd="suite")
    assert "using the suite in" in done.stderr
    assert_filled_as(*(Path(folder, "runs", name, "000000/result.csv").read_text() for folder in (".", "suite")))


@pytest.mark.slow
@every_release
def test_the_copied_trainer_runs_by_hand_and_does_the_same_work(manifest):
    Path("by-hand").rename("stored")
    run(sys.executable, *words(manifest["made_by"]["gpt2 by hand"]))
    before, now = (read_json(f"{folder}/gpt2-1/result.json") for folder in ("stored", "by-hand"))
    assert_kept({key: before[key] for key in ("status", "spec", "settings")}, now)
    assert now["metrics"]["loss"] == approx(before["metrics"]["loss"], rel=1e-3)
    # Runs from before and after an update are of like work.
    assert len(json.loads(in_process.perjoule("compare", "stored/gpt2-1", "by-hand", "--json").stdout)["pairs"]) == 1


@pytest.mark.slow
@every_release
@pytest.mark.parametrize("name", JUBE_RUNS)
def test_todays_tables_begin_with_the_releases_columns(with_code, name):
    """JUBE takes the table from today's script. The stored titles are spoilt first, so that they cannot stand in."""
    configuration = Path("runs", name, "000000/configuration.xml")
    configuration.write_text(configuration.read_text().replace(' title="', ' title="stale '))
    shutil.copytree(ROOT / "jube", "today/jube", ignore=shutil.ignore_patterns("*_run"))  # JUBE writes beside a script
    for folder in ("benchmarks", "platform"):
        Path("today", folder).symlink_to(ROOT / folder)
    table = run(BIN / "jube", "result", f"runs/{name}", "--analyse", "--update", f"today/jube/{JUBE_RUNS[name]}").stdout
    assert_table_kept(Path("runs", name, "000000/result.csv").read_text(), table)


@pytest.mark.slow
@listed("dry_runs")
def test_tags_sites_and_parameters_are_still_taken(release, key):
    assert "#!/bin/bash" in perjoule("run", *shlex.split(key), "--dry-run").stdout


@listed("flags")
def test_a_command_has_its_flags_and_their_choices(release, key):
    program, *arguments = key.split()
    now = interface.flags(BIN / program if arguments else ROOT / program, *arguments)
    for flag, choices in read_json(release / "manifest.json")["flags"][key].items():
        assert flag in now and (set(choices) <= set(now[flag]) or not now[flag]), flag


@listed("names")
def test_a_name_is_where_it_was_and_takes_the_same_calls(release, key):
    before, now = read_json(release / "manifest.json")["names"][key], interface.describe(key)
    assert set(before.get("keys", ())) <= set(now.get("keys", ()))
    old, new = before.get("parameters", []), now.get("parameters", [])
    by_position = [name for name, kind, _ in old if kind.startswith("POSITIONAL")]
    assert [name for name, _, _ in new[: len(by_position)]] == by_position
    for name, kind, default in old:
        if default and default.startswith("<function"):  # its address is all that the manifest knows of it
            default = None
        assert any(entry[:2] == [name, kind] and default in (None, entry[2]) for entry in new), name
    added = [entry for entry in new if entry[0] not in [name for name, _, _ in old]]
    assert [name for name, kind, default in added if default is None and not kind.startswith("VAR")] == []
