# What the tuner is asked about GPT-2. common.yaml explains the notation.
parameterset:
  name: modelParameter
  init_with: ../benchmarks/tuner.yaml
  parameter:
    - {name: llm_model_size,    mode: python, _: "$suite.size('llm_model_size', '117M')"}
    # The large models have the benchmark's devices, and 64 sequences for each copy of its layout.
    - {name: usual_tasks,       mode: python, _: "{'13B': 32, '175B': 512}.get('$llm_model_size', 1)"}
    - name: global_batch_size
      mode: python
      _: "$suite.count('global_batch_size', $suite.shrunk({'13B': 256, '175B': 512}.get('$llm_model_size', ''), to=4 * $tasks))"
    - {name: layers_per_ipu,    mode: python, _: "$suite.text('layers_per_ipu', '')", separator: ""}
    - {name: matmul_prop,       mode: python, _: "$suite.text('matmul_prop', '')", separator: ""}
    - {name: num_instances,     mode: python, _: "$suite.count('num_instances', 1)"}

    # `make generate` writes the rest of this list from the declarations. To change a line, move it above.
    - {name: replication_fact, mode: python, _: "$suite.count('replication_fact', 1)"}  # replicas in each instance
    - {name: ipus_per_replica, mode: python, _: "$suite.count('ipus_per_replica', 4)"}  # IPUs in one pipeline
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
