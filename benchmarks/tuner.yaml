# What the tuner is asked, for any model. gpt2/common.yaml explains the notation.
# An empty value leaves the choice to `perjoule tune`.
parameterset:
  name: modelParameter
  parameter:
    - {name: sequence_length,   mode: python, _: "$suite.count('sequence_length', $suite.shrunk('', to=64))"}
    - {name: datadir,           mode: python, _: "$suite.text('datadir', '')"}

    # A trial's window.
    - {name: warmup_steps,      mode: python, _: "$suite.count('warmup_steps', $suite.shrunk(2, to=1), least=0)"}
    - {name: duration,          mode: python, _: "$suite.number('duration', 0)"}
    - {name: steps,             mode: python, _: "$suite.count('steps', 0 if $duration else $suite.shrunk(0, to=2))"}

    - {name: algorithm,         mode: python, _: "$suite.text('algorithm', 'auto')"}
    - {name: objective,         mode: python, _: "$suite.text('objective', 'throughput')"}
    - {name: max_slowdown,      mode: python, _: "$suite.text('max_slowdown', '')"}
    - {name: max_trials,        mode: python, _: "$suite.count('max_trials', '')"}
    - {name: max_minutes,       mode: python, _: "$suite.number('max_minutes', '')"}
    - {name: trial_timeout,     mode: python, _: "$suite.number('trial_timeout', '')"}
    - {name: rounds,            mode: python, _: "$suite.count('rounds', $suite.shrunk(3, to=2), least=0)"}
    # The folder of a tuning to resume.
    - {name: tune_dir,          mode: python, _: "$suite.text('tune_dir', '')", separator: ""}

    # The space. Here a comma makes no sweep: the values are those that the one job may try.
    - {name: batch_size,        mode: python, _: "$suite.text('batch_size', '')", separator: ""}
    - {name: tp_size,           mode: python, _: "$suite.text('tp_size', '')", separator: ""}
    - {name: pp_size,           mode: python, _: "$suite.text('pp_size', '')", separator: ""}
    - {name: sharding_stage,    mode: python, _: "$suite.text('sharding_stage', '')", separator: ""}
    - {name: recompute_layers,  mode: python, _: "$suite.text('recompute_layers', '')", separator: ""}

    - {name: device_iter,       mode: python, _: "$suite.count('device_iter', 4 if $suite.device == 'ipu' else 1)"}

    # `make generate` writes the rest of this list from the declarations. To change a line, move it above.
    - {name: precision, mode: python, _: "$suite.text('precision', '')"}  # default: the 16-bit type the hardware has, else fp32
    - {name: implementation, mode: python, _: "$suite.text('implementation', 'tuned')"}  # the fast step, or plain PyTorch with the same mathematics
    - {name: gas, mode: python, _: "$suite.count('gas', '')"}  # micro batches per update; default: from --global-batch-size, else 1
    - {name: epochs, mode: python, _: "$suite.count('epochs', '')"}  # measure this many passes over the data
    - {name: optimizer, mode: python, _: "$suite.text('optimizer', 'AdamW')"}  # the optimiser
    - {name: learning_rate, mode: python, _: "$suite.number('learning_rate', 0.00015)"}  # peak learning rate
    - {name: lr_schedule, mode: python, _: "$suite.text('lr_schedule', 'cosine')"}  # decay after warm-up
    - {name: lr_warmup, mode: python, _: "$suite.text('lr_warmup', '0.01')"}  # share of the schedule spent warming up
    - {name: weight_decay, mode: python, _: "$suite.text('weight_decay', '0.01')"}  # applied to matrices only
    - {name: clip_grad, mode: python, _: "$suite.text('clip_grad', '1.0')"}  # largest gradient norm; 0 turns clipping off
    - {name: dropout, mode: python, _: "$suite.text('dropout', '0.0')"}  # dropout probability
    - {name: loss_scaling, mode: python, _: "$suite.number('loss_scaling', 50000.0)"}  # fp16 loss scale: fixed on IPUs, the start on GPUs
    - {name: seed, mode: python, _: "$suite.count('seed', 42, least=0)"}  # for weights, data order and dropout
    - {name: compile, mode: python, _: "$suite.text('compile', '')"}  # use torch.compile; default: in the tuned decoder on GPUs
    - {name: cuda_graphs, mode: python, _: "$suite.text('cuda_graphs', '')"}  # replay each micro batch as a CUDA graph; default: where a GPU holds the model
