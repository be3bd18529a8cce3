# Any Slurm cluster: its default queue and account, four GPUs a node, the cores that sinfo shows, and
# the system that the tag names. Chosen where Slurm is configured and PERJOULE_SITE is not set.
# Copy an example beside it to do better.
image: built
