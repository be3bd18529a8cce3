<?xml version="1.0" encoding="UTF-8"?>
<workpackages>
  <workpackage id="0">
    <step iteration="0" cycle="0">benchmark</step>
    <parameterset>
      <parameter name="usual_tasks" type="string" separator="," duplicate="none" mode="text">
        <value>1</value>
      </parameter>
      <parameter name="num_instances" type="string" separator="," duplicate="none" mode="text">
        <value>1</value>
      </parameter>
      <parameter name="brief" type="string" separator="," duplicate="none" mode="text">
        <value>False</value>
      </parameter>
      <parameter name="size" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.size('size', '')</value>
        <selection>tiny</selection>
      </parameter>
      <parameter name="checks" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('checks', '')</value>
        <selection>devices</selection>
      </parameter>
      <parameter name="workloads" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('workloads', '')</value>
        <selection/>
      </parameter>
      <parameter name="duration" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.number('duration', '')</value>
        <selection/>
      </parameter>
      <parameter name="trial_limit" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.number('trial_limit', '')</value>
        <selection/>
      </parameter>
      <parameter name="compile_on_cpu" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('compile_on_cpu', 'False')</value>
        <selection>False</selection>
      </parameter>
      <parameter name="seed" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('seed', 42, least=0)</value>
        <selection>42</selection>
      </parameter>
      <parameter name="suite" type="string" separator="" duplicate="none" mode="text">
        <value>(__import__('site').addsitedir(r&quot;&quot;&quot;$jube_benchmark_rundir/code/jube&quot;&quot;&quot;) or __import__('site').addsitedir(r&quot;&quot;&quot;$jube_benchmark_home&quot;&quot;&quot;) or __import__('perjoule_bridge').suite(r&quot;&quot;&quot;$jube_benchmark_rundir&quot;&quot;&quot;))</value>
        <selection>(__import__('site').addsitedir(r&quot;&quot;&quot;@SAMPLE@/runs/selftest/000000/code/jube&quot;&quot;&quot;) or __import__('site').addsitedir(r&quot;&quot;&quot;/tmp/tmp4xm6_vvz&quot;&quot;&quot;) or __import__('perjoule_bridge').suite(r&quot;&quot;&quot;@SAMPLE@/runs/selftest/000000&quot;&quot;&quot;))</selection>
      </parameter>
      <parameter name="system_name" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.system</value>
        <selection>CPU</selection>
      </parameter>
      <parameter name="system_version" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('system_version', $suite.site['system_version'])</value>
        <selection/>
      </parameter>
      <parameter name="account" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('account', $suite.site['account'])</value>
        <selection/>
      </parameter>
      <parameter name="queue" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('queue', $suite.site['queue'])</value>
        <selection>local</selection>
      </parameter>
      <parameter name="timelimit" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('timelimit', $suite.site['timelimit'])</value>
        <selection>00:30:00</selection>
      </parameter>
      <parameter name="gpus_per_node" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('gpus_per_node', $suite.gpus_per_node, least=0)</value>
        <selection>0</selection>
      </parameter>
      <parameter name="taskspernode" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('taskspernode', $gpus_per_node or $usual_per_node)</value>
        <selection>1</selection>
      </parameter>
      <parameter name="nodes" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('nodes', -(-$usual_tasks // $taskspernode))</value>
        <selection>1</selection>
      </parameter>
      <parameter name="tasks" type="string" separator="," duplicate="none" mode="python">
        <value>$nodes * $taskspernode</value>
        <selection>1</selection>
      </parameter>
      <parameter name="threadspertask" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('threadspertask', $suite.cores_per_task($taskspernode))</value>
        <selection>1</selection>
      </parameter>
      <parameter name="gres" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('gres', $suite.gres($gpus_per_node))</value>
        <selection/>
      </parameter>
      <parameter name="singularity_file" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('singularity_file', $suite.image)</value>
        <selection/>
      </parameter>
      <parameter name="energy_methods" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('energy_methods', ' '.join($suite.site['energy_methods']))</value>
        <selection/>
      </parameter>
      <parameter name="energy_interval" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('energy_interval', 100)</value>
        <selection>100</selection>
      </parameter>
      <parameter name="power_limit" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.number('power_limit', 0)</value>
        <selection>0</selection>
      </parameter>
      <parameter name="memory_limit" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.number('memory_limit', 0)</value>
        <selection>0</selection>
      </parameter>
      <parameter name="scaling" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('scaling', '')</value>
        <selection/>
      </parameter>
      <parameter name="repeats" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('repeats', 1)</value>
        <selection>1</selection>
      </parameter>
      <parameter name="repeat" type="string" separator="," duplicate="none" mode="python">
        <value>','.join(map(str, range(1, $repeats + 1)))</value>
        <selection>1</selection>
      </parameter>
      <parameter name="jobname" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('jobname', '')</value>
        <selection/>
      </parameter>
      <parameter name="mail" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('mail', '')</value>
        <selection/>
      </parameter>
      <parameter name="notification" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('notification', '')</value>
        <selection/>
      </parameter>
      <parameter name="outlogfile" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('outlogfile', 'job.out')</value>
        <selection>job.out</selection>
      </parameter>
      <parameter name="errlogfile" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('errlogfile', 'job.err')</value>
        <selection>job.err</selection>
      </parameter>
      <parameter name="args_exec" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('args_exec', '')</value>
        <selection/>
      </parameter>
      <parameter name="additional_job_config" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('additional_job_config', '')</value>
        <selection/>
      </parameter>
      <parameter name="preprocess" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('preprocess', '')</value>
        <selection/>
      </parameter>
      <parameter name="measurement" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('measurement', '')</value>
        <selection/>
      </parameter>
      <parameter name="postprocess" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('postprocess', '')</value>
        <selection/>
      </parameter>
      <parameter name="usual_per_node" type="string" separator="," duplicate="none" mode="python">
        <value>min(2, $suite.site['cores_per_node']) if $suite.device == 'cpu' and $suite.site['scheduler'] == 'local' else 1</value>
        <selection>1</selection>
      </parameter>
      <parameter name="submit" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('submit', 'sbatch')</value>
        <selection>sbatch</selection>
      </parameter>
      <parameter name="starter" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('starter', 'srun')</value>
        <selection>srun</selection>
      </parameter>
      <parameter name="args_starter" type="string" separator="" duplicate="none" mode="python">
        <value>$suite.text('args_starter', '')</value>
        <selection/>
      </parameter>
    </parameterset>
    <iteration_siblings>0</iteration_siblings>
    <environment/>
  </workpackage>
</workpackages>
