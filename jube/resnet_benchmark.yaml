# ResNet. This script is generated from the workload's declaration; `perjoule init` gives you a copy to edit.
#
#   jube run resnet_benchmark.yaml [--tag ...]
#   jube continue resnet_benchmark_run
#   jube result -a resnet_benchmark_run
#
# Set or sweep any parameter from the environment: PERJOULE_NODES=1,2 jube run ...
name: "resnet"
outpath: "resnet_benchmark_run"

parameterset:
  - {name: systemInfo,      init_with: ../platform/system.yaml}
  - {name: systemParameter, init_with: ../platform/system.yaml}
  - {name: executeset,      init_with: ../platform/system.yaml}
  - name: modelParameter
    parameter:
    - {name: usual_tasks,   _: 1}
    - {name: brief,         _: "False"}  # nothing is shrunk on a machine without an accelerator
    - {name: num_instances, mode: python, _: "$suite.count('num_instances', 1)"}
    - {name: precision, mode: python, _: "$suite.text('precision', '')"}  # default: the 16-bit type the hardware has, else fp32
    - {name: implementation, mode: python, _: "$suite.text('implementation', 'tuned')"}  # the fast step, or plain PyTorch with the same mathematics
    - {name: batch_size, mode: python, _: "$suite.count('batch_size', 0, least=0)"}  # images in a micro batch; 0: 128 on a GPU, 8 on a CPU
    - {name: gas, mode: python, _: "$suite.count('gas', '')"}  # micro batches per update; default: from --global-batch-size, else 1
    - {name: global_batch_size, mode: python, _: "$suite.count('global_batch_size', '')"}  # images per timed step, over all devices
    - {name: steps, mode: python, _: "$suite.count('steps', '')"}  # measure this many steps; overrides --epochs
    - {name: duration, mode: python, _: "$suite.number('duration', '')"}  # measure this many seconds and at least 3 steps; overrides --epochs
    - {name: warmup_steps, mode: python, _: "$suite.count('warmup_steps', 2, least=0)"}  # steps before the window
    - {name: optimizer, mode: python, _: "$suite.text('optimizer', 'AdamW')"}  # the optimiser
    - {name: learning_rate, mode: python, _: "$suite.number('learning_rate', 0.00015)"}  # peak learning rate
    - {name: lr_schedule, mode: python, _: "$suite.text('lr_schedule', 'cosine')"}  # decay after warm-up
    - {name: lr_warmup, mode: python, _: "$suite.text('lr_warmup', '0.01')"}  # share of the schedule spent warming up
    - {name: weight_decay, mode: python, _: "$suite.text('weight_decay', '0.01')"}  # applied to matrices only
    - {name: clip_grad, mode: python, _: "$suite.text('clip_grad', '1.0')"}  # largest gradient norm; 0 turns clipping off
    - {name: loss_scaling, mode: python, _: "$suite.number('loss_scaling', 1024.0)"}  # fp16 loss scale: fixed on IPUs, the start on GPUs
    - {name: seed, mode: python, _: "$suite.count('seed', 42, least=0)"}  # for weights, data order and dropout
    - {name: compile, mode: python, _: "$suite.text('compile', '')"}  # use torch.compile; default: in the tuned decoder on GPUs
    - {name: cuda_graphs, mode: python, _: "$suite.text('cuda_graphs', '')"}  # replay each micro batch as a CUDA graph; default: where a GPU holds the model
    - {name: model, mode: python, _: "$suite.size('model', '50')"}  # ResNet-50, or a tiny network to try the path

step:     !include shared/steps.yaml:["step"]
analyser: !include shared/table.yaml:["analyser"]

patternset:
  name: row
  pattern:
    - {name: row_job_id, _: "^job_id: (.*)"}
    - {name: row_system, _: "^system: (.*)"}
    - {name: row_system_version, _: "^system_version: (.*)"}
    - {name: row_queue, _: "^queue: (.*)"}
    - {name: row_timelimit, _: "^timelimit: (.*)"}
    - {name: row_dataset, _: "^dataset: (.*)"}
    - {name: row_nodes, _: "^nodes: (.*)"}
    - {name: row_model, _: "^model: (.*)"}
    - {name: row_devices, _: "^devices: (.*)"}
    - {name: row_batch_size, _: "^batch_size: (.*)"}
    - {name: row_global_batch_size, _: "^global_batch_size: (.*)"}
    - {name: row_precision, _: "^precision: (.*)"}
    - {name: row_status, _: "^status: (.*)"}
    - {name: row_images_per_second, _: "^images_per_second: (.*)"}
    - {name: row_images_per_wh, _: "^images_per_wh: (.*)"}
    - {name: row_power_per_device_w, _: "^power_per_device_w: (.*)"}
    - {name: row_energy_wh, _: "^energy_wh: (.*)"}
    - {name: row_power_limit_w, _: "^power_limit_w: (.*)"}
    - {name: row_time_per_iteration_s, _: "^time_per_iteration_s: (.*)"}
    - {name: row_loss, _: "^loss: (.*)"}
    - {name: row_energy_source, _: "^energy_source: (.*)"}
    - {name: row_energy_quality, _: "^energy_quality: (.*)"}
    - {name: row_energy_file, _: "^energy_file: (.*)"}
    - {name: row_throughput_quality, _: "^throughput_quality: (.*)"}
    - {name: row_run_hosts, _: "^run_hosts: (.*)"}
    - {name: row_run_date, _: "^run_date: (.*)"}
    - {name: row_node_energy_wh, _: "^node_energy_wh: (.*)"}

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
      - {title: "Dataset", _: row_dataset}
      - {title: "Nodes", _: row_nodes}
      - {title: "Model", _: row_model}
      - {title: "Devices", _: row_devices}
      - {title: "BatchSize", _: row_batch_size}
      - {title: "GlobalBatchSize", _: row_global_batch_size}
      - {title: "Precision", _: row_precision}
      - {title: "Status", _: row_status}
      - {title: "Images/second", _: row_images_per_second}
      - {title: "Images/Wh", _: row_images_per_wh}
      - {title: "Power/Device(W)", _: row_power_per_device_w}
      - {title: "Energy(Wh)", _: row_energy_wh}
      - {title: "PowerLimit(W)", _: row_power_limit_w}
      - {title: "Time/Iteration(s)", _: row_time_per_iteration_s}
      - {title: "Loss", _: row_loss}
      - {title: "EnergySource", _: row_energy_source}
      - {title: "EnergyQuality", _: row_energy_quality}
      - {title: "EnergyFile", _: row_energy_file}
      - {title: "ThroughputQuality", _: row_throughput_quality}
      - {title: "Hosts", _: row_run_hosts}
      - {title: "Date", _: row_run_date}
      - {title: "NodeEnergy(Wh)", _: row_node_energy_wh}
