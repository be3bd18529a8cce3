# Example: nodes with 4 x H100 (80 GB), 2 x 32 cores and InfiniBand, with software from modules, not an image.
system: H100
system_version: "2026.1"
account: my-project
queue: h100
devices_per_node: 4
cores_per_node: 64
modules: [CUDA, PyTorch]
python: python3
sbatch_options: [--exclusive, --hint=nomultithread]
launcher_options: [--cpu-bind=cores]
interface: ib0
environment:
  NCCL_IB_TIMEOUT: 22
