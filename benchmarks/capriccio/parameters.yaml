# Fine-tuning BERT on Capriccio. ../gpt2/common.yaml explains the notation.
parameterset:
  name: modelParameter
  parameter:
    # The tag synthetic downloads nothing, so its models have random weights.
    - name: usual_model
      mode: python
      _: >-
        (('bert-base-uncased', 'google/bert_uncased_L-2_H-128_A-2'), ('random-bert-base', 'random-bert-tiny'))
        [$suite.synthetic][$suite.tiny]
    - {name: model_name_or_path, mode: python, _: "$suite.text('model_name_or_path', '$usual_model')"}
    # The folder of slices. Without it: that of `perjoule data capriccio`, else generated text.
    - {name: datadir,          mode: python, _: "$suite.text('datadir', '')"}
    # With a train_file there is no slice, and Capriccio's target does not apply.
    - {name: own_text,         mode: python, _: "$suite.given('train_file')"}
    - {name: slice_number,     mode: python, _: "$suite.count('slice_number', '' if $own_text else $suite.sweep(9, 38))"}
    - {name: target_metric,    mode: python, _: "$suite.number('target_metric', '' if $own_text else 0.84)"}
    - {name: learning_rate,    mode: python, _: "$suite.number('learning_rate', 0.0002 if $suite.tiny else 0.00005)"}

    # A rehearsal of the base model takes a few steps, unless its length is set.
    - name: brief
      mode: python
      _: "$suite.shrunk(False, to=not ($suite.tiny or $suite.given('model_name_or_path', 'epochs', 'steps', 'duration')))"
    - {name: on_ipus,          mode: python, _: "$suite.device == 'ipu'"}
    - {name: batch_size,       mode: python, _: "$suite.count('batch_size', $suite.sweep(4, 16) if $on_ipus or $brief else $suite.sweep(32, 128))"}
    - {name: gas,              mode: python, _: "$suite.count('gas', '' if $suite.given('global_batch_size') else 8 if $on_ipus else 1)"}
    - {name: steps,            mode: python, _: "$suite.count('steps', 4 if $brief else 0)"}
    - {name: max_eval_samples, mode: python, _: "$suite.count('max_eval_samples', 128 if $brief else 0)"}
    - {name: synthetic_rows,   mode: python, _: "$suite.count('synthetic_rows', '' if $own_text else 6250 if $suite.tiny or $suite.device == 'cpu' else 500000)"}

    - {name: usual_tasks,      _: 1}
    - {name: num_instances,    mode: python, _: "$suite.count('num_instances', 1)"}
    - {name: ipus_per_replica, mode: python, _: "$suite.count('ipus_per_replica', 1 if $suite.tiny else 4)"}
    - {name: matmul_prop,      mode: python, _: "$suite.text('matmul_prop', ' '.join(['0.25'] * min(64, $ipus_per_replica)))"}

    # `make generate` writes the rest of this list from the declarations. To change a line, move it above.
    - {name: precision, mode: python, _: "$suite.text('precision', '')"}  # default: the 16-bit type the hardware has, else fp32
    - {name: implementation, mode: python, _: "$suite.text('implementation', 'tuned')"}  # the fast step, or plain PyTorch with the same mathematics
    - {name: sequence_length, mode: python, _: "$suite.count('sequence_length', 128, least=3)"}  # longer texts are cut
    - {name: device_iter, mode: python, _: "$suite.count('device_iter', 1)"}  # updates per timed step
    - {name: global_batch_size, mode: python, _: "$suite.count('global_batch_size', '')"}  # sequences per timed step, over all devices
    - {name: epochs, mode: python, _: "$suite.count('epochs', 3)"}  # passes over the data, at most
    - {name: duration, mode: python, _: "$suite.number('duration', '')"}  # measure this many seconds and at least 3 steps; overrides --epochs
    - {name: warmup_steps, mode: python, _: "$suite.count('warmup_steps', 2, least=0)"}  # steps before the window
    - {name: optimizer, mode: python, _: "$suite.text('optimizer', 'AdamW')"}  # the optimiser
    - {name: lr_schedule, mode: python, _: "$suite.text('lr_schedule', 'constant')"}  # decay after warm-up
    - {name: lr_warmup, mode: python, _: "$suite.text('lr_warmup', '0.0')"}  # share of the schedule spent warming up
    - {name: weight_decay, mode: python, _: "$suite.text('weight_decay', '0.0')"}  # applied to matrices only
    - {name: clip_grad, mode: python, _: "$suite.text('clip_grad', '0.0')"}  # largest gradient norm; 0 turns clipping off
    - {name: dropout, mode: python, _: "$suite.text('dropout', '')"}  # dropout probability; default: the model's
    - {name: loss_scaling, mode: python, _: "$suite.number('loss_scaling', 64.0)"}  # fp16 loss scale: fixed on IPUs, the start on GPUs
    - {name: seed, mode: python, _: "$suite.count('seed', 42, least=0)"}  # for weights, data order and dropout
    - {name: replication_fact, mode: python, _: "$suite.count('replication_fact', 1)"}  # replicas in each instance
    - {name: layers_per_ipu, mode: python, _: "$suite.text('layers_per_ipu', '')"}  # default: even, none on IPU 0
    - {name: replicated_tensor_sharding, mode: python, _: "$suite.text('replicated_tensor_sharding', 'True')"}  # shard optimiser state over replicas
    - {name: recompute_checkpoint_every_layer, mode: python, _: "$suite.text('recompute_checkpoint_every_layer', 'True')"}  # keep only each layer's output
    - {name: enable_half_partials, mode: python, _: "$suite.text('enable_half_partials', 'True')"}  # accumulate products in fp16
    - {name: cuda_graphs, mode: python, _: "$suite.text('cuda_graphs', '')"}  # replay each micro batch as a CUDA graph; default: where a GPU holds the model
    - {name: train_file, mode: python, _: "$suite.text('train_file', '')"}  # JSON lines with `text` and `label`, in place of a slice
    - {name: dev_file, mode: python, _: "$suite.text('dev_file', '')"}  # evaluated after each epoch
    - {name: test_file, mode: python, _: "$suite.text('test_file', '')"}  # evaluated once, at the end
    - {name: pad_to_max_length, mode: python, _: "$suite.text('pad_to_max_length', 'False')"}  # give every row that length, as IPUs always do
    - {name: zeus, mode: python, _: "$suite.text('zeus', 'False')"}  # find the cheapest power limit while training; see the ZEUS_* variables
    - {name: profile, mode: python, _: "$suite.text('profile', 'False')"}  # write Zeus's power and time files, to ZEUS_LOG_PREFIX
    - {name: output_dir, mode: python, _: "$suite.text('output_dir', '')"}  # save the fine-tuned model in this new folder
