# The result table. Every cell is a `name: value` line: first from the submission, so that a waiting job
# has a row, then from combine_energy. A missing line is a blank cell. Nothing is computed here, because
# JUBE 2.5.1 gives up the whole table when a derived number lacks its input.
patternset:
  name: row
  pattern:
    # `make generate` writes one pattern for each column of the tables that use this set.
    - {name: row_job_id, _: "^job_id: (.*)"}
    - {name: row_system, _: "^system: (.*)"}
    - {name: row_system_version, _: "^system_version: (.*)"}
    - {name: row_queue, _: "^queue: (.*)"}
    - {name: row_timelimit, _: "^timelimit: (.*)"}
    - {name: row_model, _: "^model: (.*)"}
    - {name: row_model_size, _: "^model_size: (.*)"}
    - {name: row_dataset, _: "^dataset: (.*)"}
    - {name: row_nodes, _: "^nodes: (.*)"}
    - {name: row_devices, _: "^devices: (.*)"}
    - {name: row_data_parallel, _: "^data_parallel: (.*)"}
    - {name: row_ipus_per_replica, _: "^ipus_per_replica: (.*)"}
    - {name: row_tensor_parallel, _: "^tensor_parallel: (.*)"}
    - {name: row_pipeline_parallel, _: "^pipeline_parallel: (.*)"}
    - {name: row_sharding_stage, _: "^sharding_stage: (.*)"}
    - {name: row_global_batch_size, _: "^global_batch_size: (.*)"}
    - {name: row_time_per_iteration_s, _: "^time_per_iteration_s: (.*)"}
    - {name: row_tokens_per_second, _: "^tokens_per_second: (.*)"}
    - {name: row_energy_file, _: "^energy_file: (.*)"}
    - {name: row_status, _: "^status: (.*)"}
    - {name: row_sequence_length, _: "^sequence_length: (.*)"}
    - {name: row_samples_per_second, _: "^samples_per_second: (.*)"}
    - {name: row_tflops_per_device, _: "^tflops_per_device: (.*)"}
    - {name: row_mfu_percent, _: "^mfu_percent: (.*)"}
    - {name: row_loss, _: "^loss: (.*)"}
    - {name: row_energy_wh, _: "^energy_wh: (.*)"}
    - {name: row_power_per_device_w, _: "^power_per_device_w: (.*)"}
    - {name: row_tokens_per_wh, _: "^tokens_per_wh: (.*)"}
    - {name: row_energy_source, _: "^energy_source: (.*)"}
    - {name: row_energy_quality, _: "^energy_quality: (.*)"}
    - {name: row_power_limit_w, _: "^power_limit_w: (.*)"}
    - {name: row_precision, _: "^precision: (.*)"}
    - {name: row_throughput_quality, _: "^throughput_quality: (.*)"}
    - {name: row_run_hosts, _: "^run_hosts: (.*)"}
    - {name: row_run_date, _: "^run_date: (.*)"}
    - {name: row_node_energy_wh, _: "^node_energy_wh: (.*)"}
    - {name: row_slice, _: "^slice: (.*)"}
    - {name: row_train_rows, _: "^train_rows: (.*)"}
    - {name: row_batch_size, _: "^batch_size: (.*)"}
    - {name: row_accuracy, _: "^accuracy: (.*)"}
    - {name: row_majority_baseline, _: "^majority_baseline: (.*)"}
    - {name: row_target, _: "^target: (.*)"}
    - {name: row_target_reached, _: "^target_reached: (.*)"}
    - {name: row_epochs, _: "^epochs: (.*)"}
    - {name: row_time_to_target_s, _: "^time_to_target_s: (.*)"}
    - {name: row_energy_to_target_wh, _: "^energy_to_target_wh: (.*)"}
    - {name: row_samples_per_wh, _: "^samples_per_wh: (.*)"}
    - {name: row_eval_subset_rows, _: "^eval_subset_rows: (.*)"}

analyser:
  name: analyse
  tag: "!container"
  use: row
  analyse:
    - {step: benchmark,      file: stdout}
    - {step: combine_energy, file: stdout}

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
      - {title: "ModelSize", _: row_model_size}
      - {title: "Dataset", _: row_dataset}
      - {title: "Nodes", _: row_nodes}
      - {title: "Devices", _: row_devices}
      - {title: "DataParallel", _: row_data_parallel}
      - {title: "IPU/replica", _: row_ipus_per_replica, tag: ipu_columns}
      - {title: "TensorParallel", _: row_tensor_parallel, tag: "!ipu_columns"}
      - {title: "PipelineParallel", _: row_pipeline_parallel, tag: "!ipu_columns"}
      - {title: "Sharding", _: row_sharding_stage, tag: "!ipu_columns"}
      - {title: "GlobalBatchSize", _: row_global_batch_size}
      - {title: "Time/Iteration(s)", _: row_time_per_iteration_s}
      - {title: "Tokens/second", _: row_tokens_per_second}
      - {title: "EnergyFile", _: row_energy_file}
      - {title: "Status", _: row_status}
      - {title: "SequenceLength", _: row_sequence_length}
      - {title: "Samples/second", _: row_samples_per_second}
      - {title: "TFLOPs/Device", _: row_tflops_per_device}
      - {title: "MFU(%)", _: row_mfu_percent}
      - {title: "Loss", _: row_loss}
      - {title: "Energy(Wh)", _: row_energy_wh}
      - {title: "Power/Device(W)", _: row_power_per_device_w}
      - {title: "Tokens/Wh", _: row_tokens_per_wh}
      - {title: "EnergySource", _: row_energy_source}
      - {title: "EnergyQuality", _: row_energy_quality}
      - {title: "PowerLimit(W)", _: row_power_limit_w}
      - {title: "Precision", _: row_precision}
      - {title: "ThroughputQuality", _: row_throughput_quality}
      - {title: "Hosts", _: row_run_hosts}
      - {title: "Date", _: row_run_date}
      - {title: "NodeEnergy(Wh)", _: row_node_energy_wh}
