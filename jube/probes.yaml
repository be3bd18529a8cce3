# Probes. This script is generated from the workload's declaration; `perjoule init` gives you a copy to edit.
#
#   jube run probes.yaml [--tag ...]
#   jube continue probes_run
#   jube result -a probes_run
#
# Set or sweep any parameter from the environment: PERJOULE_NODES=1,2 jube run ...
name: "probes"
outpath: "probes_run"

parameterset:
  - {name: systemInfo,      init_with: ../platform/system.yaml}
  - {name: systemParameter, init_with: ../platform/system.yaml}
  - {name: executeset,      init_with: ../platform/system.yaml}
  - name: modelParameter
    parameter:
    - {name: usual_tasks,   _: 1}
    - {name: brief,         _: "False"}  # nothing is shrunk on a machine without an accelerator
    - {name: num_instances, mode: python, _: "$suite.count('num_instances', 1)"}
    - {name: precision, mode: python, _: "$suite.text('precision', '')"}  # of the matrices; default: the 16-bit type the hardware has, else fp32
    - {name: steps, mode: python, _: "$suite.count('steps', '')"}  # measure this many steps; overrides --epochs
    - {name: duration, mode: python, _: "$suite.number('duration', '')"}  # measure this many seconds and at least 3 steps; overrides --epochs
    - {name: warmup_steps, mode: python, _: "$suite.count('warmup_steps', 2, least=0)"}  # steps before the window
    - {name: seed, mode: python, _: "$suite.count('seed', 42, least=0)"}  # for the matrices and the buffers
    - {name: probe_size, mode: python, _: "$suite.size('probe_size', 'full')"}  # tiny only tries the path
    - {name: matrix_size, mode: python, _: "$suite.count('matrix_size', '')"}  # rows and columns of each matrix; default: 16384 on a GPU, 2048 on a CPU
    - {name: buffer_mib, mode: python, _: "$suite.count('buffer_mib', '')"}  # MiB in each buffer of the bandwidth probes; default: 1024 on a GPU, 256 on a CPU
    - {name: probe_seconds, mode: python, _: "$suite.text('probe_seconds', '')"}  # for each bandwidth; default: 4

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
    - {name: row_nodes, _: "^nodes: (.*)"}
    - {name: row_model, _: "^model: (.*)"}
    - {name: row_precision, _: "^precision: (.*)"}
    - {name: row_matrix_size, _: "^matrix_size: (.*)"}
    - {name: row_buffer_mib, _: "^buffer_mib: (.*)"}
    - {name: row_devices, _: "^devices: (.*)"}
    - {name: row_status, _: "^status: (.*)"}
    - {name: row_products_per_second, _: "^products_per_second: (.*)"}
    - {name: row_products_per_wh, _: "^products_per_wh: (.*)"}
    - {name: row_power_per_device_w, _: "^power_per_device_w: (.*)"}
    - {name: row_energy_wh, _: "^energy_wh: (.*)"}
    - {name: row_power_limit_w, _: "^power_limit_w: (.*)"}
    - {name: row_time_per_iteration_s, _: "^time_per_iteration_s: (.*)"}
    - {name: row_matmul_tflops, _: "^matmul_tflops: (.*)"}
    - {name: row_memory_gb_per_s, _: "^memory_gb_per_s: (.*)"}
    - {name: row_host_to_device_gb_per_s, _: "^host_to_device_gb_per_s: (.*)"}
    - {name: row_allreduce_intra_node_gb_per_s, _: "^allreduce_intra_node_gb_per_s: (.*)"}
    - {name: row_allreduce_inter_node_gb_per_s, _: "^allreduce_inter_node_gb_per_s: (.*)"}
    - {name: row_idle_power_w, _: "^idle_power_w: (.*)"}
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
      - {title: "Nodes", _: row_nodes}
      - {title: "Model", _: row_model}
      - {title: "Precision", _: row_precision}
      - {title: "MatrixSize", _: row_matrix_size}
      - {title: "BufferMib", _: row_buffer_mib}
      - {title: "Devices", _: row_devices}
      - {title: "Status", _: row_status}
      - {title: "Products/second", _: row_products_per_second}
      - {title: "Products/Wh", _: row_products_per_wh}
      - {title: "Power/Device(W)", _: row_power_per_device_w}
      - {title: "Energy(Wh)", _: row_energy_wh}
      - {title: "PowerLimit(W)", _: row_power_limit_w}
      - {title: "Time/Iteration(s)", _: row_time_per_iteration_s}
      - {title: "Matmul(TFLOP/s)", _: row_matmul_tflops}
      - {title: "Memory(GB/s)", _: row_memory_gb_per_s}
      - {title: "HostToDevice(GB/s)", _: row_host_to_device_gb_per_s}
      - {title: "AllReduceIntraNode(GB/s)", _: row_allreduce_intra_node_gb_per_s}
      - {title: "AllReduceInterNode(GB/s)", _: row_allreduce_inter_node_gb_per_s}
      - {title: "IdlePower/Device(W)", _: row_idle_power_w}
      - {title: "EnergySource", _: row_energy_source}
      - {title: "EnergyQuality", _: row_energy_quality}
      - {title: "EnergyFile", _: row_energy_file}
      - {title: "ThroughputQuality", _: row_throughput_quality}
      - {title: "Hosts", _: row_run_hosts}
      - {title: "Date", _: row_run_date}
      - {title: "NodeEnergy(Wh)", _: row_node_energy_wh}
