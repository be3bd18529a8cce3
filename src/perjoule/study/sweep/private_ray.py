"""The settings of a Ray that we start, and, run as a program, one node of it.

With its defaults Ray asks cloud metadata addresses who it is, reports its use, and runs anyone's code.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from perjoule.core.rendezvous import own_address
from perjoule.study.runner import run_processes

NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
_LONGEST_FOLDER = 20  # Ray adds 70 characters, and a socket's path may have 107


@contextlib.contextmanager
def private_home(token: str, one_machine: bool) -> Iterator[dict[str, str]]:
    """Yield Ray's variables. HOME is also the folder for its own files."""
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")  # stops the metadata requests
        yield {
            **NO_REPORTS,
            "HOME": home,
            # A package that was installed for the user is found from the real home.
            "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE") or str(Path.home() / ".local"),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if one_machine else "1",  # 0: loopback only, on Linux too
        }


def _run_node(head: str, resources: str, log: str) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    options = {"num_cpus": int(os.environ["SLURM_CPUS_ON_NODE"]), **json.loads(resources)}
    # Ports that the kernel picks, since two sweeps may share a node.
    options.update(address=head, node_ip_address=own_address())
    options.update(dict.fromkeys(("min_worker_port", "max_worker_port", "dashboard_agent_listen_port"), 0))
    with private_home(os.environ["RAY_AUTH_TOKEN"], one_machine=False) as settings:
        options["temp_dir"] = settings["HOME"]
        flags = []
        for name, value in options.items():
            text = json.dumps(value) if isinstance(value, dict) else value
            flags.append(f"--{name.strip('_').replace('_', '-')}={text}")
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *flags]
        return run_processes(command, Path(log), [{**os.environ, **settings}]) or 0


if __name__ == "__main__":
    sys.exit(_run_node(*sys.argv[1:]))
