"""Whether a total covers less than its job, or hardware that is not the job's."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Sequence

from perjoule.core.ranks import Rank
from perjoule.energy.channel import ESTIMATED, MEASURED
from perjoule.energy.overlaps import Entry
from perjoule.energy.recording import Extent, Recording
from perjoule.energy.sensors import ACCELERATOR_METHODS

# Inner launchers first: what an outer one set is inherited.
_RANKS_HERE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PMI_LOCAL_SIZE", "PALS_LOCAL_SIZE")
_NODES = ("SLURM_STEP_NUM_NODES", "SLURM_JOB_NUM_NODES", "SLURM_NNODES")
_VISIBLE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def job_extent(rank: Rank) -> Extent:
    """Returns the job's size, as the launcher's and the scheduler's variables give it."""

    def first(names: Sequence[str]) -> int | None:
        return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), None)

    listed = os.environ.get("PBS_NODEFILE", "")
    nodes = len(set(Path(listed).read_bytes().split())) if os.path.isfile(listed) else first(_NODES)
    return Extent(nodes, first(_RANKS_HERE), rank.world_known, any(name in os.environ for name in _VISIBLE))


def left_out(recordings: Sequence[Recording], counted: Sequence[Entry]) -> list[str]:
    """Describes the parts of a job on which nothing measured."""
    lead = next((r for r in recordings if r.extent or r.peers), None)
    if lead is None:
        return []
    extent, world = lead.extent or Extent(), lead.world or 1
    if extent.world_known and 1 < world <= len(recordings):
        return []
    ranks_on = {r.host: (r.extent or extent).ranks_here or 0 for r in recordings}
    nodes, remedy = len(ranks_on), "Measure on a rank of every node, and combine the files"
    if extent.world_known and world > 1 and all(ranks_on.values()):
        if sum(ranks_on.values()) < world:
            return [f"the total covers only the nodes of {sum(ranks_on.values())} of the job's {world} ranks. {remedy}"]
    elif extent.nodes:
        if nodes < extent.nodes:
            return [f"the total covers only {nodes} of the job's {extent.nodes} nodes. {remedy}"]
    elif lead.peers and (world > 1 or not extent.world_known):
        return [f"the total may cover only some of the job's nodes: the launcher does not say how many. {remedy}"]
    ranks_on = {host: ranks or world // (extent.nodes or 1) for host, ranks in ranks_on.items()}
    return _ranks_left_out(recordings, counted, ranks_on, extent.devices_chosen) if lead.peers else []


def _ranks_left_out(
    recordings: Sequence[Recording], counted: Sequence[Entry], ranks_on: dict[str, int], devices_chosen: bool
) -> list[str]:
    """Names the nodes whose measuring ranks do not see what the other ranks use."""
    measuring = Counter(recording.host for recording in recordings)
    seen: Counter[str] = Counter()
    for entry in counted:
        if entry.channel.kind == ESTIMATED or (devices_chosen and entry.channel.method in ACCELERATOR_METHODS):
            seen[entry.host] += entry.channel.covers
    holes = []
    for host, count in seen.items():
        if max(count, measuring[host]) < ranks_on[host]:
            holes.append(
                f"{host} has {ranks_on[host]} ranks, and the total covers the devices or processes of only {count}. "
                "Measure on every rank, and combine the files"
            )
    return holes


def shared_hardware(
    recordings: Sequence[Recording], entries: Sequence[Entry], counted: Sequence[Entry], devices: int | None
) -> list[str]:
    """Describes the counted sensors that also cover devices which no rank had. `devices`: accelerators the run used."""
    owned: dict[tuple[str, str], set[int]] = defaultdict(set)
    for recording in recordings:
        for channel in recording.channels:
            owned[recording.host, channel.device].update(channel.owned or ())
    shared = []
    for entry in counted:
        channel = entry.channel
        had = len(owned[entry.host, channel.device])
        if 0 < had < channel.covers:
            shared.append(f"{entry.host} {channel.name} covers {channel.covers} devices, and the job had {had}")

    # A module holds a GPU, and a Cray node has a counter for each of its own.
    covered = Counter(e.host for e in counted if e.channel.scope == "module" and e.channel.kind == MEASURED)
    whole_nodes = {e.host for e in counted if e.channel.scope == "node" and e.channel.kind == MEASURED}
    used: Counter[str] = Counter()
    for entry in entries:
        if entry.channel.method in ACCELERATOR_METHODS and entry.channel.scope != "module":
            used[entry.host] += entry.channel.covers
        elif entry.host in whole_nodes and entry.channel.scope == "gpu":
            covered[entry.host] += 1
    for host, count in covered.items():
        if 0 < used[host] < count:
            shared.append(f"the sensors of {host} cover {count} GPUs, and the job had {used[host]}")
    if devices and not used and devices < sum(covered.values()):
        shared.append(f"the sensors cover {sum(covered.values())} GPUs, and the run used {devices}")
    return shared
