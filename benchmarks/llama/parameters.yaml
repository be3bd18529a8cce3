# Llama on GPUs. ../gpt2/common.yaml explains the notation.
# The layouts fit GPUs with 80 GB. With model_config, the size still chooses the layout.
parameterset:
  name: modelParameter
  init_with: ../benchmarks/gpt2/common.yaml
  parameter:
    - {name: llm_model_size,   mode: python, _: "$suite.size('llm_model_size', $suite.shrunk('1B', to='tiny'))"}
    # 0 is the model's own length, up to 8192.
    - {name: sequence_length,  mode: python, _: "$suite.count('sequence_length', $suite.shrunk(0, to=128))"}
    - {name: few_steps,        mode: python, _: "min(8, 6144 // ($global_batch_size * ($sequence_length or 8192))) or 1"}
    - {name: usual_tasks,      mode: python, _: "{'8B': 8, '70B': 64}.get('$llm_model_size', 1)"}
    - {name: tp_size,          mode: python, _: "$suite.count('tp_size', {'70B': 4}.get('$llm_model_size', 1))"}
    - {name: pp_size,          mode: python, _: "$suite.count('pp_size', 1)"}
    - {name: sharding_stage,   mode: python, _: "$suite.count('sharding_stage', {'8B': 3, '70B': 3}.get('$llm_model_size', 0), least=0)"}
    # Left empty, it is the fewest layers with which the job fits the GPUs' memory.
    - {name: recompute_layers, mode: python, _: "$suite.count('recompute_layers', {'70B': ''}.get('$llm_model_size', 0), least=0)"}
    - {name: device_memory_gib, mode: python, _: "$suite.site['device_memory_gib']"}
    - {name: batch_size,       mode: python, _: "$suite.count('batch_size', 1)"}
    # The global batch stays at 32 for as long as the devices allow.
    - {name: usual_gas,        mode: python, _: "$suite.shrunk(32 // $sequences_per_gas or 1, to=1)"}
    - {name: device_iter,      mode: python, _: "$suite.count('device_iter', 1)"}
    - {name: total_devices,    mode: python, _: "$tasks"}
    - {name: data_parallel,    mode: python, _: "$tasks // ($tp_size * $pp_size) or 1"}

    # `make generate` writes the rest of this list from the declarations. To change a line, move it above.
    - {name: model_config, mode: python, _: "$suite.text('model_config', '')"}  # a Hugging Face config.json, folder or name, in place of the size's shape
