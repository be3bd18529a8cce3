"""benchmarks/gpt2/train_gpt2.py on one CPU."""

import re
import signal
import sys
import time

import pytest
from pytest import approx
from support.commands import TRAINER, losses, processes_naming, read_json, refusal, run, start, train, wait_for
from support.trainer import refused_in_process

from perjoule.core.accelerators import peak_tflops, system_of
from perjoule.data.corpus import default_corpus
from perjoule.data.tokens import write_tokens
from perjoule.train.devices import cpu_has_bf16

TINY = (sys.executable, TRAINER, "--model", "tiny", "--max-len", 16)


@pytest.mark.slow
def test_throughput_and_energy_come_from_the_steady_window(nvml, tmp_path):
    flags = ("--steps", 6, "--batch-size", 2, "--gradient-accumulation", 3, "--device-iterations", 2)
    env = {**nvml(gpus=1), "ENERGY_PATH": "csv_runs/X_power.csv"}
    log = run(*TINY, *flags, "--energy-methods", "pynvml", "--out", "run", env=env).stdout
    result = read_json("run/result.json")
    figures, steps = result["metrics"], re.findall(r"\((\w+)\) loss: (\S+) step_time: (\S+) throughput: (\S+)", log)

    assert [phase for phase, *_ in steps] == ["warmup"] * 2 + ["steady"] * 6
    assert all(float(seconds) * float(rate) == approx(12 * 16, rel=1e-3) for *_, seconds, rate in steps)
    assert figures["window_s"] == approx(sum(float(seconds) for *_, seconds, _ in steps[2:]), rel=0.02)
    assert figures["window_tokens"] == 6 * 12 * 16
    assert figures["energy_wh"] == approx(300 * figures["window_s"] / 3600)
    assert figures["tokens_per_wh"] == approx(figures["tokens_per_second"] * 3600 / 300)
    assert figures["mfu_percent"] is None
    phases = result["energy"]["by_phase"]
    assert phases["setup"]["energy_wh"] == approx(300 * result["phases_s"]["setup"] / 3600)
    assert (tmp_path / "run/csv_runs/X_power.0.csv").read_text().startswith(",timestamps,pynvml:0,nodename,rank\n")
    assert result["provenance"]["data_digest"] and result["provenance"]["versions"]["torch"]
    assert (result["spec"]["implementation"], result["energy"]["sensors"][0]["enforced_limit_w"]) == ("tuned", 400)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "check"),
    [
        (("--duration", 2), lambda figures: 2 <= figures["window_s"] < 30),
        (("--duration", 0.001, "--epochs", 50), lambda figures: figures["window_steps"] == 3),
        (("--epochs", 2, "--batch-size", 4), lambda figures: figures["window_steps"] == 5),  # 10 sequences each
        (("--epochs", 2, "--steps", 1), lambda figures: figures["window_steps"] == 1),
    ],
)
def test_run_length(tmp_path, flags, check):
    write_tokens("short", [range(161)])
    assert check(train(tmp_path / "run", "--max-len", 16, "--input-files", "short", *flags)["metrics"])


@pytest.mark.slow
def test_the_loss_falls_on_openwebtext(test_data, tmp_path):
    data = ("--dataset", "mmap", "--input-files", test_data / "megatron/meg-gpt2-openwebtext_text_document")
    # At a higher rate the loss has spikes, in plain fp32 too, and rounding decides where.
    train(tmp_path / "run", *data, "--max-len", 64, "--batch-size", 2, "--steps", 40, "--learning-rate", 0.002)
    curve = losses(tmp_path / "run")
    assert curve[0] == approx(10.8, abs=0.1) and max(curve[-5:]) < 9


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 1e-2)])
def test_the_tuned_losses_follow_the_fp32_reference_on_real_text(tmp_path, precision, tolerance):
    """200 steps in the precision that this CPU trains in. Emulated bf16 would take a quarter of an hour for those."""
    length, steps = (160, 200) if (precision == "bf16") == cpu_has_bf16() else (16, 30)
    flags = ("--input-files", default_corpus()[0], "--max-len", length, "--steps", steps, "--warmup-steps", 0)
    for name, kind in (("tuned", precision), ("reference", "fp32")):
        train(tmp_path / name, *flags, "--learning-rate", 0.0006, "--implementation", name, "--precision", kind)
    tuned, reference = losses(tmp_path / "tuned"), losses(tmp_path / "reference")
    assert tuned == approx(reference, rel=tolerance)
    assert (tuned[:10] == approx(reference[:10], rel=3e-6)) == (precision == "fp32")  # so 16 bits were really used
    assert tuned[-1] < 8 or (steps < 200 and tuned[-1] < tuned[0] - 0.2)


@pytest.mark.slow
def test_the_default_precision_that_is_recorded_is_the_one_that_ran(tmp_path):
    flags = ("--max-len", 8, "--steps", 1)
    recorded = train(tmp_path / "default", *flags)["spec"]["precision"]
    for precision in ("fp32", "bf16"):
        train(tmp_path / precision, *flags, "--precision", precision)
        assert (losses(tmp_path / precision) == losses(tmp_path / "default")) == (precision == recorded)


@pytest.mark.slow
def test_a_cpu_without_bf16_instructions_computes_in_fp32(tmp_path):
    result = train(tmp_path / "run", "--max-len", 8, "--steps", 1, env={"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert result["spec"]["precision"] == "fp32"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "limit", "status", "words"),
    [
        (("--learning-rate", 1e30, "--steps", 20), "unlimited", "diverged", "loss was nan"),
        (("--batch-size", 8192, "--max-len", 1024), 3_000_000, "oom", "out of memory"),
        (("--device", "cuda"), "unlimited", "failed", "asked for an NVIDIA GPU"),
        (("--system", "GC200", "--gradient-accumulation", 9), "unlimited", "failed", "graphcore/pytorch:3.3.0"),
        (("--deadline", 1), "unlimited", "timeout", "time limit"),
    ],
)
def test_a_run_that_ends_badly_has_a_status_and_no_figures(flags, limit, status, words):
    done = run("sh", "-c", f'ulimit -d {limit}; exec "$@"', "-", *TINY, *flags, "--out", "run", code=1)
    result = read_json("run/result.json")
    assert (result["status"], result["metrics"]) == (status, {})
    assert words in result["reason"] and "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_deadline_shortens_the_window_and_keeps_the_result(tmp_path):
    deadline = time.time() + 25
    result = train(tmp_path / "run", "--max-len", 256, "--duration", 1000, "--deadline", deadline)
    assert result["status"] == "ok" and "time limit shortened" in result["notes"][0]
    assert read_json("run/rank.0.json")["ended_at"] < deadline


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_cancels_and_keeps_the_samples(tmp_path, number):
    process = start(*TINY, "--out", tmp_path / "run")
    while "steady" not in process.stdout.readline():
        assert process.poll() is None
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode == 1
    result = read_json("run/result.json")
    assert (result["status"], result["metrics"]) == ("cancelled", {})
    assert result["energy"]["by_phase"]["setup"]["energy_wh"] > 0
    wait_for(lambda: not processes_naming(tmp_path), "the sampler to end", 10)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [{"init": 9}, {"block_at": 0}])
def test_a_broken_sensor_costs_the_energy_figure_and_nothing_else(nvml, tmp_path, shape):
    result = train(tmp_path / "run", "--max-len", 8, "--steps", 2, "--energy-methods", "pynvml", env=nvml(**shape))
    assert result["status"] == "ok" and result["metrics"]["tokens_per_second"] > 0
    assert "energy_wh" not in result["metrics"] and "pynvml" in result["energy"]["reasons"][1]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--batch-size", 0), "at least 1"),
        (("--learning-rate", "nan"), "finite"),
        (("--dataset", "mmap"), "--input-files"),
        (("--batch-size", 3, "--global-batch-size", 8), "Use 9"),
        (("--remap-logit", "yes"), "neither True nor False"),
        (("--tensor-parallel", 2), "the job has 1"),
        (("--system", "A100", "--device", "cpu"), "means --device cuda"),
        (("--bach-size", 1), "unrecognized"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flags, words):
    assert words in refused_in_process("gpt2", *TINY[2:], *flags)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_an_earlier_run_is_not_overwritten(tmp_path):
    first = train(tmp_path / "run", "--max-len", 8, "--steps", 1)
    assert "earlier run" in refusal(*TINY, "--out", "run")
    assert read_json("run/result.json") == first


@pytest.mark.parametrize(
    ("name", "system", "peak"),
    [
        ("NVIDIA A100-SXM4-40GB", "A100", 312),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "A100", None),
        ("NVIDIA H100 PCIe", "H100", 756),
        ("NVIDIA H100 80GB HBM3", "H100", 989),
        ("NVIDIA H100 NVL", "H100", 835),
        ("NVIDIA GH200 480GB", "GH200", 989),
        ("NVIDIA GB200", "GB200", 2500),
        ("NVIDIA RTX A1000", None, None),
        ("AMD EPYC", None, None),
    ],
)
def test_an_unknown_device_has_no_peak(name, system, peak):
    assert (system_of(name), peak_tflops(name)) == (system, peak)
