# The self-test: short trials that show whether this site, image and hardware give right numbers.
#
#   PERJOULE_NODES=2 jube run selftest.yaml [--tag H100]
#   jube continue selftest_run
#   jube result -a selftest_run
#
# The table names the report, which has a line for each check. `perjoule run selftest` prints those lines.
# PERJOULE_SITE names your cluster's file. With no Slurm and no accelerator, this tests the CPU.
name: selftest
outpath: selftest_run
comment: Checks of losses, layouts, sensors, memory and fast paths

parameterset:
  - {name: systemInfo,      init_with: ../platform/system.yaml}
  - name: systemParameter
    init_with: ../platform/system.yaml
    parameter:
    # Without Slurm, a CPU gets two ranks, so that there are layouts to check.
    - name: usual_per_node
      mode: python
      _: "min(2, $suite.site['cores_per_node']) if $suite.device == 'cpu' and $suite.site['scheduler'] == 'local' else 1"
    - {name: taskspernode, mode: python, _: "$suite.count('taskspernode', $gpus_per_node or $usual_per_node)"}
  - {name: executeset,      init_with: ../platform/system.yaml}
  - name: modelParameter
    parameter:
    - {name: usual_tasks,    _: 1}
    - {name: num_instances,  _: 1}
    - {name: brief,          _: "False"}
    - {name: size,           mode: python, _: "$suite.size('size', '')"}
    # Lists with spaces between their words. Empty means all.
    - {name: checks,         mode: python, _: "$suite.text('checks', '')"}
    - {name: workloads,      mode: python, _: "$suite.text('workloads', '')"}
    - {name: duration,       mode: python, _: "$suite.number('duration', '')"}
    - {name: trial_limit,    mode: python, _: "$suite.number('trial_limit', '')"}
    - {name: compile_on_cpu, mode: python, _: "$suite.text('compile_on_cpu', 'False')"}
    - {name: seed,           mode: python, _: "$suite.count('seed', 42, least=0)"}

# shared/steps.yaml explains the notation.
step:
  - name: benchmark
    use: [systemInfo, systemParameter, executeset, modelParameter]
    do:
      - {active: $suite.plan_or_poll(), done_file: ready, _: ../../python -m perjoule.cli.step submit $jube_wp_id}
  - name: verdict
    depend: benchmark
    do:
      - ../../python -m perjoule.cli.step verdict benchmark

patternset:
  name: row
  pattern:
    - {name: row_job_id,  _: "^job_id: (.*)"}
    - {name: row_system,  _: "^system: (.*)"}
    - {name: row_nodes,   _: "^nodes: (.*)"}
    - {name: row_devices, _: "^devices: (.*)"}
    - {name: row_status,  _: "^status: (.*)"}
    - {name: row_passed,  _: "^passed: (.*)"}
    - {name: row_failed,  _: "^failed: (.*)"}
    - {name: row_skipped, _: "^skipped: (.*)"}
    - {name: row_report,  _: "^report: (.*)"}

analyser:
  name: analyse
  use: row
  analyse:
    - {step: benchmark, file: stdout}
    - {step: verdict,   file: stdout}

result:
  use: analyse
  table:
    name: result
    style: csv
    sort: jube_wp_id_benchmark
    column:
      - {title: JobID,   _: row_job_id}
      - {title: System,  _: row_system}
      - {title: Nodes,   _: row_nodes}
      - {title: Devices, _: row_devices}
      - {title: Status,  _: row_status}
      - {title: Passed,  _: row_passed}
      - {title: Failed,  _: row_failed}
      - {title: Skipped, _: row_skipped}
      - {title: Report,  _: row_report}
