# Example: nodes with 8 x MI300X and 2 x 48 cores, with software from modules. Its users may run two commands as root.
system: MI300X
system_version: "2026.1"
account: my-project
queue: mi300x
devices_per_node: 8
cores_per_node: 96
modules: [ROCm, PyTorch]
python: python3
sbatch_options: [--exclusive, --mem=0]
interface: ib0
power_limit_command: sudo -n amd-smi set -g {uuid} -o ppt0 {watts}  # for ROCm 7.2; up to 7.1, leave out ppt0
node_power_command: sudo -n ipmitool dcmi power reading
