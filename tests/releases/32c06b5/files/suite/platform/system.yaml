# Where a job runs. The defaults come from the site file (see sites/), and the names are those of JUBE's
# stock Slurm platform. A centre's own platform.xml is read only when it is named as the site.
#
# `$suite.count('nodes', 1)` is PERJOULE_NODES if that is set, else 1; see jube/perjoule_bridge.py.
# A comma makes a sweep, except where `separator` is empty.
parameterset:
  - name: systemInfo
    parameter:
      - name: suite
        separator: ""
        _: >-
          (__import__('site').addsitedir(r"""$jube_benchmark_rundir/code/jube""")
          or __import__('site').addsitedir(r"""$jube_benchmark_home""")
          or __import__('perjoule_bridge').suite(r"""$jube_benchmark_rundir"""))
      - {name: system_name,    mode: python, _: "$suite.system", separator: ""}
      - {name: system_version, mode: python, _: "$suite.text('system_version', $suite.site['system_version'])", separator: ""}

  - name: systemParameter
    parameter:
      - {name: account,          mode: python, _: "$suite.text('account', $suite.site['account'])"}
      - {name: queue,            mode: python, _: "$suite.text('queue', $suite.site['queue'])"}
      - {name: timelimit,        mode: python, _: "$suite.text('timelimit', $suite.site['timelimit'])"}
      - {name: gpus_per_node,    mode: python, _: "$suite.count('gpus_per_node', $suite.gpus_per_node, least=0)"}
      - {name: taskspernode,     mode: python, _: "$suite.count('taskspernode', $gpus_per_node or 1)"}
      - {name: nodes,            mode: python, _: "$suite.count('nodes', -(-$usual_tasks // $taskspernode))"}
      - {name: tasks,            mode: python, _: "$nodes * $taskspernode"}
      - {name: threadspertask,   mode: python, _: "$suite.count('threadspertask', $suite.cores_per_task($taskspernode))"}
      - {name: gres,             mode: python, _: "$suite.text('gres', $suite.gres($gpus_per_node))", separator: ""}
      - {name: singularity_file, mode: python, _: "$suite.text('singularity_file', $suite.image)"}
      - {name: energy_methods,   mode: python, _: "$suite.text('energy_methods', ' '.join($suite.site['energy_methods']))"}
      - {name: energy_interval,  mode: python, _: "$suite.count('energy_interval', 100)"}
      # Watts for each GPU, and GiB for each task. 0 leaves them as they are.
      - {name: power_limit,      mode: python, _: "$suite.number('power_limit', 0)"}
      - {name: memory_limit,     mode: python, _: "$suite.number('memory_limit', 0)"}
      # Over a sweep of sizes, weak keeps the batch of each device, and strong keeps the global batch.
      - {name: scaling,          mode: python, _: "$suite.text('scaling', '')"}
      # Each setting runs this many times.
      - {name: repeats,          mode: python, _: "$suite.count('repeats', 1)"}
      - {name: repeat,           mode: python, _: "','.join(map(str, range(1, $repeats + 1)))"}
      - {name: jobname,          mode: python, _: "$suite.text('jobname', '')", separator: ""}
      - {name: mail,             mode: python, _: "$suite.text('mail', '')", separator: ""}
      - {name: notification,     mode: python, _: "$suite.text('notification', '')", separator: ""}
      - {name: outlogfile,       mode: python, _: "$suite.text('outlogfile', 'job.out')", separator: ""}
      - {name: errlogfile,       mode: python, _: "$suite.text('errlogfile', 'job.err')", separator: ""}
      # More trainer flags.
      - {name: args_exec,        mode: python, _: "$suite.text('args_exec', '')", separator: ""}
      # These four are shell, and go into the job script as they are.
      - {name: additional_job_config, mode: python, _: "$suite.text('additional_job_config', '')", separator: ""}
      - {name: preprocess,       mode: python, _: "$suite.text('preprocess', '')", separator: ""}
      - {name: measurement,      mode: python, _: "$suite.text('measurement', '')", separator: ""}
      - {name: postprocess,      mode: python, _: "$suite.text('postprocess', '')", separator: ""}

  - name: executeset
    parameter:
      - {name: submit,       mode: python, _: "$suite.text('submit', 'sbatch')", separator: ""}
      - {name: starter,      mode: python, _: "$suite.text('starter', 'srun')", separator: ""}
      # After the site's launcher_options.
      - {name: args_starter, mode: python, _: "$suite.text('args_starter', '')", separator: ""}
