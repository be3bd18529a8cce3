<?xml version="1.0" encoding="UTF-8"?>
<jube version="2.5.1">
  <selection>
    <tag>tiny</tag>
    <tag>synthetic</tag>
  </selection>
  <benchmark name="capriccio" file_path_ref="../../../../../tmprs0601sk" outpath="..">
    <comment>BERT fine-tuning, time and energy to an accuracy</comment>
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
      <parameter name="usual_model" type="string" separator="," duplicate="none" mode="python">(('bert-base-uncased', 'google/bert_uncased_L-2_H-128_A-2'), ('random-bert-base', 'random-bert-tiny')) [$suite.synthetic][$suite.tiny]</parameter>
      <parameter name="model_name_or_path" type="string" separator="," duplicate="none" mode="python">$suite.text('model_name_or_path', '$usual_model')</parameter>
      <parameter name="datadir" type="string" separator="," duplicate="none" mode="python">$suite.text('datadir', '')</parameter>
      <parameter name="own_text" type="string" separator="," duplicate="none" mode="python">$suite.given('train_file')</parameter>
      <parameter name="slice_number" type="string" separator="," duplicate="none" mode="python">$suite.count('slice_number', '' if $own_text else $suite.sweep(9, 38))</parameter>
      <parameter name="target_metric" type="string" separator="," duplicate="none" mode="python">$suite.number('target_metric', '' if $own_text else 0.84)</parameter>
      <parameter name="learning_rate" type="string" separator="," duplicate="none" mode="python">$suite.number('learning_rate', 0.0002 if $suite.tiny else 0.00005)</parameter>
      <parameter name="brief" type="string" separator="," duplicate="none" mode="python">$suite.shrunk(False, to=not ($suite.tiny or $suite.given('model_name_or_path', 'epochs', 'steps', 'duration')))</parameter>
      <parameter name="on_ipus" type="string" separator="," duplicate="none" mode="python">$suite.device == 'ipu'</parameter>
      <parameter name="batch_size" type="string" separator="," duplicate="none" mode="python">$suite.count('batch_size', $suite.sweep(4, 16) if $on_ipus or $brief else $suite.sweep(32, 128))</parameter>
      <parameter name="gas" type="string" separator="," duplicate="none" mode="python">$suite.count('gas', '' if $suite.given('global_batch_size') else 8 if $on_ipus else 1)</parameter>
      <parameter name="steps" type="string" separator="," duplicate="none" mode="python">$suite.count('steps', 4 if $brief else 0)</parameter>
      <parameter name="max_eval_samples" type="string" separator="," duplicate="none" mode="python">$suite.count('max_eval_samples', 128 if $brief else 0)</parameter>
      <parameter name="synthetic_rows" type="string" separator="," duplicate="none" mode="python">$suite.count('synthetic_rows', '' if $own_text else 6250 if $suite.tiny or $suite.device == 'cpu' else 500000)</parameter>
      <parameter name="usual_tasks" type="string" separator="," duplicate="none" mode="text">1</parameter>
      <parameter name="num_instances" type="string" separator="," duplicate="none" mode="python">$suite.count('num_instances', 1)</parameter>
      <parameter name="ipus_per_replica" type="string" separator="," duplicate="none" mode="python">$suite.count('ipus_per_replica', 1 if $suite.tiny else 4)</parameter>
      <parameter name="matmul_prop" type="string" separator="," duplicate="none" mode="python">$suite.text('matmul_prop', ' '.join(['0.25'] * min(64, $ipus_per_replica)))</parameter>
      <parameter name="precision" type="string" separator="," duplicate="none" mode="python">$suite.text('precision', '')</parameter>
      <parameter name="implementation" type="string" separator="," duplicate="none" mode="python">$suite.text('implementation', 'tuned')</parameter>
      <parameter name="sequence_length" type="string" separator="," duplicate="none" mode="python">$suite.count('sequence_length', 128, least=3)</parameter>
      <parameter name="device_iter" type="string" separator="," duplicate="none" mode="python">$suite.count('device_iter', 1)</parameter>
      <parameter name="global_batch_size" type="string" separator="," duplicate="none" mode="python">$suite.count('global_batch_size', '')</parameter>
      <parameter name="epochs" type="string" separator="," duplicate="none" mode="python">$suite.count('epochs', 3)</parameter>
      <parameter name="duration" type="string" separator="," duplicate="none" mode="python">$suite.number('duration', '')</parameter>
      <parameter name="warmup_steps" type="string" separator="," duplicate="none" mode="python">$suite.count('warmup_steps', 2, least=0)</parameter>
      <parameter name="optimizer" type="string" separator="," duplicate="none" mode="python">$suite.text('optimizer', 'AdamW')</parameter>
      <parameter name="lr_schedule" type="string" separator="," duplicate="none" mode="python">$suite.text('lr_schedule', 'constant')</parameter>
      <parameter name="lr_warmup" type="string" separator="," duplicate="none" mode="python">$suite.text('lr_warmup', '0.0')</parameter>
      <parameter name="weight_decay" type="string" separator="," duplicate="none" mode="python">$suite.text('weight_decay', '0.0')</parameter>
      <parameter name="clip_grad" type="string" separator="," duplicate="none" mode="python">$suite.text('clip_grad', '0.0')</parameter>
      <parameter name="dropout" type="string" separator="," duplicate="none" mode="python">$suite.text('dropout', '')</parameter>
      <parameter name="loss_scaling" type="string" separator="," duplicate="none" mode="python">$suite.number('loss_scaling', 64.0)</parameter>
      <parameter name="seed" type="string" separator="," duplicate="none" mode="python">$suite.count('seed', 42, least=0)</parameter>
      <parameter name="replication_fact" type="string" separator="," duplicate="none" mode="python">$suite.count('replication_fact', 1)</parameter>
      <parameter name="layers_per_ipu" type="string" separator="," duplicate="none" mode="python">$suite.text('layers_per_ipu', '')</parameter>
      <parameter name="replicated_tensor_sharding" type="string" separator="," duplicate="none" mode="python">$suite.text('replicated_tensor_sharding', 'True')</parameter>
      <parameter name="recompute_checkpoint_every_layer" type="string" separator="," duplicate="none" mode="python">$suite.text('recompute_checkpoint_every_layer', 'True')</parameter>
      <parameter name="enable_half_partials" type="string" separator="," duplicate="none" mode="python">$suite.text('enable_half_partials', 'True')</parameter>
      <parameter name="cuda_graphs" type="string" separator="," duplicate="none" mode="python">$suite.text('cuda_graphs', '')</parameter>
      <parameter name="train_file" type="string" separator="," duplicate="none" mode="python">$suite.text('train_file', '')</parameter>
      <parameter name="dev_file" type="string" separator="," duplicate="none" mode="python">$suite.text('dev_file', '')</parameter>
      <parameter name="test_file" type="string" separator="," duplicate="none" mode="python">$suite.text('test_file', '')</parameter>
      <parameter name="pad_to_max_length" type="string" separator="," duplicate="none" mode="python">$suite.text('pad_to_max_length', 'False')</parameter>
      <parameter name="zeus" type="string" separator="," duplicate="none" mode="python">$suite.text('zeus', 'False')</parameter>
      <parameter name="profile" type="string" separator="," duplicate="none" mode="python">$suite.text('profile', 'False')</parameter>
      <parameter name="output_dir" type="string" separator="," duplicate="none" mode="python">$suite.text('output_dir', '')</parameter>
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
        <column title="Dataset">row_dataset</column>
        <column title="Slice">row_slice</column>
        <column title="TrainRows">row_train_rows</column>
        <column title="Nodes">row_nodes</column>
        <column title="Devices">row_devices</column>
        <column title="BatchSize">row_batch_size</column>
        <column title="GlobalBatchSize">row_global_batch_size</column>
        <column title="Status">row_status</column>
        <column title="Accuracy">row_accuracy</column>
        <column title="MajorityBaseline">row_majority_baseline</column>
        <column title="Target">row_target</column>
        <column title="TargetReached">row_target_reached</column>
        <column title="Epochs">row_epochs</column>
        <column title="TimeToTarget(s)">row_time_to_target_s</column>
        <column title="EnergyToTarget(Wh)">row_energy_to_target_wh</column>
        <column title="Samples/second">row_samples_per_second</column>
        <column title="Loss">row_loss</column>
        <column title="Energy(Wh)">row_energy_wh</column>
        <column title="Power/Device(W)">row_power_per_device_w</column>
        <column title="Samples/Wh">row_samples_per_wh</column>
        <column title="EnergySource">row_energy_source</column>
        <column title="EnergyQuality">row_energy_quality</column>
        <column title="PowerLimit(W)">row_power_limit_w</column>
        <column title="EnergyFile">row_energy_file</column>
        <column title="EvalSubsetRows">row_eval_subset_rows</column>
        <column title="ThroughputQuality">row_throughput_quality</column>
        <column title="Time/Iteration(s)">row_time_per_iteration_s</column>
        <column title="Hosts">row_run_hosts</column>
        <column title="Date">row_run_date</column>
      </table>
    </result>
  </benchmark>
</jube>
