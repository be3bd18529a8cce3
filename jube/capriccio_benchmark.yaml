# Time and energy for BERT to reach an accuracy on Capriccio, on GPUs, IPUs or CPUs.
#
#   jube run capriccio_benchmark.yaml [--tag H100 synthetic]
#   jube continue capriccio_benchmark_run
#   jube result -a capriccio_benchmark_run
#
# Set or sweep any parameter from the environment: PERJOULE_SLICE_NUMBER=1,19,38 jube run ...
# PERJOULE_SITE names your cluster's file. With no Slurm and no accelerator, this rehearses on the CPU.
name: capriccio
outpath: capriccio_benchmark_run
comment: BERT fine-tuning, time and energy to an accuracy

parameterset:
  - {name: systemInfo,      init_with: ../platform/system.yaml}
  - {name: systemParameter, init_with: ../platform/system.yaml}
  - {name: executeset,      init_with: ../platform/system.yaml}
  - {name: modelParameter,  init_with: ../benchmarks/capriccio/parameters.yaml}

step:       !include shared/steps.yaml:["step"]
patternset: !include shared/table.yaml:["patternset"]
analyser:   !include shared/table.yaml:["analyser"]

result:
  tag: "!container"
  use: analyse
  table:
    name: result
    style: csv
    sort: jube_wp_id_benchmark
    column:
      - {title: "JobID", _: row_job_id}
      - {title: "System", _: row_system}
      - {title: "Version", _: row_system_version}
      - {title: "Queue", _: row_queue}
      - {title: "JobTime", _: row_timelimit}
      - {title: "Model", _: row_model}
      - {title: "Dataset", _: row_dataset}
      - {title: "Slice", _: row_slice}
      - {title: "TrainRows", _: row_train_rows}
      - {title: "Nodes", _: row_nodes}
      - {title: "Devices", _: row_devices}
      - {title: "BatchSize", _: row_batch_size}
      - {title: "GlobalBatchSize", _: row_global_batch_size}
      - {title: "Status", _: row_status}
      - {title: "Accuracy", _: row_accuracy}
      - {title: "MajorityBaseline", _: row_majority_baseline}
      - {title: "Target", _: row_target}
      - {title: "TargetReached", _: row_target_reached}
      - {title: "Epochs", _: row_epochs}
      - {title: "TimeToTarget(s)", _: row_time_to_target_s}
      - {title: "EnergyToTarget(Wh)", _: row_energy_to_target_wh}
      - {title: "Samples/second", _: row_samples_per_second}
      - {title: "Loss", _: row_loss}
      - {title: "Energy(Wh)", _: row_energy_wh}
      - {title: "Power/Device(W)", _: row_power_per_device_w}
      - {title: "Samples/Wh", _: row_samples_per_wh}
      - {title: "EnergySource", _: row_energy_source}
      - {title: "EnergyQuality", _: row_energy_quality}
      - {title: "PowerLimit(W)", _: row_power_limit_w}
      - {title: "EnergyFile", _: row_energy_file}
      - {title: "EvalSubsetRows", _: row_eval_subset_rows}
      - {title: "ThroughputQuality", _: row_throughput_quality}
      - {title: "Time/Iteration(s)", _: row_time_per_iteration_s}
      - {title: "Hosts", _: row_run_hosts}
      - {title: "Date", _: row_run_date}
      - {title: "NodeEnergy(Wh)", _: row_node_energy_wh}
