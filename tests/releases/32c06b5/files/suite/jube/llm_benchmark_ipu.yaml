# GPT-2 on Graphcore IPUs.
#
#   jube run llm_benchmark_ipu.yaml [--tag 117M synthetic GC200]
#   jube continue llm_benchmark_ipu_run
#   jube result -a llm_benchmark_ipu_run
#
# Set or sweep any parameter from the environment: PERJOULE_GAS=16,32 jube run ...
# PERJOULE_SITE names your cluster's file. With no Slurm and no IPU, this rehearses on the CPU.
name: gpt2-ipu
outpath: llm_benchmark_ipu_run
comment: GPT-2 throughput and energy on IPUs
selection: {tag: ipu_columns}

parameterset:
  - {name: systemInfo,      init_with: ../platform/system.yaml}
  - {name: systemParameter, init_with: ../platform/system.yaml}
  - {name: executeset,      init_with: ../platform/system.yaml}
  - {name: modelParameter,  init_with: ../benchmarks/gpt2/ipu.yaml}

step:       !include shared/steps.yaml:["step"]
patternset: !include shared/table.yaml:["patternset"]
analyser:   !include shared/table.yaml:["analyser"]
result:     !include shared/table.yaml:["result"]
