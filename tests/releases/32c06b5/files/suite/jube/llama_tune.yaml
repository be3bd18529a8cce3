# The tuner for Llama, Mistral and Qwen. tune.yaml explains it.
#
#   jube run llama_tune.yaml [--tag 8B H100]
name: tune-llama
outpath: llama_tune_run
comment: The best layout of Llama that fits

parameterset:
  - {name: systemInfo,      init_with: ../platform/system.yaml}
  - {name: systemParameter, init_with: ../platform/system.yaml}
  - {name: executeset,      init_with: ../platform/system.yaml}
  - {name: modelParameter,  init_with: ../benchmarks/llama/tune.yaml}

step:       !include tune.yaml:["step"]
patternset: !include tune.yaml:["patternset"]
analyser:   !include tune.yaml:["analyser"]
result:     !include tune.yaml:["result"]
