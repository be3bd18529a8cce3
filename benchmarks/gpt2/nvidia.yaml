# GPT-2 on NVIDIA GPUs. common.yaml explains the notation.
# The 13B layout fits the smallest GPU that has a tag, the A100 with 40 GB. The 175B layout fits all the others.
parameterset:
  name: modelParameter
  init_with: ../benchmarks/gpt2/common.yaml
  parameter:
    - {name: sequence_length,  mode: python, _: "$suite.count('sequence_length', $suite.shrunk($full_length, to=128))"}
    - {name: usual_tasks,      mode: python, _: "{'13B': 32, '175B': 512}.get('$llm_model_size', 1)"}
    - {name: tp_size,          mode: python, _: "$suite.count('tp_size', {'13B': 4, '175B': 4}.get('$llm_model_size', 1))"}
    - {name: pp_size,          mode: python, _: "$suite.count('pp_size', {'13B': 2, '175B': 16}.get('$llm_model_size', 1))"}
    - {name: sharding_stage,   mode: python, _: "$suite.count('sharding_stage', {'13B': 1, '175B': 1}.get('$llm_model_size', 0), least=0)"}
    - {name: recompute_layers, mode: python, _: "$suite.count('recompute_layers', {'175B': 96}.get('$llm_model_size', 0), least=0)"}
    - {name: batch_size,       mode: python, _: "$suite.count('batch_size', {'13B': 1, '175B': 1}.get('$llm_model_size', 4))"}
    # Up to 800M the global batch stays at CARAML's 32 for as long as the devices allow.
    - name: usual_gas
      mode: python
      _: "$suite.shrunk({'13B': 64, '175B': 64}.get('$llm_model_size', 32 // $sequences_per_gas or 1), to=1)"
    - {name: device_iter,      _: 1}
    - {name: total_devices,    mode: python, _: "$tasks"}
    - {name: data_parallel,    mode: python, _: "$tasks // ($tp_size * $pp_size) or 1"}

    # `make generate` writes the rest of this list from the declarations. To change a line, move it above.
    - {name: nhidden, mode: python, _: "$suite.count('nhidden', '')"}  # the model's width; default: the size's
    - {name: nlayers, mode: python, _: "$suite.count('nlayers', '')"}  # its layers; default: the size's
    - {name: nheads, mode: python, _: "$suite.count('nheads', '')"}  # its attention heads; default: the size's
    - {name: position_embedding, mode: python, _: "$suite.text('position_embedding', '')"}  # default: learned
