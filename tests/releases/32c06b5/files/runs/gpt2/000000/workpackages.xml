<?xml version="1.0" encoding="UTF-8"?>
<workpackages>
  <workpackage id="0">
    <step iteration="0" cycle="0">benchmark</step>
    <parameterset>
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
      <parameter name="llm_model_size" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.size('llm_model_size', '117M')</value>
        <selection>tiny</selection>
      </parameter>
      <parameter name="full_length" type="string" separator="," duplicate="none" mode="python">
        <value>1024 if '$llm_model_size' in ('tiny', '117M') else 2048</value>
        <selection>1024</selection>
      </parameter>
      <parameter name="datadir" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('datadir', '')</value>
        <selection/>
      </parameter>
      <parameter name="asked_batch" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('global_batch_size', 0)</value>
        <selection>0</selection>
      </parameter>
      <parameter name="sequences_per_gas" type="string" separator="," duplicate="none" mode="python">
        <value>$data_parallel * $batch_size * $device_iter</value>
        <selection>2</selection>
      </parameter>
      <parameter name="gas" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('gas', $asked_batch // $sequences_per_gas or $usual_gas)</value>
        <selection>1</selection>
      </parameter>
      <parameter name="global_batch_size" type="string" separator="," duplicate="none" mode="python">
        <value>$asked_batch or $gas * $sequences_per_gas</value>
        <selection>2</selection>
      </parameter>
      <parameter name="warmup_steps" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('warmup_steps', $suite.shrunk(2, to=1), least=0)</value>
        <selection>1</selection>
      </parameter>
      <parameter name="epochs" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('epochs', 1)</value>
        <selection>1</selection>
      </parameter>
      <parameter name="few_steps" type="string" separator="," duplicate="none" mode="python">
        <value>min(8, 6144 // ($global_batch_size * $sequence_length)) or 1</value>
        <selection>8</selection>
      </parameter>
      <parameter name="steps" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('steps', 0 if $suite.given('duration', 'epochs') else $suite.shrunk(0, to=$few_steps))</value>
        <selection>3</selection>
      </parameter>
      <parameter name="duration" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.number('duration', 0 if $steps or $suite.given('epochs') else 60)</value>
        <selection>0</selection>
      </parameter>
      <parameter name="precision" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('precision', '')</value>
        <selection>fp32</selection>
      </parameter>
      <parameter name="implementation" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('implementation', 'tuned')</value>
        <selection>tuned</selection>
      </parameter>
      <parameter name="optimizer" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('optimizer', 'AdamW')</value>
        <selection>AdamW</selection>
      </parameter>
      <parameter name="learning_rate" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.number('learning_rate', 0.00015)</value>
        <selection>0.00015</selection>
      </parameter>
      <parameter name="lr_schedule" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('lr_schedule', 'cosine')</value>
        <selection>cosine</selection>
      </parameter>
      <parameter name="lr_warmup" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('lr_warmup', '0.01')</value>
        <selection>0.01</selection>
      </parameter>
      <parameter name="weight_decay" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('weight_decay', '0.01')</value>
        <selection>0.01</selection>
      </parameter>
      <parameter name="clip_grad" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('clip_grad', '1.0')</value>
        <selection>1.0</selection>
      </parameter>
      <parameter name="dropout" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('dropout', '0.0')</value>
        <selection>0.0</selection>
      </parameter>
      <parameter name="loss_scaling" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.number('loss_scaling', 50000.0)</value>
        <selection>50000.0</selection>
      </parameter>
      <parameter name="seed" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('seed', 42, least=0)</value>
        <selection>42</selection>
      </parameter>
      <parameter name="compile" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('compile', '')</value>
        <selection/>
      </parameter>
      <parameter name="cuda_graphs" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('cuda_graphs', '')</value>
        <selection/>
      </parameter>
      <parameter name="sequence_length" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('sequence_length', $suite.shrunk($full_length, to=128))</value>
        <selection>16</selection>
      </parameter>
      <parameter name="usual_tasks" type="string" separator="," duplicate="none" mode="python">
        <value>{'13B': 32, '175B': 512}.get('$llm_model_size', 1)</value>
        <selection>1</selection>
      </parameter>
      <parameter name="tp_size" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('tp_size', {'13B': 4, '175B': 4}.get('$llm_model_size', 1))</value>
        <selection>1</selection>
      </parameter>
      <parameter name="pp_size" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('pp_size', {'13B': 2, '175B': 16}.get('$llm_model_size', 1))</value>
        <selection>1</selection>
      </parameter>
      <parameter name="sharding_stage" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('sharding_stage', {'13B': 1, '175B': 1}.get('$llm_model_size', 0), least=0)</value>
        <selection>0</selection>
      </parameter>
      <parameter name="recompute_layers" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('recompute_layers', {'175B': 96}.get('$llm_model_size', 0), least=0)</value>
        <selection>0</selection>
      </parameter>
      <parameter name="batch_size" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('batch_size', {'13B': 1, '175B': 1}.get('$llm_model_size', 4))</value>
        <selection>2</selection>
      </parameter>
      <parameter name="usual_gas" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.shrunk({'13B': 64, '175B': 64}.get('$llm_model_size', 32 // $sequences_per_gas or 1), to=1)</value>
        <selection>1</selection>
      </parameter>
      <parameter name="device_iter" type="string" separator="," duplicate="none" mode="text">
        <value>1</value>
      </parameter>
      <parameter name="total_devices" type="string" separator="," duplicate="none" mode="python">
        <value>$tasks</value>
        <selection>1</selection>
      </parameter>
      <parameter name="data_parallel" type="string" separator="," duplicate="none" mode="python">
        <value>$tasks // ($tp_size * $pp_size) or 1</value>
        <selection>1</selection>
      </parameter>
      <parameter name="nhidden" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('nhidden', '')</value>
        <selection/>
      </parameter>
      <parameter name="nlayers" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('nlayers', '')</value>
        <selection/>
      </parameter>
      <parameter name="nheads" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('nheads', '')</value>
        <selection/>
      </parameter>
      <parameter name="position_embedding" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('position_embedding', '')</value>
        <selection/>
      </parameter>
      <parameter name="suite" type="string" separator="" duplicate="none" mode="text">
        <value>(__import__('site').addsitedir(r&quot;&quot;&quot;$jube_benchmark_rundir/code/jube&quot;&quot;&quot;) or __import__('site').addsitedir(r&quot;&quot;&quot;$jube_benchmark_home&quot;&quot;&quot;) or __import__('perjoule_bridge').suite(r&quot;&quot;&quot;$jube_benchmark_rundir&quot;&quot;&quot;))</value>
        <selection>(__import__('site').addsitedir(r&quot;&quot;&quot;@SAMPLE@/runs/gpt2/000000/code/jube&quot;&quot;&quot;) or __import__('site').addsitedir(r&quot;&quot;&quot;/tmp/tmp23mjqyrd&quot;&quot;&quot;) or __import__('perjoule_bridge').suite(r&quot;&quot;&quot;@SAMPLE@/runs/gpt2/000000&quot;&quot;&quot;))</selection>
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
        <value>$suite.count('taskspernode', $gpus_per_node or 1)</value>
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
        <selection>2</selection>
      </parameter>
      <parameter name="repeat" type="string" separator="," duplicate="none" mode="python">
        <value>','.join(map(str, range(1, $repeats + 1)))</value>
        <selection idx="0">1</selection>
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
    </parameterset>
    <iteration_siblings>0</iteration_siblings>
    <environment/>
  </workpackage>
  <workpackage id="1">
    <step iteration="0" cycle="0">benchmark</step>
    <parameterset>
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
      <parameter name="llm_model_size" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.size('llm_model_size', '117M')</value>
        <selection>tiny</selection>
      </parameter>
      <parameter name="full_length" type="string" separator="," duplicate="none" mode="python">
        <value>1024 if '$llm_model_size' in ('tiny', '117M') else 2048</value>
        <selection>1024</selection>
      </parameter>
      <parameter name="datadir" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('datadir', '')</value>
        <selection/>
      </parameter>
      <parameter name="asked_batch" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('global_batch_size', 0)</value>
        <selection>0</selection>
      </parameter>
      <parameter name="sequences_per_gas" type="string" separator="," duplicate="none" mode="python">
        <value>$data_parallel * $batch_size * $device_iter</value>
        <selection>2</selection>
      </parameter>
      <parameter name="gas" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('gas', $asked_batch // $sequences_per_gas or $usual_gas)</value>
        <selection>1</selection>
      </parameter>
      <parameter name="global_batch_size" type="string" separator="," duplicate="none" mode="python">
        <value>$asked_batch or $gas * $sequences_per_gas</value>
        <selection>2</selection>
      </parameter>
      <parameter name="warmup_steps" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('warmup_steps', $suite.shrunk(2, to=1), least=0)</value>
        <selection>1</selection>
      </parameter>
      <parameter name="epochs" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('epochs', 1)</value>
        <selection>1</selection>
      </parameter>
      <parameter name="few_steps" type="string" separator="," duplicate="none" mode="python">
        <value>min(8, 6144 // ($global_batch_size * $sequence_length)) or 1</value>
        <selection>8</selection>
      </parameter>
      <parameter name="steps" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('steps', 0 if $suite.given('duration', 'epochs') else $suite.shrunk(0, to=$few_steps))</value>
        <selection>3</selection>
      </parameter>
      <parameter name="duration" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.number('duration', 0 if $steps or $suite.given('epochs') else 60)</value>
        <selection>0</selection>
      </parameter>
      <parameter name="precision" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('precision', '')</value>
        <selection>fp32</selection>
      </parameter>
      <parameter name="implementation" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('implementation', 'tuned')</value>
        <selection>tuned</selection>
      </parameter>
      <parameter name="optimizer" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('optimizer', 'AdamW')</value>
        <selection>AdamW</selection>
      </parameter>
      <parameter name="learning_rate" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.number('learning_rate', 0.00015)</value>
        <selection>0.00015</selection>
      </parameter>
      <parameter name="lr_schedule" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('lr_schedule', 'cosine')</value>
        <selection>cosine</selection>
      </parameter>
      <parameter name="lr_warmup" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('lr_warmup', '0.01')</value>
        <selection>0.01</selection>
      </parameter>
      <parameter name="weight_decay" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('weight_decay', '0.01')</value>
        <selection>0.01</selection>
      </parameter>
      <parameter name="clip_grad" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('clip_grad', '1.0')</value>
        <selection>1.0</selection>
      </parameter>
      <parameter name="dropout" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('dropout', '0.0')</value>
        <selection>0.0</selection>
      </parameter>
      <parameter name="loss_scaling" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.number('loss_scaling', 50000.0)</value>
        <selection>50000.0</selection>
      </parameter>
      <parameter name="seed" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('seed', 42, least=0)</value>
        <selection>42</selection>
      </parameter>
      <parameter name="compile" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('compile', '')</value>
        <selection/>
      </parameter>
      <parameter name="cuda_graphs" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('cuda_graphs', '')</value>
        <selection/>
      </parameter>
      <parameter name="sequence_length" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('sequence_length', $suite.shrunk($full_length, to=128))</value>
        <selection>16</selection>
      </parameter>
      <parameter name="usual_tasks" type="string" separator="," duplicate="none" mode="python">
        <value>{'13B': 32, '175B': 512}.get('$llm_model_size', 1)</value>
        <selection>1</selection>
      </parameter>
      <parameter name="tp_size" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('tp_size', {'13B': 4, '175B': 4}.get('$llm_model_size', 1))</value>
        <selection>1</selection>
      </parameter>
      <parameter name="pp_size" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('pp_size', {'13B': 2, '175B': 16}.get('$llm_model_size', 1))</value>
        <selection>1</selection>
      </parameter>
      <parameter name="sharding_stage" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('sharding_stage', {'13B': 1, '175B': 1}.get('$llm_model_size', 0), least=0)</value>
        <selection>0</selection>
      </parameter>
      <parameter name="recompute_layers" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('recompute_layers', {'175B': 96}.get('$llm_model_size', 0), least=0)</value>
        <selection>0</selection>
      </parameter>
      <parameter name="batch_size" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('batch_size', {'13B': 1, '175B': 1}.get('$llm_model_size', 4))</value>
        <selection>2</selection>
      </parameter>
      <parameter name="usual_gas" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.shrunk({'13B': 64, '175B': 64}.get('$llm_model_size', 32 // $sequences_per_gas or 1), to=1)</value>
        <selection>1</selection>
      </parameter>
      <parameter name="device_iter" type="string" separator="," duplicate="none" mode="text">
        <value>1</value>
      </parameter>
      <parameter name="total_devices" type="string" separator="," duplicate="none" mode="python">
        <value>$tasks</value>
        <selection>1</selection>
      </parameter>
      <parameter name="data_parallel" type="string" separator="," duplicate="none" mode="python">
        <value>$tasks // ($tp_size * $pp_size) or 1</value>
        <selection>1</selection>
      </parameter>
      <parameter name="nhidden" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('nhidden', '')</value>
        <selection/>
      </parameter>
      <parameter name="nlayers" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('nlayers', '')</value>
        <selection/>
      </parameter>
      <parameter name="nheads" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.count('nheads', '')</value>
        <selection/>
      </parameter>
      <parameter name="position_embedding" type="string" separator="," duplicate="none" mode="python">
        <value>$suite.text('position_embedding', '')</value>
        <selection/>
      </parameter>
      <parameter name="suite" type="string" separator="" duplicate="none" mode="text">
        <value>(__import__('site').addsitedir(r&quot;&quot;&quot;$jube_benchmark_rundir/code/jube&quot;&quot;&quot;) or __import__('site').addsitedir(r&quot;&quot;&quot;$jube_benchmark_home&quot;&quot;&quot;) or __import__('perjoule_bridge').suite(r&quot;&quot;&quot;$jube_benchmark_rundir&quot;&quot;&quot;))</value>
        <selection>(__import__('site').addsitedir(r&quot;&quot;&quot;@SAMPLE@/runs/gpt2/000000/code/jube&quot;&quot;&quot;) or __import__('site').addsitedir(r&quot;&quot;&quot;/tmp/tmp23mjqyrd&quot;&quot;&quot;) or __import__('perjoule_bridge').suite(r&quot;&quot;&quot;@SAMPLE@/runs/gpt2/000000&quot;&quot;&quot;))</selection>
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
        <value>$suite.count('taskspernode', $gpus_per_node or 1)</value>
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
        <selection>2</selection>
      </parameter>
      <parameter name="repeat" type="string" separator="," duplicate="none" mode="python">
        <value>','.join(map(str, range(1, $repeats + 1)))</value>
        <selection idx="1">2</selection>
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
    </parameterset>
    <iteration_siblings>1</iteration_siblings>
    <environment/>
  </workpackage>
  <workpackage id="2">
    <step iteration="0" cycle="0">combine_energy</step>
    <parents>0</parents>
    <iteration_siblings>2</iteration_siblings>
    <environment/>
  </workpackage>
  <workpackage id="3">
    <step iteration="0" cycle="0">combine_energy</step>
    <parents>1</parents>
    <iteration_siblings>3</iteration_siblings>
    <environment/>
  </workpackage>
</workpackages>
