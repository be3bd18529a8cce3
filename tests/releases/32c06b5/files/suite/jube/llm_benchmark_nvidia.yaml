# GPT-2 on NVIDIA GPUs.
#
#   jube run llm_benchmark_nvidia.yaml [--tag 800M A100]
#   jube continue llm_benchmark_nvidia_run
#   jube result -a llm_benchmark_nvidia_run
#
# Set or sweep any parameter from the environment: PERJOULE_NODES=1,2,4 jube run ...
# PERJOULE_SITE names your cluster's file. With no Slurm and no GPU, this rehearses on the CPU.
name: gpt2
outpath: llm_benchmark_nvidia_run
comment: GPT-2 throughput and energy on NVIDIA GPUs

parameterset:
  - {name: systemInfo,      init_with: ../platform/system.yaml}
  - {name: systemParameter, init_with: ../platform/system.yaml}
  - {name: executeset,      init_with: ../platform/system.yaml}
  - {name: modelParameter,  init_with: ../benchmarks/gpt2/nvidia.yaml}

step:       !include shared/steps.yaml:["step"]
patternset: !include shared/table.yaml:["patternset"]
analyser:   !include shared/table.yaml:["analyser"]
result:     !include shared/table.yaml:["result"]
