# The tuner, as one job: it finds GPT-2's best layout for the job's nodes by short trials inside it.
#
#   PERJOULE_NODES=2 jube run tune.yaml [--tag 800M A100]
#   jube continue tune_run
#   jube result -a tune_run
#
# Set any parameter from the environment: PERJOULE_OBJECTIVE=tokens-per-wh PERJOULE_SHARDING_STAGE=0,1 jube run ...
# PERJOULE_SITE names your cluster's file. With no Slurm and no accelerator, this rehearses on the CPU.
name: tune
outpath: tune_run
comment: The best layout of GPT-2 that fits

parameterset:
  - {name: systemInfo,      init_with: ../platform/system.yaml}
  - {name: systemParameter, init_with: ../platform/system.yaml}
  - {name: executeset,      init_with: ../platform/system.yaml}
  - {name: modelParameter,  init_with: ../benchmarks/gpt2/tune.yaml}

# shared/steps.yaml explains the notation.
step:
  - name: benchmark
    use: [systemInfo, systemParameter, executeset, modelParameter]
    do:
      - {active: $suite.plan_or_poll(), done_file: ready, _: ../../python -m perjoule.cli.step submit $jube_wp_id}
  - name: answer
    depend: benchmark
    do:
      - ../../python -m perjoule.cli.step answer benchmark

patternset:
  name: row
  pattern:
    - {name: row_job_id,            _: "^job_id: (.*)"}
    - {name: row_system,            _: "^system: (.*)"}
    - {name: row_model_size,        _: "^model_size: (.*)"}
    - {name: row_nodes,             _: "^nodes: (.*)"}
    - {name: row_devices,           _: "^devices: (.*)"}
    - {name: row_global_batch_size, _: "^tuned_global_batch_size: (.*)"}
    - {name: row_objective,         _: "^objective: (.*)"}
    - {name: row_trials,            _: "^trials: (.*)"}
    - {name: row_finished,          _: "^finished: (.*)"}
    - {name: row_verdict,           _: "^verdict: (.*)"}
    - {name: row_tensor_parallel,   _: "^tuned_tensor_parallel: (.*)"}
    - {name: row_pipeline_parallel, _: "^tuned_pipeline_parallel: (.*)"}
    - {name: row_sharding_stage,    _: "^tuned_sharding_stage: (.*)"}
    - {name: row_batch_size,        _: "^tuned_batch_size: (.*)"}
    - {name: row_recompute_layers,  _: "^tuned_recompute_layers: (.*)"}
    - {name: row_layers_per_ipu,    _: "^tuned_layers_per_ipu: (.*)"}
    - {name: row_matmul_proportion, _: "^tuned_matmul_proportion: (.*)"}
    - {name: row_tokens_per_second, _: "^tokens_per_second: (.*)"}
    - {name: row_tokens_per_wh,     _: "^tokens_per_wh: (.*)"}
    - {name: row_energy_source,     _: "^energy_source: (.*)"}
    - {name: row_energy_quality,    _: "^energy_quality: (.*)"}
    - {name: row_peak_gib,          _: "^peak_gib: (.*)"}
    - {name: row_command,           _: "^command: (.*)"}
    - {name: row_steadiness,        _: "^throughput_quality: (.*)"}
    - {name: row_run_hosts,         _: "^run_hosts: (.*)"}
    - {name: row_run_date,          _: "^run_date: (.*)"}

analyser:
  name: analyse
  use: row
  analyse:
    - {step: benchmark, file: stdout}
    - {step: answer,    file: stdout}

result:
  use: analyse
  table:
    name: result
    style: csv
    sort: jube_wp_id_benchmark
    column:
      - {title: JobID,            _: row_job_id}
      - {title: System,           _: row_system}
      - {title: ModelSize,        _: row_model_size}
      - {title: Nodes,            _: row_nodes}
      - {title: Devices,          _: row_devices}
      - {title: GlobalBatchSize,  _: row_global_batch_size}
      - {title: Objective,        _: row_objective}
      - {title: Trials,           _: row_trials}
      - {title: Finished,         _: row_finished}
      - {title: Verdict,          _: row_verdict}
      - {title: TensorParallel,   _: row_tensor_parallel}
      - {title: PipelineParallel, _: row_pipeline_parallel}
      - {title: Sharding,         _: row_sharding_stage}
      - {title: BatchSize,        _: row_batch_size}
      - {title: RecomputeLayers,  _: row_recompute_layers}
      - {title: LayersPerIPU,     _: row_layers_per_ipu}
      - {title: MatmulProportion, _: row_matmul_proportion}
      - {title: Tokens/second,    _: row_tokens_per_second}
      - {title: Tokens/Wh,        _: row_tokens_per_wh}
      - {title: EnergySource,     _: row_energy_source}
      - {title: EnergyQuality,    _: row_energy_quality}
      - {title: PeakMemory(GiB),  _: row_peak_gib}
      - {title: Command,          _: row_command}
      - {title: ThroughputQuality, _: row_steadiness}
      - {title: Hosts,            _: row_run_hosts}
      - {title: Date,             _: row_run_date}
