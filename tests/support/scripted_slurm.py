"""Slurm's commands in this process, for what the private cluster lacks: many nodes, and limits from accounting.

Their output and messages are those of Slurm 22.05. A job starts when `run_jobs` finds its nodes idle.
"""

import re
from pathlib import Path
from subprocess import CompletedProcess

from perjoule.core.hostlist import expand

_FULL = (
    "sbatch: error: QOSMaxSubmitJobPerUserLimit\n"
    "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy "
    "(job submit limit, user's size and/or time limits)\n"
)


class ScriptedSlurm:
    def __init__(self, nodes, max_submit=None):
        self.nodes, self.max_submit = nodes, max_submit  # each node's state, by name
        self.full, self.withheld = _FULL, set()  # what a full queue says; idle nodes that a reservation will soon have
        self.jobs, self.most_queued, self.ran = {}, 0, []

    def pending(self):
        return [job for job in self.jobs.values() if job["state"] == "PENDING"]

    def run_jobs(self):
        for job in self.pending():
            if all(self.nodes[host] == "idle" for host in job["hosts"]) and self.withheld.isdisjoint(job["hosts"]):
                job["state"] = "COMPLETED"
                self.ran += job["hosts"]
                (job["folder"] / "ready").write_text("exit 0\n")

    def run(self, command, cwd=None, env=None, **_):
        """In place of subprocess.run."""
        code, out, err = getattr(self, f"_{command[0]}")(command[1:], cwd, env)
        return CompletedProcess(command, code, out, err)

    def _sinfo(self, words, *_):
        assert "--format=%N|%P|%T|%E" in words
        return 0, "".join(f"{name}|batch*|{state}|none\n" for name, state in self.nodes.items()), ""

    def _sbatch(self, words, cwd, env):
        if len(self.pending()) == self.max_submit:
            return 1, "", self.full
        hosts = expand(re.search(r"--nodelist=(\S+)", Path(cwd, words[-1]).read_text())[1])
        number = str(len(self.jobs) + 1)
        self.jobs[number] = {"state": "PENDING", "hosts": hosts, "folder": Path(cwd), "env": env}
        self.most_queued = max(self.most_queued, len(self.pending()))
        return 0, f"Submitted batch job {number}\n", ""

    def _squeue(self, words, *_):
        asked = next(word for word in words if word.startswith("--jobs="))[7:].split(",")
        return 0, "".join(f"{n}|{self.jobs[n]['state']}|{self._reason(self.jobs[n])}\n" for n in asked), ""

    def _reason(self, job):
        reserved = any(self.nodes[host] == "reserved" or host in self.withheld for host in job["hosts"])
        return "ReqNodeNotAvail, May be reserved for other job" if reserved else "Resources"

    def _scancel(self, words, *_):
        assert words[0] == "--state=PENDING"
        for number in words[1:]:
            if self.jobs[number]["state"] == "PENDING":
                self.jobs[number]["state"] = "CANCELLED"
        return 0, "", ""
