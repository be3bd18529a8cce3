# Example: nodes with 4 x MI250 and 2 x 24 cores. Each card is two devices to Slurm and torch, with one sensor.
system: MI250
system_version: "2026.1"
account: my-project
queue: mi250
devices_per_node: 8
cores_per_node: 48
sbatch_options: [--exclusive, --hint=nomultithread]
launcher_options: [--cpu-bind=cores]
interface: ib0
image: /shared/images/perjoule-amd.sif
