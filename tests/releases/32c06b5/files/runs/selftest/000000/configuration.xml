<?xml version="1.0" encoding="UTF-8"?>
<jube version="2.5.1">
  <selection>
    <tag>tiny</tag>
  </selection>
  <benchmark name="selftest" file_path_ref="../../../../../tmp4xm6_vvz" outpath="..">
    <comment>Checks of losses, layouts, sensors, memory and fast paths</comment>
    <parameterset name="systemInfo" duplicate="replace">
      <parameter name="suite" type="string" separator="" duplicate="none" mode="text">(__import__('site').addsitedir(r&quot;&quot;&quot;$jube_benchmark_rundir/code/jube&quot;&quot;&quot;) or __import__('site').addsitedir(r&quot;&quot;&quot;$jube_benchmark_home&quot;&quot;&quot;) or __import__('perjoule_bridge').suite(r&quot;&quot;&quot;$jube_benchmark_rundir&quot;&quot;&quot;))</parameter>
      <parameter name="system_name" type="string" separator="" duplicate="none" mode="python">$suite.system</parameter>
      <parameter name="system_version" type="string" separator="" duplicate="none" mode="python">$suite.text('system_version', $suite.site['system_version'])</parameter>
    </parameterset>
    <parameterset name="systemParameter" duplicate="replace">
      <parameter name="account" type="string" separator="," duplicate="none" mode="python">$suite.text('account', $suite.site['account'])</parameter>
      <parameter name="queue" type="string" separator="," duplicate="none" mode="python">$suite.text('queue', $suite.site['queue'])</parameter>
      <parameter name="timelimit" type="string" separator="," duplicate="none" mode="python">$suite.text('timelimit', $suite.site['timelimit'])</parameter>
      <parameter name="gpus_per_node" type="string" separator="," duplicate="none" mode="python">$suite.count('gpus_per_node', $suite.gpus_per_node, least=0)</parameter>
      <parameter name="taskspernode" type="string" separator="," duplicate="none" mode="python">$suite.count('taskspernode', $gpus_per_node or $usual_per_node)</parameter>
      <parameter name="nodes" type="string" separator="," duplicate="none" mode="python">$suite.count('nodes', -(-$usual_tasks // $taskspernode))</parameter>
      <parameter name="tasks" type="string" separator="," duplicate="none" mode="python">$nodes * $taskspernode</parameter>
      <parameter name="threadspertask" type="string" separator="," duplicate="none" mode="python">$suite.count('threadspertask', $suite.cores_per_task($taskspernode))</parameter>
      <parameter name="gres" type="string" separator="" duplicate="none" mode="python">$suite.text('gres', $suite.gres($gpus_per_node))</parameter>
      <parameter name="singularity_file" type="string" separator="," duplicate="none" mode="python">$suite.text('singularity_file', $suite.image)</parameter>
      <parameter name="energy_methods" type="string" separator="," duplicate="none" mode="python">$suite.text('energy_methods', ' '.join($suite.site['energy_methods']))</parameter>
      <parameter name="energy_interval" type="string" separator="," duplicate="none" mode="python">$suite.count('energy_interval', 100)</parameter>
      <parameter name="power_limit" type="string" separator="," duplicate="none" mode="python">$suite.number('power_limit', 0)</parameter>
      <parameter name="memory_limit" type="string" separator="," duplicate="none" mode="python">$suite.number('memory_limit', 0)</parameter>
      <parameter name="scaling" type="string" separator="," duplicate="none" mode="python">$suite.text('scaling', '')</parameter>
      <parameter name="repeats" type="string" separator="," duplicate="none" mode="python">$suite.count('repeats', 1)</parameter>
      <parameter name="repeat" type="string" separator="," duplicate="none" mode="python">','.join(map(str, range(1, $repeats + 1)))</parameter>
      <parameter name="jobname" type="string" separator="" duplicate="none" mode="python">$suite.text('jobname', '')</parameter>
      <parameter name="mail" type="string" separator="" duplicate="none" mode="python">$suite.text('mail', '')</parameter>
      <parameter name="notification" type="string" separator="" duplicate="none" mode="python">$suite.text('notification', '')</parameter>
      <parameter name="outlogfile" type="string" separator="" duplicate="none" mode="python">$suite.text('outlogfile', 'job.out')</parameter>
      <parameter name="errlogfile" type="string" separator="" duplicate="none" mode="python">$suite.text('errlogfile', 'job.err')</parameter>
      <parameter name="args_exec" type="string" separator="" duplicate="none" mode="python">$suite.text('args_exec', '')</parameter>
      <parameter name="additional_job_config" type="string" separator="" duplicate="none" mode="python">$suite.text('additional_job_config', '')</parameter>
      <parameter name="preprocess" type="string" separator="" duplicate="none" mode="python">$suite.text('preprocess', '')</parameter>
      <parameter name="measurement" type="string" separator="" duplicate="none" mode="python">$suite.text('measurement', '')</parameter>
      <parameter name="postprocess" type="string" separator="" duplicate="none" mode="python">$suite.text('postprocess', '')</parameter>
      <parameter name="usual_per_node" type="string" separator="," duplicate="none" mode="python">min(2, $suite.site['cores_per_node']) if $suite.device == 'cpu' and $suite.site['scheduler'] == 'local' else 1</parameter>
    </parameterset>
    <parameterset name="executeset" duplicate="replace">
      <parameter name="submit" type="string" separator="" duplicate="none" mode="python">$suite.text('submit', 'sbatch')</parameter>
      <parameter name="starter" type="string" separator="" duplicate="none" mode="python">$suite.text('starter', 'srun')</parameter>
      <parameter name="args_starter" type="string" separator="" duplicate="none" mode="python">$suite.text('args_starter', '')</parameter>
    </parameterset>
    <parameterset name="modelParameter" duplicate="replace">
      <parameter name="usual_tasks" type="string" separator="," duplicate="none" mode="text">1</parameter>
      <parameter name="num_instances" type="string" separator="," duplicate="none" mode="text">1</parameter>
      <parameter name="brief" type="string" separator="," duplicate="none" mode="text">False</parameter>
      <parameter name="size" type="string" separator="," duplicate="none" mode="python">$suite.size('size', '')</parameter>
      <parameter name="checks" type="string" separator="," duplicate="none" mode="python">$suite.text('checks', '')</parameter>
      <parameter name="workloads" type="string" separator="," duplicate="none" mode="python">$suite.text('workloads', '')</parameter>
      <parameter name="duration" type="string" separator="," duplicate="none" mode="python">$suite.number('duration', '')</parameter>
      <parameter name="trial_limit" type="string" separator="," duplicate="none" mode="python">$suite.number('trial_limit', '')</parameter>
      <parameter name="compile_on_cpu" type="string" separator="," duplicate="none" mode="python">$suite.text('compile_on_cpu', 'False')</parameter>
      <parameter name="seed" type="string" separator="," duplicate="none" mode="python">$suite.count('seed', 42, least=0)</parameter>
    </parameterset>
    <patternset name="row">
      <pattern name="row_job_id" type="string" dotall="False" mode="pattern">^job_id: (.*)</pattern>
      <pattern name="row_system" type="string" dotall="False" mode="pattern">^system: (.*)</pattern>
      <pattern name="row_nodes" type="string" dotall="False" mode="pattern">^nodes: (.*)</pattern>
      <pattern name="row_devices" type="string" dotall="False" mode="pattern">^devices: (.*)</pattern>
      <pattern name="row_status" type="string" dotall="False" mode="pattern">^status: (.*)</pattern>
      <pattern name="row_passed" type="string" dotall="False" mode="pattern">^passed: (.*)</pattern>
      <pattern name="row_failed" type="string" dotall="False" mode="pattern">^failed: (.*)</pattern>
      <pattern name="row_skipped" type="string" dotall="False" mode="pattern">^skipped: (.*)</pattern>
      <pattern name="row_report" type="string" dotall="False" mode="pattern">^report: (.*)</pattern>
    </patternset>
    <step name="benchmark">
      <use>systemInfo</use>
      <use>systemParameter</use>
      <use>executeset</use>
      <use>modelParameter</use>
      <do done_file="ready" active="$suite.plan_or_poll()">../../python -m perjoule.cli.step submit $jube_wp_id</do>
    </step>
    <step name="verdict" depend="benchmark">
      <do>../../python -m perjoule.cli.step verdict benchmark</do>
    </step>
    <analyser name="analyse" reduce="True">
      <use>row</use>
      <analyse step="benchmark">
        <file>stdout</file>
      </analyse>
      <analyse step="verdict">
        <file>stdout</file>
      </analyse>
    </analyser>
    <result>
      <use>analyse</use>
      <table name="result" style="csv" separator="," transpose="False" sort="jube_wp_id_benchmark">
        <column title="JobID">row_job_id</column>
        <column title="System">row_system</column>
        <column title="Nodes">row_nodes</column>
        <column title="Devices">row_devices</column>
        <column title="Status">row_status</column>
        <column title="Passed">row_passed</column>
        <column title="Failed">row_failed</column>
        <column title="Skipped">row_skipped</column>
        <column title="Report">row_report</column>
      </table>
    </result>
  </benchmark>
</jube>
