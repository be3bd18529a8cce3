"""Real programs that the tests need. What is missing is fetched into .tools/, and nothing system-wide changes."""

import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig

from perjoule.suite.jube import from_debian, install
from support.commands import DOUBLES, ROOT

TOOLS = ROOT / ".tools"
_SLURM_PROGRAMS = "salloc sbatch scancel scontrol sinfo squeue srun sacct slurmctld slurmd slurmstepd munged mungekey"


class Unavailable(Exception):
    pass


def _once(name, fetch):
    """Fetch into .tools/NAME, safely beside other test processes."""
    folder = TOOLS / name
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "fetched").exists():
            shutil.rmtree(folder, ignore_errors=True)
            fetch(folder)
            (folder / "fetched").touch()
    return folder


def _call(*command, **options):
    try:
        return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout
    except FileNotFoundError:
        raise Unavailable(f"{command[0]} is needed to fetch it") from None
    except subprocess.CalledProcessError as error:
        raise Unavailable(f"{shlex.join(map(str, command))} failed: {error.stderr[-500:]}") from None


def _conda(name, *packages):
    return _once(name, lambda to: _call("micromamba", "create", "-y", "-p", to, "-c", "conda-forge", *packages))


def apptainer():
    """The folder to put on PATH."""
    found = shutil.which("apptainer")
    if found:
        return os.path.dirname(found)
    folder = _conda("apptainer", "apptainer")
    return str(folder / "bin")


def llama_cpp():
    """The folder to put on PATH."""
    return str(_conda("llama.cpp", "llama.cpp") / "bin")


def guidellm():
    """In an environment of its own, since it is an application with two dozen dependencies."""

    def fetch(folder):
        _call(sys.executable, "-m", "venv", folder)
        _call(folder / "bin/python", "-m", "pip", "install", "torch==2.13.0", "guidellm==0.8.1")

    return _once("guidellm", fetch) / "bin/guidellm"


def python38():
    """With torch 2.0 and the requirements of Graphcore's image."""
    python = _conda("python38", "python=3.8", "pytorch=2.0.*=cpu*", "numpy=1.24", "pip") / "bin/python"
    requirements = ("--no-deps", "-r", ROOT / "containers/graphcore.txt")
    _once("python38-requirements", lambda to: (_call(python, "-m", "pip", "install", *requirements), to.mkdir()))
    return python


def _private_apt(folder):
    (folder / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-o", f"Dir::State::lists={folder / 'lists'}", "-o", f"Dir::Cache={folder / 'cache'}"]
    _call(*apt, "update")
    return apt


def jube(version):
    """From the Debian release that has that version, through the mirror that this system uses."""

    def fetch(folder):
        targets = _call("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
        mirror = next((uri for uri in targets if uri.rstrip("/").endswith("/debian")), None)
        if not mirror:
            raise Unavailable("this system uses no Debian mirror")
        scratch = folder / "scratch"
        (scratch / "none").mkdir(parents=True)
        release = {"2.5.1": "bookworm", "2.7.1": "trixie"}[version]
        key = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
        (scratch / "sources.list").write_text(f"deb {key} {mirror} {release} main\n")
        sources = [f"Dir::Etc::sourcelist={scratch / 'sources.list'}", f"Dir::Etc::sourceparts={scratch / 'none'}"]
        package = from_debian(scratch, [word for option in sources for word in ("-o", option)])
        found = package and install(package, folder)
        if not found or found.version != version:
            raise Unavailable(f"Debian {release} did not give JUBE {version}")
        shutil.rmtree(scratch)

    return _once(f"jube-{version}", fetch) / "bin/jube"


def slurm():
    """The folders to put on PATH, and the plugin folder if it is not Slurm's usual one."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    found = [shutil.which(name, path=path) for name in _SLURM_PROGRAMS.split()]
    if all(found):
        return ":".join(dict.fromkeys(map(os.path.dirname, found))), None

    folder = _once("slurm", _unpack_slurm)
    return str(folder / "bin"), next(folder.glob("root/usr/lib/*/slurm-wlm"))


def _unpack_slurm(folder):
    apt = _private_apt(folder)
    needed = re.findall(r"^Inst (\S+)", _call(*apt, "-s", "--no-install-recommends", "install", "slurm-wlm"), re.M)
    own = ["slurm-client", "slurmctld", "slurmd", "slurm-wlm-basic-plugins", "munge"]
    _call(*apt, "download", *{*needed, *own}, cwd=folder)
    for package in folder.glob("*.deb"):
        _call("dpkg-deb", "--extract", package, folder / "root")
        package.unlink()
    triplet = sysconfig.get_config_var("MULTIARCH")
    libraries = ":".join(str(folder / "root" / p) for p in (f"usr/lib/{triplet}", f"usr/lib/{triplet}/slurm-wlm"))
    (folder / "bin").mkdir()
    for name in _SLURM_PROGRAMS.split():
        # Debian adds -wlm to the daemons' names, and they behave differently unless called by their own.
        for renamed in folder.glob(f"root/usr/sbin/{name}-wlm"):
            renamed.with_name(name).symlink_to(renamed.name)
        program = next(folder.glob(f"root/usr/*bin/{name}"))
        wrapper = folder / "bin" / name
        wrapper.write_text(
            f'#!/bin/sh\nexport LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}"{shlex.quote(libraries)}\n'
            f'exec {shlex.quote(str(program))} "$@"\n'
        )
        wrapper.chmod(0o755)


def prometheus():
    """The folder that holds Debian's prometheus, promtool and prometheus-node-exporter."""

    def fetch(folder):
        _call(*_private_apt(folder), "download", "prometheus", "prometheus-node-exporter", cwd=folder)
        for package in folder.glob("*.deb"):
            _call("dpkg-deb", "--extract", package, folder / "root")
            package.unlink()

    return _once("prometheus", fetch) / "root/usr/bin"


def fake_nvml(folder):
    """Builds the library, and returns the environment in which pynvml finds it."""
    _call(
        "cc",
        "-shared",
        "-fPIC",
        "-O1",
        "-Wl,-soname,libnvidia-ml.so.1",
        "-o",
        folder / "libnvidia-ml.so.1",
        DOUBLES / "nvml.c",
    )
    return {"LD_LIBRARY_PATH": str(folder)}


def cuda_python():
    """With a build of torch for CUDA, which takes 6 GB."""

    def fetch(folder):
        _call(sys.executable, "-m", "venv", folder)
        _call(folder / "bin/python", "-m", "pip", "install", "--requirement", DOUBLES / "null_gpu/requirements.txt")

    return _once("cuda", fetch) / "bin/python"


def null_gpu(folder):
    """Builds doubles/null_gpu for that torch, and returns the environment in which it stands in for a GPU."""
    (packages,) = cuda_python().parents[1].glob("lib/python3*/site-packages")
    headers = packages / "triton/backends/nvidia/include"
    libraries = [packages / f"torch/lib/lib{name}.so" for name in ("torch_cuda", "c10_cuda", "torch_python")]
    imported = re.findall(r"\b(?:__cuda|cuda[A-Z]|cublas|cudnn|nccl[A-Z])\w*", _call("nm", "-Du", *libraries))
    of_the_driver = re.findall(r"\bcu[A-Z]\w+", (headers / "cuda.h").read_text())
    # The real libraries tell their versions and their words for errors without a GPU.
    kept = re.compile(r"(cudnn|nccl|cublasLt)Get(\w*Version|Property|\w*ErrorString|LastError)")
    names = sorted(name for name in {*imported, *of_the_driver} if not kept.fullmatch(name))
    (folder / "rest.c").write_text(
        "".join(f"__attribute__((weak)) int {name}(void) {{ return 0; }}\n" for name in names)
    )
    sources, library = [*(DOUBLES / "null_gpu").glob("*.c"), folder / "rest.c"], folder / "libcuda.so.1"
    _call("cc", "-shared", "-fPIC", "-O1", "-Wl,-soname,libcuda.so.1", "-I", headers, "-o", library, *sources)
    (folder / "libcuda.so").symlink_to(library.name)
    return {
        **fake_nvml(folder),
        "FAKE_NVML_GPUS": "1",
        "FAKE_NVML_NAME": "NVIDIA H100 80GB HBM3",
        "CUDA_VISIBLE_DEVICES": "0",
        "LD_PRELOAD": str(library),
        "TRITON_LIBCUDA_PATH": str(folder),
        # Inductor folds constants on the device, where all are 0. Its kernels must never reach a real run's cache.
        "TORCHINDUCTOR_CACHE_DIR": str(TOOLS / "cuda/inductor"),
    }
