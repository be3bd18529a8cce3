"""`perjoule measure` and `get_power`: files, flags, signals and endings."""

import os
import signal
import sys
import time

import pandas
import pytest
from pytest import approx
from support.bert import tiny_slices
from support.commands import BIN, COMBINER, perjoule, processes_naming, read_json, refusal, run, start, wait_for
from support.energy import script

MEASURE = (BIN / "perjoule", "measure", "--methods", "pynvml")


def test_the_files_have_jpwrs_names_and_layout(nvml, tmp_path):
    env = {**nvml(gpus=2, step=10), "A": "7", "B": "x", "SLURMD_NODENAME": "node01"}
    run(*MEASURE, "--interval", 50, "--df-out", "a/b", "--df-suffix", "job_%q{A}_%q{B}", "--", "sleep", 1, env=env)
    (power_file,), (energy_file,) = tmp_path.glob("a/b/power.*"), tmp_path.glob("a/b/energy.*")
    assert power_file.match("power.job_7_x.node01.*.csv")
    power, energy = (pandas.read_csv(path, index_col=0) for path in (power_file, energy_file))
    assert list(power.columns) == ["timestamps", "pynvml:0", "pynvml:1"]
    assert power.timestamps.iloc[-1] == approx(time.time(), abs=30)
    assert power.timestamps.diff().median() == approx(0.05, rel=0.2)
    assert energy["0"]["pynvml:1"] == approx(310 * (power.timestamps.iloc[-1] - power.timestamps[0]) / 3600, rel=0.1)


@pytest.mark.slow
def test_hdf5_holds_the_same_under_jpwrs_key(nvml, tmp_path):
    run(*MEASURE, "--df-filetype", "h5", "--", "sleep", 0.2, env=nvml())
    stored = pandas.read_hdf(next(tmp_path.glob("energy.*.h5")), "jpwr")
    assert stored.to_dict() == approx(pandas.read_csv(next(tmp_path.glob("energy.*.csv")), index_col=0)["0"].to_dict())
    assert list(pandas.read_hdf(next(tmp_path.glob("power.*.h5")), "jpwr")["pynvml:3"].unique()) == [300]


@pytest.mark.slow
@pytest.mark.parametrize(("chosen", "measured"), [((), ["0"]), (("--mpi-ranks", 1, 2), ["1", "2"])])
def test_under_mpi_only_the_chosen_ranks_measure_and_all_run(nvml, tmp_path, chosen, measured):
    for rank in range(3):
        env = {**nvml(), "OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": 3}
        run(*MEASURE, *chosen, "--use-mpi", "--", "touch", f"ran{rank}", env=env)
    assert len(list(tmp_path.glob("ran*"))) == 3
    assert sorted(path.name for path in tmp_path.glob("energy.*")) == [f"energy.{rank}.csv" for rank in measured]
    run(sys.executable, COMBINER, "--output", "out/combined.csv", f"energy.{measured[0]}.csv")
    assert read_json("out/result.json")["energy"]["missing_ranks"] == [int(rank) for rank in measured[1:]]
    assert "exists already" in refusal(
        *MEASURE, *chosen, "--use-mpi", "--", "true", env={**env, "OMPI_COMM_WORLD_RANK": measured[0]}
    )


@pytest.mark.parametrize(("shell", "code"), [("exit 7", 7), ("kill -KILL $$", 137), ("true", 0)])
def test_the_exit_code_is_passed_on(nvml, shell, code):
    run(*MEASURE, "--", "sh", "-c", shell, env=nvml(), code=code)


def test_arguments_and_streams_reach_the_command_untouched(nvml):
    done = run(
        *MEASURE, "--", "sh", "-c", 'cat; printf "[%s]" "$@"', "-", "a b", "--interval", "$HOME", env=nvml(), input="in"
    )
    assert done.stdout == "in[a b][--interval][$HOME]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--methods", "pynvlm", "--", "touch", "ran"), "Did you mean pynvml"),
        (("--methods", "pynvml", "estimate", "--", "touch", "ran"), "never mixed"),
        (("--methods", "estimate:-3", "--", "touch", "ran"), "power per core"),
        (("--interval", "0", "--", "touch", "ran"), "interval"),
        (("--df-out", "/proc/nowhere", "--", "touch", "ran"), "/proc/nowhere"),
        (("--df-suffix", "%q{UNSET}", "--", "touch", "ran"), "UNSET"),
        (("--mpi-ranks", "1", "--", "touch", "ran"), "--use-mpi"),
        (("--", "no-such-program"), "not found"),
        ((), "no command"),
    ],
)
def test_bad_input_is_refused_before_the_command_starts(tmp_path, arguments, words):
    assert words in refusal(BIN / "perjoule", "measure", *arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "whom", "code"),
    [
        (signal.SIGTERM, "wrapper", 143),
        (signal.SIGINT, "group", 130),
        (signal.SIGKILL, "wrapper", -9),
        (signal.SIGKILL, "all", -9),
    ],
)
def test_after_a_signal_the_samples_combine_and_no_process_is_left(nvml, tmp_path, number, whom, code):
    command = (sys.executable, "-c", "import time; time.sleep(100)", tmp_path)
    quiet = {"stdout": None, "stderr": None, "start_new_session": True}
    process = start(*MEASURE, "--df-out", tmp_path, "--", *command, env=nvml(gpus=1), **quiet)
    power = wait_for(lambda: next(tmp_path.glob("power.*"), None), "the power file")
    wait_for(lambda: power.read_text().count("\n") > 15, "samples")
    killed = time.time()
    if whom == "group":
        os.killpg(process.pid, number)
    else:
        for pid in [process.pid] if whom == "wrapper" else processes_naming(tmp_path):
            os.kill(pid, number)
    assert process.wait(30) == code
    wait_for(lambda: not processes_naming(tmp_path), "every process to end", 10)

    times = pandas.read_csv(power).timestamps
    assert times.iloc[-1] > killed - 1
    run(sys.executable, COMBINER, "--output", "out/combined.csv", *tmp_path.glob("energy.*"))
    energy = read_json("out/result.json")["energy"]
    assert energy["total_wh"] * 3600 == approx(300 * (times.iloc[-1] - times[0]), rel=0.1)
    assert ("recovered" in " ".join(energy["notes"])) == (number == signal.SIGKILL)


def test_the_sampler_ends_although_a_forked_child_outlives_its_parent(nvml, tmp_path):
    code = """
        scope = get_power(["pynvml"], 100).__enter__()
        child = os.fork()
        if child == 0:
            os.close(1), os.close(2)
            time.sleep(60)
        answer(child)
        os.sys.stdout.flush()
        os._exit(0)
    """
    child = script(code, {**nvml(), "TMPDIR": tmp_path})
    try:
        wait_for(lambda: not processes_naming(tmp_path), "the sampler to end", 10)
    finally:
        os.kill(child, signal.SIGKILL)


@pytest.mark.slow
def test_named_windows_nest_repeat_and_can_be_read_early(nvml):
    code = """
        spent = 0
        with get_power(["pynvml"], 100) as scope:
            with scope.window("epoch"):
                for _ in range(3):
                    with scope.window("step"):
                        spent -= time.monotonic()
                        time.sleep(0.3)
                        spent += time.monotonic()
                    time.sleep(0.1)
            early = scope.energy("step")[0].to_dict()
        series, further = scope.energy()
        answer([spent, early, scope.energy("step")[0].to_dict(), scope.total("epoch").joules, series.sum() * 3600,
                list(scope.df.columns), list(further)])
    """
    spent, early, late, epoch, whole, columns, further = script(code, nvml(gpus=2))
    assert early == late == approx({"pynvml:0": 300 * spent / 3600, "pynvml:1": 300 * spent / 3600}, rel=0.05)
    assert 600 * spent < epoch <= whole
    assert (columns, further) == (["timestamps", "pynvml:0", "pynvml:1"], ["energy_from_counter"])


def test_the_api_warns_of_a_missing_sensor_and_lets_exceptions_through(nvml):
    code = """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            try:
                with get_power(["pynvml"], 100) as scope:
                    raise KeyError("mine")
            except KeyError:
                answer([str(caught[0].message), scope.total().joules])
    """
    warning, joules = script(code, nvml(init=9))
    assert "not measured: pynvml" in warning and joules is None


@pytest.mark.slow
def test_doctor_says_what_it_found_and_what_to_do(nvml, tmp_path):
    tiny_slices(tmp_path / "data/capriccio", 2, 20)
    report = perjoule("doctor", env={**nvml(gpus=1), "PERJOULE_CACHE": tmp_path}).stdout
    assert "ok  Capriccio" in report and "perjoule data oscar" in report
    for words in ("ok  JUBE", "Slurm", "Apptainer", "TFLOP/s", "ok  Sensor pynvml", "torch cannot use the NVIDIA A100"):
        assert words in report
