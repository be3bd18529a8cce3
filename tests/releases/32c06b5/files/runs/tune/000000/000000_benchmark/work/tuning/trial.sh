#!/bin/bash
set -e
unset TORCHELASTIC_RUN_ID ENERGY_PATH
export OMP_NUM_THREADS=1
export ENERGY_PATH=CPU_power.csv
export GLOO_SOCKET_IFNAME=lo
export NCCL_SOCKET_IFNAME=lo
unset SLURM_STEP_NUM_TASKS PMI_SIZE PALS_RANKID OMPI_COMM_WORLD_SIZE
exec @PYTHON@ @SAMPLE@/runs/tune/000000/000000_benchmark/work/tuning/code/benchmarks/gpt2/train_gpt2.py \
    "$@"
