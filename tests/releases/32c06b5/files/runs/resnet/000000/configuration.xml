<?xml version="1.0" encoding="UTF-8"?>
<jube version="2.5.1">
  <selection>
    <tag>tiny</tag>
  </selection>
  <benchmark name="resnet" file_path_ref="../../../../../tmppx1bv8g9" outpath="..">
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
      <parameter name="taskspernode" type="string" separator="," duplicate="none" mode="python">$suite.count('taskspernode', $gpus_per_node or 1)</parameter>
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
    </parameterset>
    <parameterset name="executeset" duplicate="replace">
      <parameter name="submit" type="string" separator="" duplicate="none" mode="python">$suite.text('submit', 'sbatch')</parameter>
      <parameter name="starter" type="string" separator="" duplicate="none" mode="python">$suite.text('starter', 'srun')</parameter>
      <parameter name="args_starter" type="string" separator="" duplicate="none" mode="python">$suite.text('args_starter', '')</parameter>
    </parameterset>
    <parameterset name="modelParameter" duplicate="replace">
      <parameter name="usual_tasks" type="string" separator="," duplicate="none" mode="text">1</parameter>
      <parameter name="brief" type="string" separator="," duplicate="none" mode="text">False</parameter>
      <parameter name="num_instances" type="string" separator="," duplicate="none" mode="python">$suite.count('num_instances', 1)</parameter>
      <parameter name="precision" type="string" separator="," duplicate="none" mode="python">$suite.text('precision', '')</parameter>
      <parameter name="implementation" type="string" separator="," duplicate="none" mode="python">$suite.text('implementation', 'tuned')</parameter>
      <parameter name="batch_size" type="string" separator="," duplicate="none" mode="python">$suite.count('batch_size', 0, least=0)</parameter>
      <parameter name="gas" type="string" separator="," duplicate="none" mode="python">$suite.count('gas', '')</parameter>
      <parameter name="global_batch_size" type="string" separator="," duplicate="none" mode="python">$suite.count('global_batch_size', '')</parameter>
      <parameter name="steps" type="string" separator="," duplicate="none" mode="python">$suite.count('steps', '')</parameter>
      <parameter name="duration" type="string" separator="," duplicate="none" mode="python">$suite.number('duration', '')</parameter>
      <parameter name="warmup_steps" type="string" separator="," duplicate="none" mode="python">$suite.count('warmup_steps', 2, least=0)</parameter>
      <parameter name="optimizer" type="string" separator="," duplicate="none" mode="python">$suite.text('optimizer', 'AdamW')</parameter>
      <parameter name="learning_rate" type="string" separator="," duplicate="none" mode="python">$suite.number('learning_rate', 0.00015)</parameter>
      <parameter name="lr_schedule" type="string" separator="," duplicate="none" mode="python">$suite.text('lr_schedule', 'cosine')</parameter>
      <parameter name="lr_warmup" type="string" separator="," duplicate="none" mode="python">$suite.text('lr_warmup', '0.01')</parameter>
      <parameter name="weight_decay" type="string" separator="," duplicate="none" mode="python">$suite.text('weight_decay', '0.01')</parameter>
      <parameter name="clip_grad" type="string" separator="," duplicate="none" mode="python">$suite.text('clip_grad', '1.0')</parameter>
      <parameter name="loss_scaling" type="string" separator="," duplicate="none" mode="python">$suite.number('loss_scaling', 1024.0)</parameter>
      <parameter name="seed" type="string" separator="," duplicate="none" mode="python">$suite.count('seed', 42, least=0)</parameter>
      <parameter name="compile" type="string" separator="," duplicate="none" mode="python">$suite.text('compile', '')</parameter>
      <parameter name="cuda_graphs" type="string" separator="," duplicate="none" mode="python">$suite.text('cuda_graphs', '')</parameter>
      <parameter name="model" type="string" separator="," duplicate="none" mode="python">$suite.size('model', '50')</parameter>
    </parameterset>
    <patternset name="row">
      <pattern name="row_job_id" type="string" dotall="False" mode="pattern">^job_id: (.*)</pattern>
      <pattern name="row_system" type="string" dotall="False" mode="pattern">^system: (.*)</pattern>
      <pattern name="row_system_version" type="string" dotall="False" mode="pattern">^system_version: (.*)</pattern>
      <pattern name="row_queue" type="string" dotall="False" mode="pattern">^queue: (.*)</pattern>
      <pattern name="row_timelimit" type="string" dotall="False" mode="pattern">^timelimit: (.*)</pattern>
      <pattern name="row_dataset" type="string" dotall="False" mode="pattern">^dataset: (.*)</pattern>
      <pattern name="row_nodes" type="string" dotall="False" mode="pattern">^nodes: (.*)</pattern>
      <pattern name="row_model" type="string" dotall="False" mode="pattern">^model: (.*)</pattern>
      <pattern name="row_devices" type="string" dotall="False" mode="pattern">^devices: (.*)</pattern>
      <pattern name="row_batch_size" type="string" dotall="False" mode="pattern">^batch_size: (.*)</pattern>
      <pattern name="row_global_batch_size" type="string" dotall="False" mode="pattern">^global_batch_size: (.*)</pattern>
      <pattern name="row_precision" type="string" dotall="False" mode="pattern">^precision: (.*)</pattern>
      <pattern name="row_status" type="string" dotall="False" mode="pattern">^status: (.*)</pattern>
      <pattern name="row_images_per_second" type="string" dotall="False" mode="pattern">^images_per_second: (.*)</pattern>
      <pattern name="row_images_per_wh" type="string" dotall="False" mode="pattern">^images_per_wh: (.*)</pattern>
      <pattern name="row_power_per_device_w" type="string" dotall="False" mode="pattern">^power_per_device_w: (.*)</pattern>
      <pattern name="row_energy_wh" type="string" dotall="False" mode="pattern">^energy_wh: (.*)</pattern>
      <pattern name="row_power_limit_w" type="string" dotall="False" mode="pattern">^power_limit_w: (.*)</pattern>
      <pattern name="row_time_per_iteration_s" type="string" dotall="False" mode="pattern">^time_per_iteration_s: (.*)</pattern>
      <pattern name="row_loss" type="string" dotall="False" mode="pattern">^loss: (.*)</pattern>
      <pattern name="row_energy_source" type="string" dotall="False" mode="pattern">^energy_source: (.*)</pattern>
      <pattern name="row_energy_quality" type="string" dotall="False" mode="pattern">^energy_quality: (.*)</pattern>
      <pattern name="row_energy_file" type="string" dotall="False" mode="pattern">^energy_file: (.*)</pattern>
      <pattern name="row_throughput_quality" type="string" dotall="False" mode="pattern">^throughput_quality: (.*)</pattern>
      <pattern name="row_run_hosts" type="string" dotall="False" mode="pattern">^run_hosts: (.*)</pattern>
      <pattern name="row_run_date" type="string" dotall="False" mode="pattern">^run_date: (.*)</pattern>
    </patternset>
    <step name="benchmark">
      <use>systemInfo</use>
      <use>systemParameter</use>
      <use>executeset</use>
      <use>modelParameter</use>
      <do done_file="ready" active="$suite.plan_or_poll()">../../python -m perjoule.cli.step submit $jube_wp_id</do>
    </step>
    <step name="combine_energy" depend="benchmark">
      <do active="$suite.plan_or_poll()">../../python ../../code/aux/combine_energy.py --run benchmark --output benchmark/combined_energy.csv</do>
    </step>
    <analyser name="analyse" reduce="True">
      <use>row</use>
      <analyse step="benchmark">
        <file>stdout</file>
      </analyse>
      <analyse step="combine_energy">
        <file>stdout</file>
      </analyse>
    </analyser>
    <result>
      <use>analyse</use>
      <table name="result" style="csv" separator="," transpose="False" sort="jube_wp_id_benchmark">
        <column title="JobID">row_job_id</column>
        <column title="System">row_system</column>
        <column title="Version">row_system_version</column>
        <column title="Queue">row_queue</column>
        <column title="JobTime">row_timelimit</column>
        <column title="Dataset">row_dataset</column>
        <column title="Nodes">row_nodes</column>
        <column title="Model">row_model</column>
        <column title="Devices">row_devices</column>
        <column title="BatchSize">row_batch_size</column>
        <column title="GlobalBatchSize">row_global_batch_size</column>
        <column title="Precision">row_precision</column>
        <column title="Status">row_status</column>
        <column title="Images/second">row_images_per_second</column>
        <column title="Images/Wh">row_images_per_wh</column>
        <column title="Power/Device(W)">row_power_per_device_w</column>
        <column title="Energy(Wh)">row_energy_wh</column>
        <column title="PowerLimit(W)">row_power_limit_w</column>
        <column title="Time/Iteration(s)">row_time_per_iteration_s</column>
        <column title="Loss">row_loss</column>
        <column title="EnergySource">row_energy_source</column>
        <column title="EnergyQuality">row_energy_quality</column>
        <column title="EnergyFile">row_energy_file</column>
        <column title="ThroughputQuality">row_throughput_quality</column>
        <column title="Hosts">row_run_hosts</column>
        <column title="Date">row_run_date</column>
      </table>
    </result>
  </benchmark>
</jube>
