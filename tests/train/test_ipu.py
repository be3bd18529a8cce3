"""The PopTorch back end, against its stand-in."""

import json
import shutil

import pytest
from conftest import tool
from pytest import approx
from support import tools
from support.commands import COMBINER, ROOT, losses, read_json, run, train, train_ranks

from perjoule.core.accelerators import peak_tflops, system_of
from perjoule.data.corpus import default_corpus
from perjoule.train.backends.ipu_chip import chip_name

WORK = ("--max-len", 8, "--device-iterations", 2, "--steps", 3, "--warmup-steps", 0, "--precision", "fp32")
WORK += ("--learning-rate", 0.003, "--lr-warmup", 0.5, "--clip-grad", 0.5, "--global-batch-size", 72)
SHORT = ("--device", "ipu", "--max-len", 8, "--gradient-accumulation", 9, "--steps", 1, "--warmup-steps", 0)


def report(ipus):
    return read_json(ipus["FAKE_IPUS"] / "report.0.json")


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    out, flags = tmp_path_factory.mktemp("cpu") / "run", (*WORK, "--input-files", default_corpus()[0])
    train(out, *flags, "--device", "cpu", "--batch-size", 4)
    return flags, losses(out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "devices"),
    [
        ("", 4),
        ("--batch-size 2 --replication-factor 2", 8),
        (
            "--batch-size 4 --ipus-per-replica 1 --enable-sequence-serialized False --embedding-serialization-factor 1",
            1,
        ),
    ],
)
def test_the_loss_follows_the_cpus(on_cpu, ipus, tmp_path, flags, devices):
    result = train(tmp_path / "run", *on_cpu[0], "--device", "ipu", *flags.split(), env={**ipus, "FAKE_IPU_COUNT": 16})
    assert losses(tmp_path / "run") == approx(on_cpu[1], abs=1e-4)
    assert report(ipus)["learning_rates"] == approx([0.0015] * 2 + [0.003] * 2 + [0.0003] * 2)
    assert (result["settings"]["devices"], result["labels"]["system"]) == (devices, "GC200")
    assert result["metrics"]["power_per_device_w"] == approx(100 + (devices - 1) / 2, rel=0.01)


@pytest.mark.slow
def test_the_chunked_loss_covers_every_row_of_a_micro_batch(ipus, tmp_path):
    """2 x 72 rows are a whole chunk and a part of one."""
    flags = ("--max-len", 72, "--batch-size", 2, "--gradient-accumulation", 9, "--steps", 3, "--warmup-steps", 0)
    for device in ("cpu", "ipu"):
        train(tmp_path / device, *flags, "--learning-rate", 0.003, "--precision", "fp32", "--device", device, env=ipus)
    assert losses(tmp_path / "ipu") == approx(losses(tmp_path / "cpu"), abs=1e-4)


@pytest.mark.slow
def test_instances_under_poprun_train_one_model(on_cpu, ipus, tmp_path):
    poprun = ("poprun", "--num-instances", 2, "--num-replicas", 2, "--ipus-per-replica", 4)
    env = {**ipus, "FAKE_IPU_COUNT": 8, "GLOO_SOCKET_IFNAME": "lo"}
    trainer = (shutil.which("python"), ROOT / "benchmarks/gpt2/train_gpt2.py", "--model", "tiny", "--device", "ipu")
    run(*poprun, *trainer, *on_cpu[0], "--batch-size", 2, "--out", "run", env=env)
    assert losses(tmp_path / "run") == approx(on_cpu[1], abs=1e-4)
    assert read_json("run/result.json")["metrics"]["power_per_device_w"] == approx(103.5, rel=0.01)


@pytest.mark.slow
def test_the_defaults_reach_poptorch(ipus, tmp_path):
    train(tmp_path / "run", *SHORT, "--max-len", 200, env=ipus)
    seen = report(ipus)
    assert (seen["path"], seen["stages"], seen["checkpoints"], seen["losses"]) == ([0, 1, 2, 3, 0], 5, 12, 2)
    assert seen["placement"]["tokens.weight"] == 0 and seen["placement"]["final_norm.weight"] == 3
    assert [seen["placement"][f"blocks.{layer}.qkv.weight"] for layer in range(12)] == [1] * 4 + [2] * 4 + [3] * 4
    assert (seen["dtype"], seen["loss_scaling"], seen["max_grad_norm"]) == ("torch.float16", 50000, 1)
    assert seen["serialized"] == [["OutputChannels", 4]]
    assert seen["options"]["Options"]["memory_proportion"] == {f"IPU{n}": 0.15 for n in range(4)}
    assert seen["options"]["Precision"]["partials"] == "torch.float16"


@pytest.mark.slow
@pytest.mark.parametrize(("sharded", "dropout"), [(True, 0.25), (False, 0)])
def test_every_flag_takes_effect(ipus, tmp_path, sharded, dropout):
    flags = "--ipus-per-replica 2 --layers-per-ipu 5 7 --matmul-proportion 0.2 1 --replication-factor 2"
    flags += " --embedding-serialization-factor 8 --recompute-checkpoint-every-layer False --loss-scaling 64"
    flags += f" --enable-half-partials False --replicated-tensor-sharding {sharded} --dropout {dropout}"
    train(tmp_path / "run", *SHORT, *flags.split(), env=ipus)
    seen = report(ipus)
    assert (seen["path"], seen["checkpoints"], seen["loss_scaling"]) == ([0, 1, 0], 0, 64)
    assert [seen["placement"][f"blocks.{layer}.qkv.weight"] for layer in (4, 5)] == [0, 1]
    assert seen["serialized"] == [["OutputChannels", 8]] and "partials" not in seen["options"]["Precision"]
    assert seen["options"]["Options"]["memory_proportion"] == {"IPU0": 0.2, "IPU1": 1}
    assert seen["options"]["TensorLocations"]["optimizer"]["sharded"] == sharded
    # After the embedding, and in each layer on the attention's weights and on both branches.
    assert seen["dropouts"] == ([approx(dropout)] * (1 + 3 * 12) if dropout else [])


@pytest.mark.slow
def test_compilation_is_cached_and_outside_the_window(ipus, tmp_path):
    env, cache = {**ipus, "FAKE_IPU_COMPILE_S": 2}, ("--executable-cache-dir", "cache")
    compiled = train(tmp_path / "a", *SHORT, *cache, "--compile-only", env={**env, "FAKE_IPU_COUNT": 0})
    assert (compiled["status"], compiled["metrics"], report(ipus)["cache_hit"]) == ("compiled", {}, False)
    assert compiled["phases_s"]["compile"] > 2 and "steady" not in compiled["phases_s"]
    assert train(tmp_path / "b", *SHORT, *cache, env=env)["status"] == "ok"
    assert report(ipus)["cache_hit"]


@pytest.mark.slow
def test_too_few_ipus_fail_the_run(ipus, tmp_path):
    result = train(tmp_path / "run", *SHORT, "--replication-factor", 2, env=ipus, code=1)
    assert result["status"] == "failed" and "asked for 8 IPUs" in result["reason"]


@pytest.mark.slow
def test_ipus_that_report_no_power_leave_the_energy_blank(ipus, tmp_path):
    result = train(tmp_path / "run", *SHORT, env={**ipus, "GCDA_MONITOR": 0})
    assert result["status"] == "ok" and "energy_wh" not in result["metrics"]


def board(kind, variant, clock):
    attributes = {"board type": kind, "board variant": variant, "clock": clock}
    return json.dumps({key: value for key, value in attributes.items() if value})


@pytest.mark.parametrize(
    ("attributes", "system", "peak"),
    [
        (("M2000", "M2000", "1330MHz"), "GC200", 250),
        (("M2000", None, "1330MHz"), "GC200", 250),
        (("M2000", "Bow-2000", "N/A"), None, 350),
        (("M2000", None, "1850MHz"), None, 350),
        (("M2000", None, "N/A"), None, None),
        (("M2000", "something new", "1330MHz"), None, None),
        (("C600", "C600", "20MHz"), None, None),
    ],
)
def test_only_a_known_chip_has_a_name_and_a_peak(ipus, monkeypatch, attributes, system, peak):
    monkeypatch.syspath_prepend(ipus["PYTHONPATH"])
    monkeypatch.setenv("FAKE_IPUS", str(ipus["FAKE_IPUS"]))
    monkeypatch.setenv("FAKE_IPU_BOARD", board(*attributes))
    name = f"Graphcore {chip_name()}"
    assert (system_of(name), peak_tflops(name)) == (system, peak)


@pytest.mark.slow
def test_a_bow_does_not_pass_for_a_gc200(ipus, tmp_path):
    env = {**ipus, "FAKE_IPU_BOARD": board("M2000", "Bow-2000", "1850MHz")}
    result = train(tmp_path / "run", *SHORT, "--system", "GC200", env=env, code=1)
    assert "asked for GC200 and found Graphcore Bow" in result["reason"]


@pytest.fixture(scope="session")
def python38():
    python = tool("Python 3.8 with torch 2.0", tools.python38)
    assert run(python, "-c", "import sys, torch; print(sys.version[:3], torch.__version__[:3])").stdout == "3.8 2.0\n"
    return python


@pytest.mark.slow
@pytest.mark.parametrize("device", ["ipu", "cpu"])
def test_the_job_side_runs_on_graphcores_python_and_torch(python38, on_cpu, ipus, tmp_path, device):
    train(tmp_path / "run", *on_cpu[0], "--device", device, "--batch-size", 4, python=python38, env=ipus)
    first = losses(tmp_path / "run")
    train(
        tmp_path / "other",
        *on_cpu[0],
        "--device",
        "cpu",
        "--batch-size",
        4,
        "--implementation",
        "reference",
        python=python38,
    )
    assert first == approx(losses(tmp_path / "other"), abs=1e-4) and first[-1] < first[0] - 0.2
    assert "total_energy_wh" in run(python38, COMBINER, "--run", "run", "--output", "again/combined.csv").stdout


@pytest.mark.slow
def test_layouts_are_refused_on_an_old_torch(python38, tmp_path):
    result = train_ranks(2, tmp_path / "run", *SHORT, "--device", "cpu", python=python38, code=1)
    assert result["status"] == "failed" and "needs torch 2.8 or newer, not 2.0" in result["reason"]


@pytest.mark.slow
def test_every_job_side_module_imports_on_python_38(python38, ipus):
    layers = ("core", "energy", "policy", "recording", "train", "workloads", "results", "tracking")
    folders = [ROOT / "src/perjoule" / name for name in layers]
    names = [".".join(p.relative_to(ROOT / "src").with_suffix("").parts) for f in folders for p in f.rglob("*.py")]
    # These need a newer torch or a GPU's library, and are imported only where they are used.
    later = ("sharding", "decoder.parallel", "sensors.nvml", "sensors.amd", "sensors.amd_cards", "limit_guard")
    later += ("sensors.amd_health", "sensors.nvml_health")
    later += ("serving.client", "serving.window", "serving.job", "serving.load")  # no server runs on IPUs
    later += ("core.schema",)  # no job reads a file of settings
    names += ["perjoule.zeus", "perjoule.data.models"]
    code = "\n".join(f"import {name}" for name in names if not name.endswith(later))
    run(python38, "-c", code, env={"PYTHONPATH": f"{ROOT / 'src'}:{ipus['PYTHONPATH']}"})
    run(
        python38,
        "-m",
        "py_compile",
        *(path for folder in folders for path in folder.rglob("*.py")),
        env={"PYTHONPYCACHEPREFIX": "pyc"},
    )


@pytest.mark.slow
@pytest.mark.parametrize("dropout", [0, 0.1])
def test_the_forward_pass_uses_only_ops_that_poptorch_handles(python38, test_data, ipus, tmp_path, dropout):
    train(tmp_path / "run", *SHORT, "--dropout", dropout, python=python38, env=ipus)
    handled = set((test_data / "poptorch_ops.txt").read_text().split()) | {"_to_copy", "empty_like", "alias"}
    ops = report(ipus)["ops"]
    assert {"embedding", "bmm", "_softmax"} <= set(ops)
    assert [op for op in ops if op not in handled and op.rstrip("_") not in handled] == []
