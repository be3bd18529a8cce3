# Your own program. This script is generated from the workload's declaration; `perjoule init` gives you a copy to edit.
#
#   jube run custom.yaml [--tag ...]
#   jube continue custom_run
#   jube result -a custom_run
#
# Set or sweep any parameter from the environment: PERJOULE_NODES=1,2 jube run ...
name: "custom"
outpath: "custom_run"

parameterset:
  - {name: systemInfo,      init_with: ../platform/system.yaml}
  - {name: systemParameter, init_with: ../platform/system.yaml}
  - {name: executeset,      init_with: ../platform/system.yaml}
  - name: modelParameter
    parameter:
    - {name: usual_tasks,   _: 1}
    - {name: brief,         _: "False"}  # nothing is shrunk on a machine without an accelerator
    - {name: num_instances, mode: python, _: "$suite.count('num_instances', 1)"}
    - {name: name, mode: python, _: "$suite.text('name', '')"}  # the title; only runs of one name are compared; default: the program's
    - {name: unit, mode: python, _: "$suite.text('unit', 'runs')"}  # of the work, in the plural; `track` gives its own
    - {name: work, mode: python, _: "$suite.number('work', 1.0)"}  # the units that the whole job does; `track` counts its own
    - {name: command, mode: python, _: "$suite.text('command', '')", separator: ""}  # what follows --; a word {NAME} is that parameter's value
    - {name: settings, mode: python, _: "$suite.text('settings', '')", separator: ""}  # NAME=VALUE words that tell runs apart; the command's parameters are added
    - {name: directory, mode: python, _: "$suite.text('directory', '')", separator: ""}  # where the command starts; default: the current folder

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
    - {name: row_unit, _: "^unit: (.*)"}
    - {name: row_window, _: "^window: (.*)"}
    - {name: row_devices, _: "^devices: (.*)"}
    - {name: row_status, _: "^status: (.*)"}
    - {name: row_work_per_second, _: "^work_per_second: (.*)"}
    - {name: row_work_per_wh, _: "^work_per_wh: (.*)"}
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
    - {name: row_run_logged, _: "^run_logged: (.*)"}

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
      - {title: "Unit", _: row_unit}
      - {title: "Window", _: row_window}
      - {title: "Devices", _: row_devices}
      - {title: "Status", _: row_status}
      - {title: "Work/second", _: row_work_per_second}
      - {title: "Work/Wh", _: row_work_per_wh}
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
      - {title: "Logged", _: row_run_logged}
