<?xml version="1.0" encoding="UTF-8"?>
<jube version="2.5.1">
  <selection>
    <tag>tiny</tag>
    <tag>synthetic</tag>
  </selection>
  <benchmark name="llama" file_path_ref="../../../../../tmpbe_gusxx" outpath="..">
    <comment>Llama throughput and energy</comment>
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
      <parameter name="llm_model_size" type="string" separator="," duplicate="none" mode="python">$suite.size('llm_model_size', $suite.shrunk('1B', to='tiny'))</parameter>
      <parameter name="full_length" type="string" separator="," duplicate="none" mode="python">1024 if '$llm_model_size' in ('tiny', '117M') else 2048</parameter>
      <parameter name="datadir" type="string" separator="," duplicate="none" mode="python">$suite.text('datadir', '')</parameter>
      <parameter name="asked_batch" type="string" separator="," duplicate="none" mode="python">$suite.count('global_batch_size', 0)</parameter>
      <parameter name="sequences_per_gas" type="string" separator="," duplicate="none" mode="python">$data_parallel * $batch_size * $device_iter</parameter>
      <parameter name="gas" type="string" separator="," duplicate="none" mode="python">$suite.count('gas', $asked_batch // $sequences_per_gas or $usual_gas)</parameter>
      <parameter name="global_batch_size" type="string" separator="," duplicate="none" mode="python">$asked_batch or $gas * $sequences_per_gas</parameter>
      <parameter name="warmup_steps" type="string" separator="," duplicate="none" mode="python">$suite.count('warmup_steps', $suite.shrunk(2, to=1), least=0)</parameter>
      <parameter name="epochs" type="string" separator="," duplicate="none" mode="python">$suite.count('epochs', 1)</parameter>
      <parameter name="few_steps" type="string" separator="," duplicate="none" mode="python">min(8, 6144 // ($global_batch_size * ($sequence_length or 8192))) or 1</parameter>
      <parameter name="steps" type="string" separator="," duplicate="none" mode="python">$suite.count('steps', 0 if $suite.given('duration', 'epochs') else $suite.shrunk(0, to=$few_steps))</parameter>
      <parameter name="duration" type="string" separator="," duplicate="none" mode="python">$suite.number('duration', 0 if $steps or $suite.given('epochs') else 60)</parameter>
      <parameter name="precision" type="string" separator="," duplicate="none" mode="python">$suite.text('precision', '')</parameter>
      <parameter name="implementation" type="string" separator="," duplicate="none" mode="python">$suite.text('implementation', 'tuned')</parameter>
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
      <parameter name="sequence_length" type="string" separator="," duplicate="none" mode="python">$suite.count('sequence_length', $suite.shrunk(0, to=128))</parameter>
      <parameter name="usual_tasks" type="string" separator="," duplicate="none" mode="python">{'8B': 8, '70B': 64}.get('$llm_model_size', 1)</parameter>
      <parameter name="tp_size" type="string" separator="," duplicate="none" mode="python">$suite.count('tp_size', {'70B': 4}.get('$llm_model_size', 1))</parameter>
      <parameter name="pp_size" type="string" separator="," duplicate="none" mode="python">$suite.count('pp_size', 1)</parameter>
      <parameter name="sharding_stage" type="string" separator="," duplicate="none" mode="python">$suite.count('sharding_stage', {'8B': 3, '70B': 3}.get('$llm_model_size', 0), least=0)</parameter>
      <parameter name="recompute_layers" type="string" separator="," duplicate="none" mode="python">$suite.count('recompute_layers', {'70B': 56}.get('$llm_model_size', 0), least=0)</parameter>
      <parameter name="batch_size" type="string" separator="," duplicate="none" mode="python">$suite.count('batch_size', 1)</parameter>
      <parameter name="usual_gas" type="string" separator="," duplicate="none" mode="python">$suite.shrunk(32 // $sequences_per_gas or 1, to=1)</parameter>
      <parameter name="device_iter" type="string" separator="," duplicate="none" mode="python">$suite.count('device_iter', 1)</parameter>
      <parameter name="total_devices" type="string" separator="," duplicate="none" mode="python">$tasks</parameter>
      <parameter name="data_parallel" type="string" separator="," duplicate="none" mode="python">$tasks // ($tp_size * $pp_size) or 1</parameter>
      <parameter name="model_config" type="string" separator="," duplicate="none" mode="python">$suite.text('model_config', '')</parameter>
    </parameterset>
    <patternset name="row">
      <pattern name="row_job_id" type="string" dotall="False" mode="pattern">^job_id: (.*)</pattern>
      <pattern name="row_system" type="string" dotall="False" mode="pattern">^system: (.*)</pattern>
      <pattern name="row_system_version" type="string" dotall="False" mode="pattern">^system_version: (.*)</pattern>
      <pattern name="row_queue" type="string" dotall="False" mode="pattern">^queue: (.*)</pattern>
      <pattern name="row_timelimit" type="string" dotall="False" mode="pattern">^timelimit: (.*)</pattern>
      <pattern name="row_model" type="string" dotall="False" mode="pattern">^model: (.*)</pattern>
      <pattern name="row_model_size" type="string" dotall="False" mode="pattern">^model_size: (.*)</pattern>
      <pattern name="row_dataset" type="string" dotall="False" mode="pattern">^dataset: (.*)</pattern>
      <pattern name="row_nodes" type="string" dotall="False" mode="pattern">^nodes: (.*)</pattern>
      <pattern name="row_devices" type="string" dotall="False" mode="pattern">^devices: (.*)</pattern>
      <pattern name="row_data_parallel" type="string" dotall="False" mode="pattern">^data_parallel: (.*)</pattern>
      <pattern name="row_ipus_per_replica" type="string" dotall="False" mode="pattern">^ipus_per_replica: (.*)</pattern>
      <pattern name="row_tensor_parallel" type="string" dotall="False" mode="pattern">^tensor_parallel: (.*)</pattern>
      <pattern name="row_pipeline_parallel" type="string" dotall="False" mode="pattern">^pipeline_parallel: (.*)</pattern>
      <pattern name="row_sharding_stage" type="string" dotall="False" mode="pattern">^sharding_stage: (.*)</pattern>
      <pattern name="row_global_batch_size" type="string" dotall="False" mode="pattern">^global_batch_size: (.*)</pattern>
      <pattern name="row_time_per_iteration_s" type="string" dotall="False" mode="pattern">^time_per_iteration_s: (.*)</pattern>
      <pattern name="row_tokens_per_second" type="string" dotall="False" mode="pattern">^tokens_per_second: (.*)</pattern>
      <pattern name="row_energy_file" type="string" dotall="False" mode="pattern">^energy_file: (.*)</pattern>
      <pattern name="row_status" type="string" dotall="False" mode="pattern">^status: (.*)</pattern>
      <pattern name="row_sequence_length" type="string" dotall="False" mode="pattern">^sequence_length: (.*)</pattern>
      <pattern name="row_samples_per_second" type="string" dotall="False" mode="pattern">^samples_per_second: (.*)</pattern>
      <pattern name="row_tflops_per_device" type="string" dotall="False" mode="pattern">^tflops_per_device: (.*)</pattern>
      <pattern name="row_mfu_percent" type="string" dotall="False" mode="pattern">^mfu_percent: (.*)</pattern>
      <pattern name="row_loss" type="string" dotall="False" mode="pattern">^loss: (.*)</pattern>
      <pattern name="row_energy_wh" type="string" dotall="False" mode="pattern">^energy_wh: (.*)</pattern>
      <pattern name="row_power_per_device_w" type="string" dotall="False" mode="pattern">^power_per_device_w: (.*)</pattern>
      <pattern name="row_tokens_per_wh" type="string" dotall="False" mode="pattern">^tokens_per_wh: (.*)</pattern>
      <pattern name="row_energy_source" type="string" dotall="False" mode="pattern">^energy_source: (.*)</pattern>
      <pattern name="row_energy_quality" type="string" dotall="False" mode="pattern">^energy_quality: (.*)</pattern>
      <pattern name="row_power_limit_w" type="string" dotall="False" mode="pattern">^power_limit_w: (.*)</pattern>
      <pattern name="row_precision" type="string" dotall="False" mode="pattern">^precision: (.*)</pattern>
      <pattern name="row_throughput_quality" type="string" dotall="False" mode="pattern">^throughput_quality: (.*)</pattern>
      <pattern name="row_run_hosts" type="string" dotall="False" mode="pattern">^run_hosts: (.*)</pattern>
      <pattern name="row_run_date" type="string" dotall="False" mode="pattern">^run_date: (.*)</pattern>
      <pattern name="row_slice" type="string" dotall="False" mode="pattern">^slice: (.*)</pattern>
      <pattern name="row_train_rows" type="string" dotall="False" mode="pattern">^train_rows: (.*)</pattern>
      <pattern name="row_batch_size" type="string" dotall="False" mode="pattern">^batch_size: (.*)</pattern>
      <pattern name="row_accuracy" type="string" dotall="False" mode="pattern">^accuracy: (.*)</pattern>
      <pattern name="row_majority_baseline" type="string" dotall="False" mode="pattern">^majority_baseline: (.*)</pattern>
      <pattern name="row_target" type="string" dotall="False" mode="pattern">^target: (.*)</pattern>
      <pattern name="row_target_reached" type="string" dotall="False" mode="pattern">^target_reached: (.*)</pattern>
      <pattern name="row_epochs" type="string" dotall="False" mode="pattern">^epochs: (.*)</pattern>
      <pattern name="row_time_to_target_s" type="string" dotall="False" mode="pattern">^time_to_target_s: (.*)</pattern>
      <pattern name="row_energy_to_target_wh" type="string" dotall="False" mode="pattern">^energy_to_target_wh: (.*)</pattern>
      <pattern name="row_samples_per_wh" type="string" dotall="False" mode="pattern">^samples_per_wh: (.*)</pattern>
      <pattern name="row_eval_subset_rows" type="string" dotall="False" mode="pattern">^eval_subset_rows: (.*)</pattern>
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
        <column title="Model">row_model</column>
        <column title="ModelSize">row_model_size</column>
        <column title="Dataset">row_dataset</column>
        <column title="Nodes">row_nodes</column>
        <column title="Devices">row_devices</column>
        <column title="DataParallel">row_data_parallel</column>
        <column title="TensorParallel">row_tensor_parallel</column>
        <column title="PipelineParallel">row_pipeline_parallel</column>
        <column title="Sharding">row_sharding_stage</column>
        <column title="GlobalBatchSize">row_global_batch_size</column>
        <column title="Time/Iteration(s)">row_time_per_iteration_s</column>
        <column title="Tokens/second">row_tokens_per_second</column>
        <column title="EnergyFile">row_energy_file</column>
        <column title="Status">row_status</column>
        <column title="SequenceLength">row_sequence_length</column>
        <column title="Samples/second">row_samples_per_second</column>
        <column title="TFLOPs/Device">row_tflops_per_device</column>
        <column title="MFU(%)">row_mfu_percent</column>
        <column title="Loss">row_loss</column>
        <column title="Energy(Wh)">row_energy_wh</column>
        <column title="Power/Device(W)">row_power_per_device_w</column>
        <column title="Tokens/Wh">row_tokens_per_wh</column>
        <column title="EnergySource">row_energy_source</column>
        <column title="EnergyQuality">row_energy_quality</column>
        <column title="PowerLimit(W)">row_power_limit_w</column>
        <column title="Precision">row_precision</column>
        <column title="ThroughputQuality">row_throughput_quality</column>
        <column title="Hosts">row_run_hosts</column>
        <column title="Date">row_run_date</column>
      </table>
    </result>
  </benchmark>
</jube>
