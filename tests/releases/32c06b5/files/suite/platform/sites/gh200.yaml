# Example: nodes with 4 x GH200, each with 72 Arm cores. From an x86 login node the image is built in a job.
system: GH200
system_version: "2026.1"
account: my-project
queue: gh200
architecture: aarch64
devices_per_node: 4
cores_per_node: 288
sbatch_options: [--exclusive]
launcher_options: [--cpu-bind=cores]
interface: ib0
image: /shared/images/perjoule-nvidia-arm.sif
