#!/bin/sh
# Makes a trace like the one in trace/: three real runs of a small BERT at each of four batch sizes.
# Usage: make_trace.sh CAPRICCIO_FOLDER NEW_FOLDER. The trace is then in NEW_FOLDER/trace.
set -eu
export OMP_NUM_THREADS=1
for seed in 10 20 30; do
    # Zeus's first pruning round tries each size once. All runs train on one slice, so only size and seed differ.
    perjoule recur --out "$2/seed$seed" --seed $seed --policy zeus --num_recurrence 4 --beta_knob inf \
        --b_min 16 --b_max 128 --b_0 128 --lr_0 2e-4 --target_metric 0.74 --max_epochs 16 -- \
        python "$(dirname "$0")/../capriccio/train.py" --zeus --device cpu --data_dir "$1" --slice_number 1 \
        --model_name_or_path google/bert_uncased_L-2_H-128_A-2 --max_length 32 --out '{out}' \
        --batch_size '{batch_size}' --learning_rate '{learning_rate}' --num_train_epochs '{epochs}' --seed '{seed}'
done
perjoule data zeus-traces --from "$2"/seed* --out "$2/trace" --gpu cpu --dataset capriccio --model bert_tiny
