import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support import tools  # noqa: E402
from support.commands import BIN, DOUBLES  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")

# Three test processes run at a time, and threads that spin for a busy core are ten times slower. Before torch loads.
os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="passive")
# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_FOREIGN = ("PERJOULE_", "SLURM_", "SBATCH_", "JUBE_", "OMPI_", "PMI_", "PALS_", "RANK", "WORLD_SIZE", "ENERGY_PATH")
_FOREIGN += ("ZEUS_", "RAY_", "OPT_FOR_RAY")


def missing(reason):
    """CI has everything, so there a skip would hide a broken set-up."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def tool(name, fetch, *arguments):
    try:
        return fetch(*arguments)
    except tools.Unavailable as error:
        return missing(f"{name} is not available: {error}")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory, request):
    """No test sees the user's settings, cache, cluster or (unless it is a GPU test) GPUs."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_FOREIGN) and name != "PERJOULE_TEST_DATA":
                patch.delenv(name)
        patch.setenv("PERJOULE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PERJOULE_SITE", "local")
        patch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # a thousand processes would each compile perjoule
        # Large tensors are reused, not faulted in anew, which halves the time of the untuned runs.
        patch.setenv("GLIBC_TUNABLES", "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000")
        if request.config.getoption("markexpr") != "gpu":
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("PERJOULE_TEST_DATA")
    if not folder:
        pytest.skip("PERJOULE_TEST_DATA does not name the folder of public test data")
    return Path(folder)


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return tools.fake_nvml(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def nvml(nvml_library, tmp_path):
    """The environment of a machine with fake GPUs; see doubles/nvml.c for the settings."""

    def environment(**values):
        # Only one run at a time may set a GPU's limit, so each test has GPUs of its own.
        shape = {f"FAKE_NVML_{name.upper()}": value for name, value in {"node": tmp_path, **values}.items()}
        return {**nvml_library, "CUDA_VISIBLE_DEVICES": None, **shape}

    return environment


@pytest.fixture
def limited_gpus(nvml, tmp_path):
    """Fake GPUs whose power limit can be set. `limits/N.log` lists every limit that GPU N was given."""
    (tmp_path / "limits").mkdir()
    return lambda **values: nvml(limits=tmp_path / "limits", **values)


@pytest.fixture
def ipus(tmp_path):
    """The environment of a machine with the Poplar SDK's stand-ins."""
    (tmp_path / "ipus").mkdir()
    path = f"{DOUBLES / 'bin'}:{os.environ['PATH']}"
    yield {"PYTHONPATH": DOUBLES / "python", "FAKE_IPUS": tmp_path / "ipus", "PATH": path}
    # Later tests in this process are on a machine without the SDK.
    for name in [name for name in sys.modules if name.partition(".")[0] in ("poptorch", "popdist", "gcipuinfo")]:
        del sys.modules[name]


@pytest.fixture(scope="session", params=["2.5.1", "2.7.1"])
def jube(request):
    return tool(f"JUBE {request.param}", tools.jube, request.param)


@pytest.fixture
def llama_cpp(monkeypatch):
    """Puts llama-server on PATH."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tool('llama.cpp', tools.llama_cpp)}")


def pytest_make_parametrize_id(val):
    """A file's whole content makes no readable name."""
    return f"{len(val)}-long" if isinstance(val, bytes) or (isinstance(val, str) and "\n" in val) else None
