"""A private Slurm cluster on loopback: two nodes with four make-believe GPUs each."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from support.commands import environment, run, wait_for

_CONFIGURATION = """\
ClusterName=perjoule
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
ReturnToService=2
KillWait=10
GresTypes=gpu
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=64 RealMemory=64000 Gres=gpu:4 Features=a,b
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=64 RealMemory=64000 Gres=gpu:4 Features=c
{more_nodes}PartitionName=batch Nodes=ALL Default=YES
PartitionName=dc-ipu Nodes=ALL
PartitionName=closed Nodes=ALL State=DOWN
"""
_FURTHER_NODE = "NodeName={} NodeHostname={} NodeAddr=127.0.0.1 Port={} CPUs=64 RealMemory=64000 Gres=gpu:4\n"


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


@contextlib.contextmanager
def private_cluster(programs, plugins, nodes=2):
    """Yields the environment in which Slurm's commands reach it. Its nodes are n1, n2 and so on."""
    # Not under pytest's folder: munge wants a path that others can enter, and sockets need a short one.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, contextlib.ExitStack() as daemons:
        folder = Path(name)
        folder.chmod(0o755)
        env = {"PATH": f"{programs}:{os.environ['PATH']}", "SLURM_CONF": str(folder / "slurm.conf")}
        host, ports = socket.gethostname().partition(".")[0], _free_ports(1 + nodes)
        names = [f"n{number}" for number in range(1, nodes + 1)]
        more = [_FURTHER_NODE.format(node, host, port) for node, port in zip(names[2:], ports[3:], strict=True)]
        values = {"host": host, "user": getpass.getuser(), "ports": ports, "more_nodes": "".join(more)}
        extra = ""
        if plugins:  # by another name, since slurm.conf takes no space in a path
            (folder / "plugins").symlink_to(plugins)
            extra = f"PluginDir={folder}/plugins\n"
        (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder, **values) + extra)
        # Slurm sets CUDA_VISIBLE_DEVICES only for GPUs that have a device file.
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
        for number in range(4):
            (folder / f"gpu{number}").symlink_to("/dev/null")
        for subfolder in ("state", *(f"spool-{node}" for node in names)):
            (folder / subfolder).mkdir()

        def daemon(*command):
            process = subprocess.Popen(command, env=environment(env), cwd=folder)  # pytest keeps its log
            daemons.callback(lambda: (process.terminate(), process.wait()))

        run("mungekey", "-c", "-k", folder / "munge.key", env=env)
        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        daemon("munged", "--foreground", *(f"--{option}={folder}/munge.{end}" for option, end in files.items()))
        wait_for((folder / "munge.sock").exists, "munged")
        daemon("slurmctld", "-D", "-c", "-i")
        for node in names:
            daemon("slurmd", "-D", "-N", node, "-d", shutil.which("slurmstepd", path=env["PATH"]))
        idle = ("sinfo", "-h", "-p", "batch", "-t", "idle", "-o", "%D")
        wait_for(lambda: run(*idle, env=env, code=None).stdout.strip() == str(nodes), "idle nodes", 60)
        try:
            yield env
        finally:
            cancel_all(env)


def cancel_all(env):
    assert "slurm-" in env["SLURM_CONF"]  # never a real cluster
    run("scancel", "--user", getpass.getuser(), env=env)
    wait_for(lambda: not run("squeue", "-h", env=env).stdout, "an empty queue")


def thin_image(path, env):
    """Only mount points: /usr and the Python environment are bound from the host."""
    root = path.with_suffix(".root")
    for name in ("usr", "etc", "tmp", "proc", "sys", "dev", "var/tmp", "home", "root", "opt"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("passwd", "group", "hosts", "resolv.conf", "localtime"):
        (root / "etc" / name).touch()
    run("apptainer", "--silent", "build", path, root, env=env)
    return path
