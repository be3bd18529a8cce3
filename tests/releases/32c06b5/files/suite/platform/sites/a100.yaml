# Example: nodes with 4 x A100 (40 GB), 2 x 64 cores and InfiniBand. Copy it, and put in your own values.
system: A100
system_version: "2026.1"
account: my-project
queue: a100
devices_per_node: 4
cores_per_node: 128
device_memory_gib: 39
sbatch_options: [--exclusive, --hint=nomultithread]
launcher_options: [--cpu-bind=cores]
interface: ib0
image: /shared/images/perjoule-nvidia.sif
binds: [/scratch]
