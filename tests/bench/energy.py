"""The collector beside jpwr, on the same fake GPUs. It shows the tools' own error and cost, not a GPU's."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

from support import tools
from support.commands import BIN, COMBINER, environment, read_json, run
from support.energy import write_journal

from perjoule.energy.channel import Channel
from perjoule.energy.files import rank_files
from perjoule.energy.journal import read_journal
from perjoule.energy.recording import write_recording

ROUNDS = 5
OPEN = {
    "perjoule": "from perjoule.energy import get_power; scope = get_power(['pynvml'], 100)",
    "jpwr": (
        "from jpwr.ctxmgr import get_power; from jpwr.gpu.pynvml import power; scope = get_power([power()], 100, {})"
    ),
}
# The window is the `with` block, which is all that jpwr has. The ramp starts before it, and outlasts it.
ERROR = """
import json, os, time, pandas
slope = ({high} - {low}) / {seconds}
start = time.monotonic() + 1
os.environ.update(FAKE_NVML_RAMP_AT=str(start), FAKE_NVML_RAMP_S="100", FAKE_NVML_RAMP_TO=str({low} + 100 * slope))
{open}
time.sleep(max(0, start - time.monotonic()))
with scope:
    a = time.monotonic() - start
    time.sleep({seconds})
    b = time.monotonic() - start
truth = {low} * (b - a) + slope * (b * b - a * a) / 2
print(json.dumps(float(scope.energy()[0]["pynvml:0"]) * 3600 / truth - 1))
"""
CPU = """
import json, os, pathlib, time
{open}
def tasks(pid):
    own = list(pathlib.Path(f"/proc/{{pid}}/task").iterdir())
    stats = [(s, s.read_text()) for s in pathlib.Path("/proc").glob("[0-9]*/stat")]
    children = [s.parent.name for s, text in stats if text.rpartition(")")[2].split()[1] == str(pid)]
    return own + [task for child in children for task in tasks(child)]
with scope:
    time.sleep(2)
    watched = tasks(os.getpid())
    used = lambda: sum(int((task / "schedstat").read_text().split()[0]) for task in watched) / 1e9
    before = used()
    time.sleep(20)
    share = (used() - before) / 20
print(json.dumps(share))
"""
MEMORY = """
import json, os, resource, sys
from pathlib import Path
from perjoule.energy.channel import Channel
from perjoule.energy.journal import read_journal
from perjoule.energy.sampler import SampleWriter
count, channels = int(sys.argv[1]), [Channel(f"pynvml:{n}", str(n), "gpu", tick_s=0.1) for n in range(4)]
writer = SampleWriter({"journal": sys.argv[2], "power": os.devnull, "epoch": 0, "labels": []}, channels)
for n in range(count + 1):
    writer.write([(n / 10, [(300.0, 30.0 * n, 0)] * 4)])
assert abs(read_journal(Path(sys.argv[2])).windows["all"].figures["pynvml:3"].joules / (30 * count) - 1) < 1e-9
print(json.dumps(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024))
"""


def jpwr_bin():
    """jpwr is AGPL, and only this benchmark runs it, from an environment of its own."""
    folder = tools.TOOLS / "jpwr"
    if not (folder / "bin/jpwr").exists():
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/pip", "install", "jpwr==0.0.10", "pandas", "nvidia-ml-py")
    return folder / "bin"


def answer(python, code, *arguments, env=None):
    return json.loads(run(python, "-c", code, *arguments, env=env).stdout.splitlines()[-1])


def seconds_until_command_starts(command, env, scratch):
    before = time.time()
    printed = run(
        *command,
        "--methods",
        "pynvml",
        "--df-filetype",
        "csv",
        "--df-out",
        scratch,
        "--",
        "sh",
        "-c",
        "date +%s.%N; sleep 1",
        env=env,
    )
    return next(float(line) for line in printed.stdout.splitlines() if line.replace(".", "").isdigit()) - before


def beside_jpwr(scratch):
    env = {**tools.fake_nvml(scratch), "CUDA_VISIBLE_DEVICES": None}
    bins = {"perjoule": BIN, "jpwr": jpwr_bin()}
    print(f"{'4 fake GPUs, 100 ms':44}{'perjoule':>10}{'jpwr':>10}{'ratio':>8}")

    def line(title, form, rounds, trial, summarise=statistics.median):
        trials = [[trial(name) for name in bins] for _ in range(rounds)]
        ours, theirs = (summarise(column) for column in zip(*trials, strict=True))
        print(f"{title:44}{ours:10{form}}{theirs:10{form}}{ours / theirs:8.2f}", flush=True)

    for low, high in ((300, 300), (100, 400)):
        for seconds in (1, 10):

            def error(name, low=low, high=high, seconds=seconds):
                code = ERROR.format(open=OPEN[name], low=low, high=high, seconds=seconds)
                return abs(answer(bins[name] / "python", code, env={**env, "FAKE_NVML_WATTS": low}))

            rounds = ROUNDS if seconds == 1 else 2
            line(f"worst error, {low} to {high} W over {seconds} s", ".3%", rounds, error, max)
    commands = {"perjoule": [BIN / "perjoule", "measure"], "jpwr": [bins["jpwr"] / "jpwr"]}
    line(
        "seconds until the command starts",
        ".3f",
        ROUNDS,
        lambda n: seconds_until_command_starts(commands[n], env, scratch),
    )
    line("CPU use, of one core", ".3%", 1, lambda n: answer(bins[n] / "python", CPU.format(open=OPEN[n]), env=env))


def memory(scratch):
    channels = [Channel(f"pynvml:{n}", str(n), "gpu", tick_s=0.1) for n in range(4)]
    for count in (10_000, 1_000_000):
        journal = write_journal(scratch / "long", channels, [], [(0, "all", None), (count / 10, None, "all")])
        peak = answer(sys.executable, MEMORY, count, journal)
        print(f"peak memory to write and integrate {count:>9,} samples: {peak:.1f} MiB", flush=True)


def many_ranks(scratch, ranks=4096):
    channels = [Channel(f"pynvml:{n}", f"GPU-{n}", "gpu", tick_s=0.1) for n in range(4)]
    phases = ["setup", "compile", "warmup", "steady"]
    marks = [(60 * n, name, [None, *phases][n]) for n, name in enumerate([*phases, None])]
    samples = [[t, *[[360, 360 * t, 0]] * 4] for t in range(241)]
    journal = write_journal(scratch / "one", channels, samples, [(0, "all", None), *marks, (240, None, "all")], 1)
    one = read_journal(journal)._replace(world=ranks, main_window="steady")
    files = [rank_files(scratch / "A100_power.csv", rank) for rank in range(ranks)]
    for rank, own in enumerate(files):
        write_recording(one._replace(rank=rank, host=f"node{rank // 4}"), own)
    for layout in ("perjoule's", "CARAML's"):
        start = time.perf_counter()
        command = [sys.executable, COMBINER, "--output", "out/combined.csv", *(own.energy.name for own in files)]
        subprocess.run(command, cwd=scratch, env=environment(), check=True, capture_output=True)
        seconds = time.perf_counter() - start
        assert round(read_json(scratch / "out/result.json")["energy"]["total_wh"]) == 6 * ranks
        print(f"combining {ranks} ranks of 4 GPUs each, {layout} files: {seconds:.1f} s", flush=True)
        shutil.rmtree(scratch / "out")
        for own in files:
            own.summary.unlink(missing_ok=True)


if __name__ == "__main__":
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as folder:
        for part in (beside_jpwr, memory, many_ranks):
            part(Path(folder))
