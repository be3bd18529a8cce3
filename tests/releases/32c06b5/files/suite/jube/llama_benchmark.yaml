# Llama, Mistral and Qwen on GPUs.
#
#   jube run llama_benchmark.yaml [--tag 8B H100]
#   jube continue llama_benchmark_run
#   jube result -a llama_benchmark_run
#
# Set or sweep any parameter from the environment: PERJOULE_NODES=1,2,4 jube run ...
# PERJOULE_SITE names your cluster's file. With no Slurm and no GPU, this rehearses on the CPU.
name: llama
outpath: llama_benchmark_run
comment: Llama throughput and energy

parameterset:
  - {name: systemInfo,      init_with: ../platform/system.yaml}
  - {name: systemParameter, init_with: ../platform/system.yaml}
  - {name: executeset,      init_with: ../platform/system.yaml}
  - {name: modelParameter,  init_with: ../benchmarks/llama/parameters.yaml}

step:       !include shared/steps.yaml:["step"]
patternset: !include shared/table.yaml:["patternset"]
analyser:   !include shared/table.yaml:["analyser"]
result:     !include shared/table.yaml:["result"]
