"""AMD GPUs from the site file to the result, with amdsmi's stand-in."""

import json
import os
import shlex
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from pytest import approx
from support.commands import DOUBLES, ROOT, gloo_ranks, read_json, run, script_ranks, wait_for

from perjoule.core.accelerators import amd_name, peak_tflops, system_of
from perjoule.core.errors import InputError, RunFailure
from perjoule.core.locations import suite_root
from perjoule.core.platforms import ROCM
from perjoule.core.ranks import Rank
from perjoule.energy import limits
from perjoule.energy.channel import SensorAbsent, Target
from perjoule.energy.limit_drivers import AmdDriver
from perjoule.energy.limits import GpuControl, NoControl, own_gpu
from perjoule.energy.sensors import sensor_class
from perjoule.suite.context import decide_from
from perjoule.suite.sites import load_site
from perjoule.train import rocm

SERIAL = 0x1A2B3C4D5E6F7000
MI250 = {"watts": [300, 0, 400, 0], "release": 7.0}


def forget_amdsmi():
    for name in ("amdsmi", "perjoule.energy.sensors.amd", "perjoule.energy.sensors.amd_cards"):
        sys.modules.pop(name, None)
    vars(sys.modules["perjoule.energy.sensors"]).pop("amd_cards", None)


@pytest.fixture
def node(monkeypatch, tmp_path):
    """Makes this process, and those that it starts, see a node of AMD GPUs."""
    (tmp_path / "limits").mkdir()
    monkeypatch.syspath_prepend(DOUBLES / "python")
    monkeypatch.setenv("PYTHONPATH", str(DOUBLES / "python"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")

    def shape(**setup):
        forget_amdsmi()
        monkeypatch.setenv("FAKE_AMDSMI", json.dumps({"limits": str(tmp_path / "limits"), **setup}))

    yield shape
    forget_amdsmi()


def torchs_uuid(serial):
    return str(uuid.UUID(bytes=f"{serial:016x}".encode()))


def sensor(*devices):
    return sensor_class("rocm")(Target("", 0, 0, devices or None))


def given(device):
    log = Path(f"limits/{device}.log")
    return [int(watts) for watts in log.read_text().split()] if log.exists() else []


@pytest.mark.slow
def test_two_ranks_on_one_mi250_card_count_it_once_and_share_its_limit(node, monkeypatch):
    node(**MI250, serial=SERIAL)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "2,3,0,1")
    monkeypatch.setenv("TMPDIR", str(Path.cwd()))
    flags = ["--model", "tiny", "--max-len", 16, "--duration", 0.5, "--implementation", "reference", "--out", "run"]
    flags += ["--device", "cuda", "--precision", "fp32", "--power-limit", 350]
    ranks = [{**variables, "LOCAL_RANK": variables["RANK"]} for variables in gloo_ranks(2)]
    script_ranks(ranks, ROOT / "tests/support/rocm_trainer.py", *flags)
    result = read_json("run/result.json")
    energy, metrics = result["energy"], result["metrics"]
    assert [s["channel"] for s in energy["sensors"] if s["counted"]] == ["rocm:2"]
    assert (energy["source"], energy["complete"], energy["reason_codes"]) == ("rocm:gpu", True, [])
    assert (metrics["power_per_device_w"], metrics["power_limit_w"]) == (approx(175, rel=0.02), 350)
    assert {device["name"] for device in result["devices"]} == {"AMD Instinct MI250"}
    assert read_json("run/rank.0.json")["spec"]["system"] == "MI250"
    assert (given(2), given(0), given(3)) == ([350, 560], [], [])
    assert len(list(Path().glob("perjoule-miopen-*/*/kernels"))) == 2


@pytest.mark.parametrize("release", [6.2, 7.0])
def test_a_rank_reads_its_own_gpu_whatever_the_numbering(node, monkeypatch, release):
    node(watts=[100, 200, 300, 400], hip=[3, 2, 1, 0], release=release, serial=SERIAL)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0,1")
    own = sensor(torchs_uuid(SERIAL + 2))
    assert ([c.name for c in own.channels], own.read()[0][0], own.doubts) == (["rocm:2"], 300, [])
    assert sensor(own.channels[0].device).channels == own.channels


@pytest.mark.parametrize(
    ("variables", "read"),
    [
        ({"CUDA": "2"}, [2]),
        ({"HIP": "1", "CUDA": "2"}, [1]),
        ({"ROCR": "2,3", "CUDA": "1"}, [3]),
        ({"ROCR": f"GPU-{SERIAL + 1:016x}"}, [1]),
    ],
)
def test_the_variables_select_as_in_hips_runtime(node, monkeypatch, variables, read):
    node(watts=[100] * 4, release=7.0, serial=SERIAL)
    for name, value in variables.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    assert sensor().devices == read


def test_gpus_without_serial_numbers_stay_apart_and_another_vendors_is_not_taken(node):
    node(watts=[100, 200], release=7.0, serial=0)
    unknown = sensor(str(uuid.UUID(int=0)))
    assert len({channel.device for channel in unknown.channels}) == 2 and "every visible GPU" in unknown.doubts[0]
    with pytest.raises(SensorAbsent):
        sensor("a0000000-1111-2222-3333-444444444444")


def test_a_partition_is_found_by_its_hip_uuid_where_that_is_not_the_serial_number(node):
    node(watts=[100, "unsupported", 300, "unsupported"], model=0x74A1, partitions=2, release="7.12", serial=SERIAL)
    own = sensor(torchs_uuid((SERIAL + 1) ^ 1 << 52))
    assert (own.devices, own.read()[0][0], own.doubts) == ([3], 300, [])


@pytest.mark.parametrize(
    ("model", "torchs", "units", "name"),
    [
        (0x74A1, "AMD Radeon Graphics", 304, "AMD Instinct MI300X"),
        (0x75A3, "", 256, "AMD Instinct MI355X"),
        (0x740C, "AMD Radeon Graphics", 110, "AMD Instinct MI250X"),
        (0x74A1, "AMD Radeon Graphics", 38, "AMD Instinct MI300X (38 compute units)"),
        (0x7448, "AMD Radeon Pro W7900", 48, "AMD Radeon Pro W7900"),  # amdsmi has only its id
    ],
)
def test_the_model_is_amdsmis_where_that_knows_it(node, model, torchs, units, name):
    node(watts=[300], model=model, release=7.0, serial=SERIAL)
    assert rocm.gpu_name(torchs, units, torchs_uuid(SERIAL), Rank(0, 1, 0, "n1")) == name


@pytest.fixture
def miopen(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def settings(rank, **preset):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", preset)
            rocm.configure_miopen("7.1", "one-uuid", Rank(rank, 2, rank, "n1"))
        return preset

    return settings


def test_each_rank_has_miopen_caches_of_its_own_and_channels_last(miopen):
    first, second = miopen(0), miopen(1)
    folders = {Path(env[name]) for env in (first, second) for name in env if name.startswith("MIOPEN_")}
    assert len(folders) == 4 and all(map(Path.is_dir, folders))
    assert first == miopen(0) and first["PYTORCH_MIOPEN_SUGGEST_NHWC"] == "1"
    users = {"MIOPEN_USER_DB_PATH": "/tuned", "PYTORCH_MIOPEN_SUGGEST_NHWC": "0"}
    assert miopen(0, **users) == {**first, **users}


def test_kernels_are_not_cached_where_others_can_write(miopen, tmp_path):
    usual = tmp_path / f"perjoule-miopen-{os.getuid()}"
    usual.mkdir()
    usual.chmod(0o777)
    assert usual not in Path(miopen(0)["MIOPEN_CUSTOM_CACHE_DIR"]).parents


@pytest.mark.parametrize("release", [6.2, 7.0, 7.2, "7.12"])
def test_the_command_to_set_a_limit_by_hand_is_one_that_the_release_takes(node, release):
    node(watts=[700], release=release, root=False)
    _, *words = shlex.split(AmdDriver(own_gpu(None, 0).uuid, ()).by_hand(500))
    run(sys.executable, DOUBLES / "bin/amd-smi", *words)
    assert given(0) == [500]


def test_the_example_sites_command_sets_a_limit_on_rocm_7_2(node):
    node(watts=[700], release=7.2, root=False)
    words = load_site(ROOT / "platform/sites/mi300x.yaml").power_limit_command
    command = [sys.executable, str(DOUBLES / "bin/amd-smi"), *words[words.index("amd-smi") + 1 :]]
    AmdDriver(own_gpu(None, 0).uuid, command).set(450)
    assert given(0) == [450]


def test_an_mi300a_is_a_module(node):
    node(watts=[450], model=0x74A0, release=7.0)
    assert [channel.scope for channel in sensor().channels] == ["module"]
    assert own_gpu(None, 0).model == "AMD Instinct MI300A"


@pytest.mark.parametrize("release", [6.0, 7.0])
def test_a_limit_is_set_and_restored_in_each_releases_unit(node, release):
    node(watts=[700], release=release)
    control = GpuControl(own_gpu(None, 0))
    control.set(500)
    assert (control.bounds_w(), control.in_force_w()) == ((187, 750), 500)
    assert sensor().channels[0].facts["max_limit_w"] == 750
    control.restore()
    wait_for(lambda: given(0) == [500, 750], "the restored limit", 20)


def test_a_limit_is_refused_without_root_or_the_cards_first_die(node, monkeypatch):
    node(**MI250, root=False)
    monkeypatch.setattr(limits, "_FOLLOW_S", 0)
    for rank, words in ((0, "no permission"), (1, "whole card")):
        control = GpuControl(own_gpu(None, rank))
        with pytest.raises(NoControl, match=words):
            control.set(300)
        control.restore()


@pytest.mark.parametrize("benchmark", ["gpt2", "capriccio", "resnet"])
def test_a_machine_with_amd_gpus_does_not_rehearse(node, benchmark):
    node(**MI250)
    context = decide_from(benchmark, [], {}, "local", suite_root())
    assert (context.system, context.device, context.gpus_per_node, context.rehearsal) == ("MI250", "rocm", 4, False)


def test_caramls_tags_go_with_the_sites_of_their_devices():
    def decided(tag, site):
        return decide_from("gpt2", [tag], {}, site, suite_root())

    assert decided("JUPITER", "gh200").system == "JUPITER" and decided("WAIH100", "h100").device == "cuda"
    assert {decided(tag, "slurm").site.architecture for tag in ("JEDI", "GB200")} == {"aarch64"}
    assert decided("MI300X", "slurm").gpus_per_node == 8
    with pytest.raises(InputError, match="conflicts with the site"):
        decided("MI300A", "mi300x")


def test_the_profile_logs_each_card(node, monkeypatch):
    from perjoule.recording.zeus.pass_log import PassLog

    node(**MI250)
    monkeypatch.setenv("ZEUS_LOG_PREFIX", "p")
    PassLog("n1").close()
    assert sorted(path.name for path in Path().glob("p+*")) == ["p+gpu0.power.csv", "p+gpu2.power.csv"]


def test_a_torch_without_rocm_is_named():
    from perjoule.train.devices import find_gpu

    with pytest.raises(RunFailure, match=r"an AMD GPU, and torch .* was built without ROCm"):
        find_gpu(Rank(0, 1, 0, "n1"), ROCM)


@pytest.mark.parametrize(
    ("name", "units", "system", "peaks"),
    [
        ("AMD Instinct MI250X/MI250", 104, "MI250", (181, None)),
        ("AMD Instinct MI250X / MI250", 110, "MI250", (191.5, None)),
        ("AMD Instinct MI300X", 304, "MI300X", (1307.4, 2614.9)),
        ("AMD Instinct MI300X", 38, "MI300X", (None, None)),  # one of eight partitions
        ("AMD Instinct MI300A", 228, "MI300A", (980.6, 1961.2)),
        ("AMD Radeon Graphics", 304, None, (None, None)),
    ],
)
def test_the_peak_is_that_of_one_device_as_torch_counts_them(name, units, system, peaks):
    name = amd_name(name, units)
    assert (system_of(name), (peak_tflops(name), peak_tflops(name, "fp8"))) == (system, peaks)
