# Example: an IPU-POD4, that is one host and an IPU-M2000 with 4 x GC200.
system: GC200
system_version: "2026.1"
account: my-project
queue: dc-ipu
devices_per_node: 4
cores_per_node: 12
timelimit: "00:40:00"
sbatch_options: [--exclusive]
launcher_options: [--cpu-bind=none]
image: /shared/images/perjoule-graphcore.sif
