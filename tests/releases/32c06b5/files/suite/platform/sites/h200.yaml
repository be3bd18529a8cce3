# Example: nodes with 8 x H200, 2 x 48 cores, and Slurm resources that are named by type.
system: H200
system_version: "2026.1"
account: my-project
queue: h200
devices_per_node: 8
cores_per_node: 96
gpu_resource: gpu:h200
sbatch_options: [--exclusive, --mem=0]
interface: ib0
image: /shared/images/perjoule-nvidia.sif
