# What the tuner is asked about Llama. ../gpt2/common.yaml explains the notation.
parameterset:
  name: modelParameter
  init_with: ../benchmarks/tuner.yaml
  parameter:
    - {name: llm_model_size,    mode: python, _: "$suite.size('llm_model_size', $suite.shrunk('1B', to='tiny'))"}
    # The large models have the benchmark's devices.
    - {name: usual_tasks,       mode: python, _: "{'8B': 8, '70B': 64}.get('$llm_model_size', 1)"}
    - {name: global_batch_size, mode: python, _: "$suite.count('global_batch_size', $suite.shrunk('', to=4 * $tasks))"}

    # `make generate` writes the rest of this list from the declarations. To change a line, move it above.
    - {name: model_config, mode: python, _: "$suite.text('model_config', '')"}  # a Hugging Face config.json, folder or name, in place of the size's shape
