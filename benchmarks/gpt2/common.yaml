# What the IPU and the NVIDIA benchmark share.
#
# `$suite.count('seed', 42)` is PERJOULE_SEED if that is set, else 42. `$suite.shrunk(a, to=b)` is b in a
# rehearsal, else a. A plain value works too: {name: seed, _: "1,2,3"}. A default of 0 means not set.
parameterset:
  name: modelParameter
  parameter:
    - {name: llm_model_size, mode: python, _: "$suite.size('llm_model_size', '117M')"}
    - {name: full_length,    mode: python, _: "1024 if '$llm_model_size' in ('tiny', '117M') else 2048"}
    # The prefix of a Megatron .idx/.bin pair. Without it: prepared OSCAR, else Python's documentation.
    - {name: datadir,        mode: python, _: "$suite.text('datadir', '')"}

    # Setting the global batch size derives gas, and the other way round.
    - {name: asked_batch,    mode: python, _: "$suite.count('global_batch_size', 0)"}
    - {name: sequences_per_gas, mode: python, _: "$data_parallel * $batch_size * $device_iter"}
    - {name: gas,            mode: python, _: "$suite.count('gas', $asked_batch // $sequences_per_gas or $usual_gas)"}
    - {name: global_batch_size, mode: python, _: "$asked_batch or $gas * $sequences_per_gas"}

    # The window is 60 s unless steps, duration or epochs is set. A rehearsal's is a few thousand tokens.
    - {name: warmup_steps,   mode: python, _: "$suite.count('warmup_steps', $suite.shrunk(2, to=1), least=0)"}
    - {name: epochs,         mode: python, _: "$suite.count('epochs', 1)"}
    - {name: few_steps,      mode: python, _: "min(8, 6144 // ($global_batch_size * $sequence_length)) or 1"}
    - name: steps
      mode: python
      _: "$suite.count('steps', 0 if $suite.given('duration', 'epochs') else $suite.shrunk(0, to=$few_steps))"
    - {name: duration,       mode: python, _: "$suite.number('duration', 0 if $steps or $suite.given('epochs') else 60)"}

    # `make generate` writes the rest of this list from the declarations. To change a line, move it above.
    - {name: precision, mode: python, _: "$suite.text('precision', '')"}  # default: the 16-bit type the hardware has, else fp32
    - {name: implementation, mode: python, _: "$suite.text('implementation', 'tuned')"}  # the fast step, or plain PyTorch with the same mathematics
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
