"""What `$suite` is in the JUBE scripts.

This runs inside JUBE's own Python, which may be an old one with no other packages. It answers
parameters from the environment, and leaves all else to perjoule, which it starts as a process.
"""

import fcntl
import functools
import glob
import json
import math
import os
import re
import shutil
import subprocess
import sys
from typing import Any, Callable, NoReturn

_HOME = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_PROBE = "import sys; sys.path[0] = sys.argv[1]; import perjoule, numpy, yaml; assert sys.version_info >= (3, 10)"
_STEP = "import sys; sys.path[0] = sys.argv.pop(1); from perjoule.cli.step import main; sys.exit(main())"

_MOST_JOBS_UNSPLIT = 20  # JUBE's time grows as the square of a run's jobs; see src/perjoule/suite/parts.py


class Suite:
    def __init__(self, run: str) -> None:
        self._run, self._polled = run, False
        self._changes_run = next((word for word in sys.argv[1:] if not word.startswith("-")), "") in ("run", "continue")
        if self._changes_run and not os.environ.get("PERJOULE_OWNED"):
            self._own()
        context = os.path.join(run, "context.json")
        if not os.path.exists(context):
            self._step([self._interpreter(), "-c", _STEP, os.path.join(_HOME, "src")], "begin", _HOME)
        with open(context, encoding="utf-8") as stream:
            self._context = json.load(stream)
        self.site, self.device = self._context["site"], self._context["device"]
        self.system, self.image = self._context["system"], self._context["image"]
        self.synthetic, self.tiny = self._context["synthetic"], self._context["size"] == "tiny"
        self.gpus_per_node = self._context["gpus_per_node"]

    def _own(self) -> None:
        """Two at work on one run would overlap its jobs and mix up JUBE's files. The lock ends with this process."""
        lock = os.open(os.path.join(self._run, ".lock"), os.O_CREAT | os.O_WRONLY, 0o666)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._leave("another perjoule or JUBE is at work on " + self._run + ". Wait until it has ended.")
        except OSError:
            pass  # some parallel file systems have no locks

    def _leave(self, message: str) -> NoReturn:
        print("perjoule: " + message, file=sys.stderr)
        raise SystemExit(2)

    def _interpreter(self) -> str:
        in_checkout = os.path.join(_HOME, ".venv", "bin", "python")
        python = os.environ.get("PERJOULE_PYTHON") or (in_checkout if os.path.exists(in_checkout) else "python3")
        probe = [python, "-c", _PROBE, os.path.join(_HOME, "src")]
        if not shutil.which(python) or subprocess.call(probe, stderr=subprocess.DEVNULL):
            self._refuse(
                python + " is not a Python 3.10 or newer with perjoule and its libraries. Run `make install` in "
                "the checkout, or put perjoule's environment on PATH, or set PERJOULE_PYTHON."
            )
        return python

    def _step(self, python: list, name: str, *arguments: str) -> None:
        sys.stdout.flush()
        code = subprocess.call([*python, name, self._run, *arguments])
        if code and name != "settle":
            self._give_up(code)

    def _refuse(self, message: str) -> NoReturn:
        print("perjoule: " + message, file=sys.stderr)
        self._give_up(2)

    def _give_up(self, code: int) -> NoReturn:
        """Nothing was submitted. JUBE has just made this run's folder, which would hide the last real run."""
        shutil.rmtree(self._run, ignore_errors=True)
        if not os.listdir(os.path.dirname(self._run)):
            os.rmdir(os.path.dirname(self._run))
        raise SystemExit(code)  # JUBE would turn an exception into its own message and exit code

    def _setting(self, name: str, default: Any, is_valid: Callable[[str], Any], remedy: str) -> Any:
        """JUBE evaluates derived parameters as Python, so only checked values may get that far."""
        given = self._context["settings"].get(name)
        if given is None:
            return default
        values = [value.strip() for value in given.split(",")]
        for value in values:
            if not is_valid(value):
                self._refuse(name + " is " + repr(value) + ". " + remedy)
        return ",".join(values)

    def count(self, name: str, default: Any, least: int = 1) -> Any:
        def is_valid(value: str) -> Any:
            return re.fullmatch("0|[1-9][0-9]{0,9}", value) and int(value) >= least

        return self._setting(name, default, is_valid, "Give a whole number of at least " + str(least) + ".")

    def number(self, name: str, default: float) -> Any:
        def is_valid(value: str) -> Any:
            return re.fullmatch(r"[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?", value) and 0 < float(value) < math.inf

        return self._setting(name, default, is_valid, "Give a number above 0, with a decimal point.")

    def size(self, name: str, default: str) -> Any:
        sizes = self._context["sizes"]
        remedy = "Choose from: " + ", ".join(sizes) + "."
        return self._setting(name, self._context["size"] or default, sizes.__contains__, remedy)

    def text(self, name: str, default: str) -> str:
        """JUBE would rewrite dollar signs, so it is shown a look-alike. suite/jube_files.py undoes that."""
        return self._context["settings"].get(name, default).replace("$", "\uff04")

    def given(self, *names: str) -> bool:
        return any(name in self._context["settings"] for name in names)

    def sweep(self, *values: int) -> str:
        """A default of several values. Building an image takes one job."""
        return ",".join(map(str, values[:1] if self._context["builds_image"] else values))

    def shrunk(self, full: Any, to: Any) -> Any:
        return to if self._context["rehearsal"] else full

    def cores_per_task(self, tasks: int) -> int:
        return self._context.get("cores_per_gpu") or max(1, self.site["cores_per_node"] // tasks)

    def gres(self, gpus: int) -> str:
        return self.site["gpu_resource"] + ":" + str(gpus) if gpus and self.site["gpu_resource"] else ""

    def plan_or_poll(self) -> bool:
        """Once per JUBE command: check and plan every job, or later ask Slurm about those that left no marker."""
        if not self._polled:
            self._polled = True
            step = [os.path.join(self._run, "python"), "-m", "perjoule.cli.step"]
            if self._count("planned/*"):
                self._step(step, "settle")
            else:
                self._step(step, "plan")
                if self._context["dry_run"]:
                    self._give_up(0)
                large = os.environ.get("PERJOULE_SPLIT") and self._count("planned/*") > _MOST_JOBS_UNSPLIT
                if large or self._context["each_node"]:
                    os.mkdir(os.path.join(self._run, "parts"))
                    raise SystemExit(0)  # `perjoule run` goes on from here
            handed_over = self._count("parts/*/*_benchmark")
            if self._changes_run and self._count("parts") and handed_over < self._count("planned/*"):
                self._leave("this run is split into parts. Go on with `perjoule run --resume " + self._run + "`.")
        return True

    def _count(self, pattern: str) -> int:
        return len(glob.glob(os.path.join(glob.escape(self._run), pattern)))


@functools.lru_cache(maxsize=None)
def suite(run: str) -> Suite:
    return Suite(run)
