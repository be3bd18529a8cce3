# Serving. This script is generated from the workload's declaration; `perjoule init` gives you a copy to edit.
#
#   jube run serving_benchmark.yaml [--tag ...]
#   jube continue serving_benchmark_run
#   jube result -a serving_benchmark_run
#
# Set or sweep any parameter from the environment: PERJOULE_NODES=1,2 jube run ...
name: "serving"
outpath: "serving_benchmark_run"

parameterset:
  - {name: systemInfo,      init_with: ../platform/system.yaml}
  - name: systemParameter
    init_with: ../platform/system.yaml
    parameter:  # one task has the node's GPUs, and their cores
    - {name: taskspernode,   _: 1}
    - {name: threadspertask, mode: python, _: "$suite.count('threadspertask', $suite.cores_per_task($gpus_per_node or 1) * ($gpus_per_node or 1))"}
  - {name: executeset,      init_with: ../platform/system.yaml}
  - name: modelParameter
    parameter:
    - {name: usual_tasks,   _: 1}
    - {name: brief,         _: "False"}  # nothing is shrunk on a machine without an accelerator
    - {name: num_instances, mode: python, _: "$suite.count('num_instances', 1)"}
    - {name: duration, mode: python, _: "$suite.number('duration', '')"}  # seconds in the window; default: 60, for tiny 3
    - {name: seed, mode: python, _: "$suite.count('seed', 42, least=0)"}  # for the prompts and their times
    - {name: model_size, mode: python, _: "$suite.size('model_size', '')"}  # a Llama with random weights; default: 8B on GPUs, tiny on a CPU
    - {name: model, mode: python, _: "$suite.text('model', '')"}  # in place of a size: a hub's name, a folder or a GGUF file; with url, the server's name
    - {name: engine, mode: python, _: "$suite.text('engine', '')"}  # default: llama.cpp for a GGUF file, transformers for tiny and on a CPU, else vllm
    - {name: server_options, mode: python, _: "$suite.text('server_options', '')", separator: ""}  # more flags for the server
    - {name: server_command, mode: python, _: "$suite.text('server_command', '')", separator: ""}  # in place of the engine's, with the words {port}, {host} and {model}
    - {name: directory, mode: python, _: "$suite.text('directory', '')", separator: ""}  # where a server with such flags or command starts; default: here
    - {name: url, mode: python, _: "$suite.text('url', '')"}  # of a server that is already running, as http://HOST:PORT
    - {name: ready_timeout, mode: python, _: "$suite.number('ready_timeout', 1200.0)"}  # seconds in which the server must start
    - {name: input_tokens, mode: python, _: "$suite.count('input_tokens', '', least=16)"}  # in each prompt; default: 1024, for tiny 64
    - {name: output_tokens, mode: python, _: "$suite.count('output_tokens', '', least=2)"}  # in each answer; default: 256, for tiny 32
    - {name: concurrency, mode: python, _: "$suite.count('concurrency', '')"}  # requests that are kept open; default: 32, for tiny 4
    - {name: request_rate, mode: python, _: "$suite.number('request_rate', '')"}  # in place of concurrency: requests a second, at Poisson times
    - {name: ttft_limit_ms, mode: python, _: "$suite.number('ttft_limit_ms', 2000.0)"}  # a good request's time to its first token
    - {name: tpot_limit_ms, mode: python, _: "$suite.number('tpot_limit_ms', 100.0)"}  # a good request's time per output token
    - {name: warmup_seconds, mode: python, _: "$suite.text('warmup_seconds', '')"}  # of load before the window, at least; default: 10, for tiny 1
    - {name: datadir, mode: python, _: "$suite.text('datadir', '')"}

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
    - {name: row_engine, _: "^engine: (.*)"}
    - {name: row_input_tokens, _: "^input_tokens: (.*)"}
    - {name: row_output_tokens, _: "^output_tokens: (.*)"}
    - {name: row_concurrency, _: "^concurrency: (.*)"}
    - {name: row_request_rate, _: "^request_rate: (.*)"}
    - {name: row_ttft_limit_ms, _: "^ttft_limit_ms: (.*)"}
    - {name: row_tpot_limit_ms, _: "^tpot_limit_ms: (.*)"}
    - {name: row_devices, _: "^devices: (.*)"}
    - {name: row_status, _: "^status: (.*)"}
    - {name: row_tokens_per_second, _: "^tokens_per_second: (.*)"}
    - {name: row_tokens_per_wh, _: "^tokens_per_wh: (.*)"}
    - {name: row_power_per_device_w, _: "^power_per_device_w: (.*)"}
    - {name: row_energy_wh, _: "^energy_wh: (.*)"}
    - {name: row_power_limit_w, _: "^power_limit_w: (.*)"}
    - {name: row_time_per_iteration_s, _: "^time_per_iteration_s: (.*)"}
    - {name: row_joules_per_token, _: "^joules_per_token: (.*)"}
    - {name: row_goodput_per_second, _: "^goodput_per_second: (.*)"}
    - {name: row_ttft_p50_ms, _: "^ttft_p50_ms: (.*)"}
    - {name: row_ttft_p99_ms, _: "^ttft_p99_ms: (.*)"}
    - {name: row_tpot_p50_ms, _: "^tpot_p50_ms: (.*)"}
    - {name: row_tpot_p99_ms, _: "^tpot_p99_ms: (.*)"}
    - {name: row_requests_per_second, _: "^requests_per_second: (.*)"}
    - {name: row_within_limits_percent, _: "^within_limits_percent: (.*)"}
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
      - {title: "Engine", _: row_engine}
      - {title: "InputTokens", _: row_input_tokens}
      - {title: "OutputTokens", _: row_output_tokens}
      - {title: "Concurrency", _: row_concurrency}
      - {title: "RequestRate", _: row_request_rate}
      - {title: "TtftLimitMs", _: row_ttft_limit_ms}
      - {title: "TpotLimitMs", _: row_tpot_limit_ms}
      - {title: "Devices", _: row_devices}
      - {title: "Status", _: row_status}
      - {title: "Tokens/second", _: row_tokens_per_second}
      - {title: "Tokens/Wh", _: row_tokens_per_wh}
      - {title: "Power/Device(W)", _: row_power_per_device_w}
      - {title: "Energy(Wh)", _: row_energy_wh}
      - {title: "PowerLimit(W)", _: row_power_limit_w}
      - {title: "Time/Iteration(s)", _: row_time_per_iteration_s}
      - {title: "J/token", _: row_joules_per_token}
      - {title: "Goodput(requests/s)", _: row_goodput_per_second}
      - {title: "TTFT p50(ms)", _: row_ttft_p50_ms}
      - {title: "TTFT p99(ms)", _: row_ttft_p99_ms}
      - {title: "TPOT p50(ms)", _: row_tpot_p50_ms}
      - {title: "TPOT p99(ms)", _: row_tpot_p99_ms}
      - {title: "Requests/second", _: row_requests_per_second}
      - {title: "WithinLimits(%)", _: row_within_limits_percent}
      - {title: "EnergySource", _: row_energy_source}
      - {title: "EnergyQuality", _: row_energy_quality}
      - {title: "EnergyFile", _: row_energy_file}
      - {title: "ThroughputQuality", _: row_throughput_quality}
      - {title: "Hosts", _: row_run_hosts}
      - {title: "Date", _: row_run_date}
      - {title: "NodeEnergy(Wh)", _: row_node_energy_wh}
