# This machine, with no scheduler. Chosen where Slurm is not configured. Cores and GPUs are counted.
scheduler: local
queue: local
interface: lo
image: built
