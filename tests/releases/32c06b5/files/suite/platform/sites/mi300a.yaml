# Example: nodes with 4 x MI300A, each with 24 cores. Its sensor covers those cores too, so jobs take whole nodes.
system: MI300A
system_version: "2026.1"
account: my-project
queue: mi300a
devices_per_node: 4
cores_per_node: 96
sbatch_options: [--exclusive, --mem=0, --hint=nomultithread]
launcher_options: [--cpu-bind=cores]
interface: hsn0
image: /shared/images/perjoule-amd.sif
