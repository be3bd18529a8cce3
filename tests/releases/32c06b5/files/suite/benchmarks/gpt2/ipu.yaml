# GPT-2 on IPUs, with CARAML's names and defaults. common.yaml explains the notation.
parameterset:
  name: modelParameter
  init_with: ../benchmarks/gpt2/common.yaml
  parameter:
    - {name: sequence_length,  mode: python, _: "$suite.count('sequence_length', $suite.shrunk($full_length, to=64))"}
    - {name: batch_size,       mode: python, _: "$suite.count('batch_size', 1)"}
    - {name: usual_gas,        mode: python, _: "$suite.shrunk(128, to=2)"}
    - {name: device_iter,      mode: python, _: "$suite.count('device_iter', 4)"}
    - {name: num_instances,    mode: python, _: "$suite.count('num_instances', 1)"}
    - {name: matmul_prop,      mode: python, _: "$suite.text('matmul_prop', ' '.join(['0.15'] * min(64, $ipus_per_replica)))"}

    # On a CPU there are no IPUs to count: each task is one replica.
    - {name: usual_tasks,      _: 1}
    - {name: data_parallel,    mode: python, _: "$num_instances * $replication_fact if $suite.device == 'ipu' else $tasks"}
    - {name: total_devices,    mode: python, _: "$data_parallel * ($ipus_per_replica if $suite.device == 'ipu' else 1)"}

    # `make generate` writes the rest of this list from the declarations. To change a line, move it above.
    - {name: replication_fact, mode: python, _: "$suite.count('replication_fact', 1)"}  # replicas in each instance
    - {name: ipus_per_replica, mode: python, _: "$suite.count('ipus_per_replica', 4)"}  # IPUs in one pipeline
    - {name: layers_per_ipu, mode: python, _: "$suite.text('layers_per_ipu', '')"}  # default: even, none on IPU 0
    - {name: replicated_tensor_sharding, mode: python, _: "$suite.text('replicated_tensor_sharding', 'True')"}  # shard optimiser state over replicas
    - {name: recompute_checkpoint_every_layer, mode: python, _: "$suite.text('recompute_checkpoint_every_layer', 'True')"}  # keep only each layer's output
    - {name: enable_half_partials, mode: python, _: "$suite.text('enable_half_partials', 'True')"}  # accumulate products in fp16
    - {name: embedding_serial_fact, mode: python, _: "$suite.count('embedding_serial_fact', 4)"}  # slices of the head's product
    - {name: remap_logit, mode: python, _: "$suite.text('remap_logit', 'True')"}  # accepted for CARAML's scripts; changes nothing
    - {name: enable_sequence_serialized, mode: python, _: "$suite.text('enable_sequence_serialized', 'True')"}  # compute the loss in chunks of 128 rows
    - {name: nhidden, mode: python, _: "$suite.count('nhidden', '')"}  # the model's width; default: the size's
    - {name: nlayers, mode: python, _: "$suite.count('nlayers', '')"}  # its layers; default: the size's
    - {name: nheads, mode: python, _: "$suite.count('nheads', '')"}  # its attention heads; default: the size's
    - {name: position_embedding, mode: python, _: "$suite.text('position_embedding', '')"}  # default: learned
