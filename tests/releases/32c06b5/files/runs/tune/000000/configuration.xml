<?xml version="1.0" encoding="UTF-8"?>
<jube version="2.5.1">
  <selection>
    <tag>synthetic</tag>
    <tag>tiny</tag>
  </selection>
  <benchmark name="tune" file_path_ref="../../../../../tmpepj0ql16" outpath="..">
    <comment>The best layout of GPT-2 that fits</comment>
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
      <parameter name="sequence_length" type="string" separator="," duplicate="none" mode="python">$suite.count('sequence_length', $suite.shrunk('', to=64))</parameter>
      <parameter name="datadir" type="string" separator="," duplicate="none" mode="python">$suite.text('datadir', '')</parameter>
      <parameter name="warmup_steps" type="string" separator="," duplicate="none" mode="python">$suite.count('warmup_steps', $suite.shrunk(2, to=1), least=0)</parameter>
      <parameter name="duration" type="string" separator="," duplicate="none" mode="python">$suite.number('duration', 0)</parameter>
      <parameter name="steps" type="string" separator="," duplicate="none" mode="python">$suite.count('steps', 0 if $duration else $suite.shrunk(0, to=2))</parameter>
      <parameter name="algorithm" type="string" separator="," duplicate="none" mode="python">$suite.text('algorithm', 'auto')</parameter>
      <parameter name="objective" type="string" separator="," duplicate="none" mode="python">$suite.text('objective', 'throughput')</parameter>
      <parameter name="max_slowdown" type="string" separator="," duplicate="none" mode="python">$suite.text('max_slowdown', '')</parameter>
      <parameter name="max_trials" type="string" separator="," duplicate="none" mode="python">$suite.count('max_trials', '')</parameter>
      <parameter name="max_minutes" type="string" separator="," duplicate="none" mode="python">$suite.number('max_minutes', '')</parameter>
      <parameter name="trial_timeout" type="string" separator="," duplicate="none" mode="python">$suite.number('trial_timeout', '')</parameter>
      <parameter name="rounds" type="string" separator="," duplicate="none" mode="python">$suite.count('rounds', $suite.shrunk(3, to=2), least=0)</parameter>
      <parameter name="tune_dir" type="string" separator="" duplicate="none" mode="python">$suite.text('tune_dir', '')</parameter>
      <parameter name="batch_size" type="string" separator="" duplicate="none" mode="python">$suite.text('batch_size', '')</parameter>
      <parameter name="tp_size" type="string" separator="" duplicate="none" mode="python">$suite.text('tp_size', '')</parameter>
      <parameter name="pp_size" type="string" separator="" duplicate="none" mode="python">$suite.text('pp_size', '')</parameter>
      <parameter name="sharding_stage" type="string" separator="" duplicate="none" mode="python">$suite.text('sharding_stage', '')</parameter>
      <parameter name="recompute_layers" type="string" separator="" duplicate="none" mode="python">$suite.text('recompute_layers', '')</parameter>
      <parameter name="device_iter" type="string" separator="," duplicate="none" mode="python">$suite.count('device_iter', 4 if $suite.device == 'ipu' else 1)</parameter>
      <parameter name="precision" type="string" separator="," duplicate="none" mode="python">$suite.text('precision', '')</parameter>
      <parameter name="implementation" type="string" separator="," duplicate="none" mode="python">$suite.text('implementation', 'tuned')</parameter>
      <parameter name="gas" type="string" separator="," duplicate="none" mode="python">$suite.count('gas', '')</parameter>
      <parameter name="epochs" type="string" separator="," duplicate="none" mode="python">$suite.count('epochs', '')</parameter>
      <parameter name="optimizer" type="string" separator="," duplicate="none" mode="python">$suite.text('optimizer', 'AdamW')</parameter>
      <parameter name="learning_rate" type="string" separator="," duplicate="none" mode="python">$suite.number('learning_rate', 0.00015)</parameter>
      <parameter name="lr_schedule" type="string" separator="," duplicate="none" mode="python">$suite.text('lr_schedule', 'cosine')</parameter>
      <parameter name="lr_warmup" type="string" separator="," duplicate="none" mode="python">$suite.text('lr_warmup', '0.01')</parameter>
      <parameter name="weight_decay" type="string" separator="," duplicate="none" mode="python">$suite.text('weight_decay', '0.01')</parameter>
      <parameter name="clip_grad" type="string" separator="," duplicate="none" mode="python">$suite.text('clip_grad', '1.0')</parameter>
      <parameter name="dropout" type="string" separator="," duplicate="none" mode="python">$suite.text('dropout', '0.0')</parameter>
      <parameter name="loss_scaling" type="string" separator="," duplicate="none" mode="python">$suite.number('loss_scaling', 50000.0)</parameter>
      <parameter name="seed" type="string" separator="," duplicate="none" mode="python">$suite.count('seed', 42, least=0)</parameter>
      <parameter name="compile" type="string" separator="," duplicate="none" mode="python">$suite.text('compile', '')</parameter>
      <parameter name="cuda_graphs" type="string" separator="," duplicate="none" mode="python">$suite.text('cuda_graphs', '')</parameter>
      <parameter name="llm_model_size" type="string" separator="," duplicate="none" mode="python">$suite.size('llm_model_size', '117M')</parameter>
      <parameter name="usual_tasks" type="string" separator="," duplicate="none" mode="python">{'13B': 32, '175B': 512}.get('$llm_model_size', 1)</parameter>
      <parameter name="global_batch_size" type="string" separator="," duplicate="none" mode="python">$suite.count('global_batch_size', $suite.shrunk({'13B': 256, '175B': 512}.get('$llm_model_size', ''), to=4 * $tasks))</parameter>
      <parameter name="layers_per_ipu" type="string" separator="" duplicate="none" mode="python">$suite.text('layers_per_ipu', '')</parameter>
      <parameter name="matmul_prop" type="string" separator="" duplicate="none" mode="python">$suite.text('matmul_prop', '')</parameter>
      <parameter name="num_instances" type="string" separator="," duplicate="none" mode="python">$suite.count('num_instances', 1)</parameter>
      <parameter name="replication_fact" type="string" separator="," duplicate="none" mode="python">$suite.count('replication_fact', 1)</parameter>
      <parameter name="ipus_per_replica" type="string" separator="," duplicate="none" mode="python">$suite.count('ipus_per_replica', 4)</parameter>
      <parameter name="replicated_tensor_sharding" type="string" separator="," duplicate="none" mode="python">$suite.text('replicated_tensor_sharding', 'True')</parameter>
      <parameter name="recompute_checkpoint_every_layer" type="string" separator="," duplicate="none" mode="python">$suite.text('recompute_checkpoint_every_layer', 'True')</parameter>
      <parameter name="enable_half_partials" type="string" separator="," duplicate="none" mode="python">$suite.text('enable_half_partials', 'True')</parameter>
      <parameter name="embedding_serial_fact" type="string" separator="," duplicate="none" mode="python">$suite.count('embedding_serial_fact', 4)</parameter>
      <parameter name="remap_logit" type="string" separator="," duplicate="none" mode="python">$suite.text('remap_logit', 'True')</parameter>
      <parameter name="enable_sequence_serialized" type="string" separator="," duplicate="none" mode="python">$suite.text('enable_sequence_serialized', 'True')</parameter>
      <parameter name="nhidden" type="string" separator="," duplicate="none" mode="python">$suite.count('nhidden', '')</parameter>
      <parameter name="nlayers" type="string" separator="," duplicate="none" mode="python">$suite.count('nlayers', '')</parameter>
      <parameter name="nheads" type="string" separator="," duplicate="none" mode="python">$suite.count('nheads', '')</parameter>
      <parameter name="position_embedding" type="string" separator="," duplicate="none" mode="python">$suite.text('position_embedding', '')</parameter>
    </parameterset>
    <patternset name="row">
      <pattern name="row_job_id" type="string" dotall="False" mode="pattern">^job_id: (.*)</pattern>
      <pattern name="row_system" type="string" dotall="False" mode="pattern">^system: (.*)</pattern>
      <pattern name="row_model_size" type="string" dotall="False" mode="pattern">^model_size: (.*)</pattern>
      <pattern name="row_nodes" type="string" dotall="False" mode="pattern">^nodes: (.*)</pattern>
      <pattern name="row_devices" type="string" dotall="False" mode="pattern">^devices: (.*)</pattern>
      <pattern name="row_global_batch_size" type="string" dotall="False" mode="pattern">^tuned_global_batch_size: (.*)</pattern>
      <pattern name="row_objective" type="string" dotall="False" mode="pattern">^objective: (.*)</pattern>
      <pattern name="row_trials" type="string" dotall="False" mode="pattern">^trials: (.*)</pattern>
      <pattern name="row_finished" type="string" dotall="False" mode="pattern">^finished: (.*)</pattern>
      <pattern name="row_verdict" type="string" dotall="False" mode="pattern">^verdict: (.*)</pattern>
      <pattern name="row_tensor_parallel" type="string" dotall="False" mode="pattern">^tuned_tensor_parallel: (.*)</pattern>
      <pattern name="row_pipeline_parallel" type="string" dotall="False" mode="pattern">^tuned_pipeline_parallel: (.*)</pattern>
      <pattern name="row_sharding_stage" type="string" dotall="False" mode="pattern">^tuned_sharding_stage: (.*)</pattern>
      <pattern name="row_batch_size" type="string" dotall="False" mode="pattern">^tuned_batch_size: (.*)</pattern>
      <pattern name="row_recompute_layers" type="string" dotall="False" mode="pattern">^tuned_recompute_layers: (.*)</pattern>
      <pattern name="row_layers_per_ipu" type="string" dotall="False" mode="pattern">^tuned_layers_per_ipu: (.*)</pattern>
      <pattern name="row_matmul_proportion" type="string" dotall="False" mode="pattern">^tuned_matmul_proportion: (.*)</pattern>
      <pattern name="row_tokens_per_second" type="string" dotall="False" mode="pattern">^tokens_per_second: (.*)</pattern>
      <pattern name="row_tokens_per_wh" type="string" dotall="False" mode="pattern">^tokens_per_wh: (.*)</pattern>
      <pattern name="row_energy_source" type="string" dotall="False" mode="pattern">^energy_source: (.*)</pattern>
      <pattern name="row_energy_quality" type="string" dotall="False" mode="pattern">^energy_quality: (.*)</pattern>
      <pattern name="row_peak_gib" type="string" dotall="False" mode="pattern">^peak_gib: (.*)</pattern>
      <pattern name="row_command" type="string" dotall="False" mode="pattern">^command: (.*)</pattern>
      <pattern name="row_steadiness" type="string" dotall="False" mode="pattern">^throughput_quality: (.*)</pattern>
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
    <step name="answer" depend="benchmark">
      <do>../../python -m perjoule.cli.step answer benchmark</do>
    </step>
    <analyser name="analyse" reduce="True">
      <use>row</use>
      <analyse step="benchmark">
        <file>stdout</file>
      </analyse>
      <analyse step="answer">
        <file>stdout</file>
      </analyse>
    </analyser>
    <result>
      <use>analyse</use>
      <table name="result" style="csv" separator="," transpose="False" sort="jube_wp_id_benchmark">
        <column title="JobID">row_job_id</column>
        <column title="System">row_system</column>
        <column title="ModelSize">row_model_size</column>
        <column title="Nodes">row_nodes</column>
        <column title="Devices">row_devices</column>
        <column title="GlobalBatchSize">row_global_batch_size</column>
        <column title="Objective">row_objective</column>
        <column title="Trials">row_trials</column>
        <column title="Finished">row_finished</column>
        <column title="Verdict">row_verdict</column>
        <column title="TensorParallel">row_tensor_parallel</column>
        <column title="PipelineParallel">row_pipeline_parallel</column>
        <column title="Sharding">row_sharding_stage</column>
        <column title="BatchSize">row_batch_size</column>
        <column title="RecomputeLayers">row_recompute_layers</column>
        <column title="LayersPerIPU">row_layers_per_ipu</column>
        <column title="MatmulProportion">row_matmul_proportion</column>
        <column title="Tokens/second">row_tokens_per_second</column>
        <column title="Tokens/Wh">row_tokens_per_wh</column>
        <column title="EnergySource">row_energy_source</column>
        <column title="EnergyQuality">row_energy_quality</column>
        <column title="PeakMemory(GiB)">row_peak_gib</column>
        <column title="Command">row_command</column>
        <column title="ThroughputQuality">row_steadiness</column>
        <column title="Hosts">row_run_hosts</column>
        <column title="Date">row_run_date</column>
      </table>
    </result>
  </benchmark>
</jube>
