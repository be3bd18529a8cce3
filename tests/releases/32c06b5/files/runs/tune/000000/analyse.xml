<?xml version="1.0" encoding="UTF-8"?>
<analyse>
  <analyser name="analyse">
    <step name="benchmark">
      <workpackage id="0">
        <pattern name="row_job_id" type="string">local-0.0</pattern>
        <pattern name="row_job_id_first" type="string">local-0.0</pattern>
        <pattern name="row_job_id_cnt" type="int">1</pattern>
        <pattern name="row_job_id_last" type="string">local-0.0</pattern>
        <pattern name="row_system" type="string">CPU</pattern>
        <pattern name="row_system_first" type="string">CPU</pattern>
        <pattern name="row_system_cnt" type="int">1</pattern>
        <pattern name="row_system_last" type="string">CPU</pattern>
        <pattern name="row_model_size" type="string">tiny</pattern>
        <pattern name="row_model_size_first" type="string">tiny</pattern>
        <pattern name="row_model_size_cnt" type="int">1</pattern>
        <pattern name="row_model_size_last" type="string">tiny</pattern>
        <pattern name="row_nodes" type="string">1</pattern>
        <pattern name="row_nodes_first" type="string">1</pattern>
        <pattern name="row_nodes_cnt" type="int">1</pattern>
        <pattern name="row_nodes_last" type="string">1</pattern>
        <pattern name="row_devices" type="string">1</pattern>
        <pattern name="row_devices_first" type="string">1</pattern>
        <pattern name="row_devices_cnt" type="int">1</pattern>
        <pattern name="row_devices_last" type="string">1</pattern>
      </workpackage>
    </step>
    <step name="answer">
      <workpackage id="1">
        <pattern name="row_global_batch_size" type="string">1</pattern>
        <pattern name="row_global_batch_size_first" type="string">1</pattern>
        <pattern name="row_global_batch_size_cnt" type="int">1</pattern>
        <pattern name="row_global_batch_size_last" type="string">1</pattern>
        <pattern name="row_objective" type="string">throughput</pattern>
        <pattern name="row_objective_first" type="string">throughput</pattern>
        <pattern name="row_objective_cnt" type="int">1</pattern>
        <pattern name="row_objective_last" type="string">throughput</pattern>
        <pattern name="row_trials" type="string">1</pattern>
        <pattern name="row_trials_first" type="string">1</pattern>
        <pattern name="row_trials_cnt" type="int">1</pattern>
        <pattern name="row_trials_last" type="string">1</pattern>
        <pattern name="row_finished" type="string">yes</pattern>
        <pattern name="row_finished_first" type="string">yes</pattern>
        <pattern name="row_finished_cnt" type="int">1</pattern>
        <pattern name="row_finished_last" type="string">yes</pattern>
        <pattern name="row_verdict" type="string">unconfirmed</pattern>
        <pattern name="row_verdict_first" type="string">unconfirmed</pattern>
        <pattern name="row_verdict_cnt" type="int">1</pattern>
        <pattern name="row_verdict_last" type="string">unconfirmed</pattern>
        <pattern name="row_tensor_parallel" type="string">1</pattern>
        <pattern name="row_tensor_parallel_first" type="string">1</pattern>
        <pattern name="row_tensor_parallel_cnt" type="int">1</pattern>
        <pattern name="row_tensor_parallel_last" type="string">1</pattern>
        <pattern name="row_pipeline_parallel" type="string">1</pattern>
        <pattern name="row_pipeline_parallel_first" type="string">1</pattern>
        <pattern name="row_pipeline_parallel_cnt" type="int">1</pattern>
        <pattern name="row_pipeline_parallel_last" type="string">1</pattern>
        <pattern name="row_sharding_stage" type="string">0</pattern>
        <pattern name="row_sharding_stage_first" type="string">0</pattern>
        <pattern name="row_sharding_stage_cnt" type="int">1</pattern>
        <pattern name="row_sharding_stage_last" type="string">0</pattern>
        <pattern name="row_batch_size" type="string">1</pattern>
        <pattern name="row_batch_size_first" type="string">1</pattern>
        <pattern name="row_batch_size_cnt" type="int">1</pattern>
        <pattern name="row_batch_size_last" type="string">1</pattern>
        <pattern name="row_recompute_layers" type="string">0</pattern>
        <pattern name="row_recompute_layers_first" type="string">0</pattern>
        <pattern name="row_recompute_layers_cnt" type="int">1</pattern>
        <pattern name="row_recompute_layers_last" type="string">0</pattern>
        <pattern name="row_tokens_per_second" type="string">187.5068</pattern>
        <pattern name="row_tokens_per_second_first" type="string">187.5068</pattern>
        <pattern name="row_tokens_per_second_cnt" type="int">1</pattern>
        <pattern name="row_tokens_per_second_last" type="string">187.5068</pattern>
        <pattern name="row_tokens_per_wh" type="string">290357.3</pattern>
        <pattern name="row_tokens_per_wh_first" type="string">290357.3</pattern>
        <pattern name="row_tokens_per_wh_cnt" type="int">1</pattern>
        <pattern name="row_tokens_per_wh_last" type="string">290357.3</pattern>
        <pattern name="row_energy_source" type="string">estimated</pattern>
        <pattern name="row_energy_source_first" type="string">estimated</pattern>
        <pattern name="row_energy_source_cnt" type="int">1</pattern>
        <pattern name="row_energy_source_last" type="string">estimated</pattern>
        <pattern name="row_energy_quality" type="string">poor</pattern>
        <pattern name="row_energy_quality_first" type="string">poor</pattern>
        <pattern name="row_energy_quality_cnt" type="int">1</pattern>
        <pattern name="row_energy_quality_last" type="string">poor</pattern>
        <pattern name="row_peak_gib" type="string">0.2789993</pattern>
        <pattern name="row_peak_gib_first" type="string">0.2789993</pattern>
        <pattern name="row_peak_gib_cnt" type="int">1</pattern>
        <pattern name="row_peak_gib_last" type="string">0.2789993</pattern>
        <pattern name="row_command" type="string">perjoule run gpt2 --site @SAMPLE@/site.yaml --tag tiny CPU synthetic -p nodes=1 taskspernode=1 threadspertask=1 precision=fp32 sequence_length=16 batch_size=1 global_batch_size=1 memory_limit=4.0 sharding_stage=0 tp_size=1 pp_size=1 recompute_layers=0</pattern>
        <pattern name="row_command_first" type="string">perjoule run gpt2 --site @SAMPLE@/site.yaml --tag tiny CPU synthetic -p nodes=1 taskspernode=1 threadspertask=1 precision=fp32 sequence_length=16 batch_size=1 global_batch_size=1 memory_limit=4.0 sharding_stage=0 tp_size=1 pp_size=1 recompute_layers=0</pattern>
        <pattern name="row_command_cnt" type="int">1</pattern>
        <pattern name="row_command_last" type="string">perjoule run gpt2 --site @SAMPLE@/site.yaml --tag tiny CPU synthetic -p nodes=1 taskspernode=1 threadspertask=1 precision=fp32 sequence_length=16 batch_size=1 global_batch_size=1 memory_limit=4.0 sharding_stage=0 tp_size=1 pp_size=1 recompute_layers=0</pattern>
        <pattern name="row_steadiness" type="string">good</pattern>
        <pattern name="row_steadiness_first" type="string">good</pattern>
        <pattern name="row_steadiness_cnt" type="int">1</pattern>
        <pattern name="row_steadiness_last" type="string">good</pattern>
        <pattern name="row_run_hosts" type="string">localhost</pattern>
        <pattern name="row_run_hosts_first" type="string">localhost</pattern>
        <pattern name="row_run_hosts_cnt" type="int">1</pattern>
        <pattern name="row_run_hosts_last" type="string">localhost</pattern>
        <pattern name="row_run_date" type="string">2026-12-31T12:01:41+00:00</pattern>
        <pattern name="row_run_date_first" type="string">2026-12-31T12:01:41+00:00</pattern>
        <pattern name="row_run_date_cnt" type="int">1</pattern>
        <pattern name="row_run_date_last" type="string">2026-12-31T12:01:41+00:00</pattern>
      </workpackage>
    </step>
  </analyser>
</analyse>
