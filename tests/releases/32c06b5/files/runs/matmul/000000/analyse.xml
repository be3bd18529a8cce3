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
        <pattern name="row_queue" type="string">local</pattern>
        <pattern name="row_queue_first" type="string">local</pattern>
        <pattern name="row_queue_cnt" type="int">1</pattern>
        <pattern name="row_queue_last" type="string">local</pattern>
        <pattern name="row_timelimit" type="string">00:30:00</pattern>
        <pattern name="row_timelimit_first" type="string">00:30:00</pattern>
        <pattern name="row_timelimit_cnt" type="int">1</pattern>
        <pattern name="row_timelimit_last" type="string">00:30:00</pattern>
        <pattern name="row_nodes" type="string">1</pattern>
        <pattern name="row_nodes_first" type="string">1</pattern>
        <pattern name="row_nodes_cnt" type="int">1</pattern>
        <pattern name="row_nodes_last" type="string">1</pattern>
        <pattern name="row_model" type="string">Matrix products</pattern>
        <pattern name="row_model_first" type="string">Matrix products</pattern>
        <pattern name="row_model_cnt" type="int">1</pattern>
        <pattern name="row_model_last" type="string">Matrix products</pattern>
        <pattern name="row_size" type="string">64</pattern>
        <pattern name="row_size_first" type="string">64</pattern>
        <pattern name="row_size_cnt" type="int">1</pattern>
        <pattern name="row_size_last" type="string">64</pattern>
        <pattern name="row_dtype" type="string">float32</pattern>
        <pattern name="row_dtype_first" type="string">float32</pattern>
        <pattern name="row_dtype_cnt" type="int">1</pattern>
        <pattern name="row_dtype_last" type="string">float32</pattern>
        <pattern name="row_devices" type="string">1</pattern>
        <pattern name="row_devices_first" type="string">1</pattern>
        <pattern name="row_devices_cnt" type="int">1</pattern>
        <pattern name="row_devices_last" type="string">1</pattern>
      </workpackage>
    </step>
    <step name="combine_energy">
      <workpackage id="1">
        <pattern name="row_job_id" type="string">local-0.0</pattern>
        <pattern name="row_job_id_first" type="string">local-0.0</pattern>
        <pattern name="row_job_id_cnt" type="int">1</pattern>
        <pattern name="row_job_id_last" type="string">local-0.0</pattern>
        <pattern name="row_system" type="string">CPU</pattern>
        <pattern name="row_system_first" type="string">CPU</pattern>
        <pattern name="row_system_cnt" type="int">1</pattern>
        <pattern name="row_system_last" type="string">CPU</pattern>
        <pattern name="row_queue" type="string">local</pattern>
        <pattern name="row_queue_first" type="string">local</pattern>
        <pattern name="row_queue_cnt" type="int">1</pattern>
        <pattern name="row_queue_last" type="string">local</pattern>
        <pattern name="row_timelimit" type="string">00:30:00</pattern>
        <pattern name="row_timelimit_first" type="string">00:30:00</pattern>
        <pattern name="row_timelimit_cnt" type="int">1</pattern>
        <pattern name="row_timelimit_last" type="string">00:30:00</pattern>
        <pattern name="row_nodes" type="string">1</pattern>
        <pattern name="row_nodes_first" type="string">1</pattern>
        <pattern name="row_nodes_cnt" type="int">1</pattern>
        <pattern name="row_nodes_last" type="string">1</pattern>
        <pattern name="row_model" type="string">Matrix products</pattern>
        <pattern name="row_model_first" type="string">Matrix products</pattern>
        <pattern name="row_model_cnt" type="int">1</pattern>
        <pattern name="row_model_last" type="string">Matrix products</pattern>
        <pattern name="row_size" type="string">64</pattern>
        <pattern name="row_size_first" type="string">64</pattern>
        <pattern name="row_size_cnt" type="int">1</pattern>
        <pattern name="row_size_last" type="string">64</pattern>
        <pattern name="row_dtype" type="string">float32</pattern>
        <pattern name="row_dtype_first" type="string">float32</pattern>
        <pattern name="row_dtype_cnt" type="int">1</pattern>
        <pattern name="row_dtype_last" type="string">float32</pattern>
        <pattern name="row_devices" type="string">1</pattern>
        <pattern name="row_devices_first" type="string">1</pattern>
        <pattern name="row_devices_cnt" type="int">1</pattern>
        <pattern name="row_devices_last" type="string">1</pattern>
        <pattern name="row_status" type="string">ok</pattern>
        <pattern name="row_status_first" type="string">ok</pattern>
        <pattern name="row_status_cnt" type="int">1</pattern>
        <pattern name="row_status_last" type="string">ok</pattern>
        <pattern name="row_products_per_second" type="string">9274.631</pattern>
        <pattern name="row_products_per_second_first" type="string">9274.631</pattern>
        <pattern name="row_products_per_second_cnt" type="int">1</pattern>
        <pattern name="row_products_per_second_last" type="string">9274.631</pattern>
        <pattern name="row_power_per_device_w" type="string">0</pattern>
        <pattern name="row_power_per_device_w_first" type="string">0</pattern>
        <pattern name="row_power_per_device_w_cnt" type="int">1</pattern>
        <pattern name="row_power_per_device_w_last" type="string">0</pattern>
        <pattern name="row_energy_wh" type="string">0</pattern>
        <pattern name="row_energy_wh_first" type="string">0</pattern>
        <pattern name="row_energy_wh_cnt" type="int">1</pattern>
        <pattern name="row_energy_wh_last" type="string">0</pattern>
        <pattern name="row_time_per_iteration_s" type="string">0.000107821</pattern>
        <pattern name="row_time_per_iteration_s_first" type="string">0.000107821</pattern>
        <pattern name="row_time_per_iteration_s_cnt" type="int">1</pattern>
        <pattern name="row_time_per_iteration_s_last" type="string">0.000107821</pattern>
        <pattern name="row_relative_error" type="string">1.547947e-07</pattern>
        <pattern name="row_relative_error_first" type="string">1.547947e-07</pattern>
        <pattern name="row_relative_error_cnt" type="int">1</pattern>
        <pattern name="row_relative_error_last" type="string">1.547947e-07</pattern>
        <pattern name="row_energy_source" type="string">estimated</pattern>
        <pattern name="row_energy_source_first" type="string">estimated</pattern>
        <pattern name="row_energy_source_cnt" type="int">1</pattern>
        <pattern name="row_energy_source_last" type="string">estimated</pattern>
        <pattern name="row_energy_quality" type="string">poor</pattern>
        <pattern name="row_energy_quality_first" type="string">poor</pattern>
        <pattern name="row_energy_quality_cnt" type="int">1</pattern>
        <pattern name="row_energy_quality_last" type="string">poor</pattern>
        <pattern name="row_energy_file" type="string">@SAMPLE@/runs/matmul/000000/000000_benchmark/work/combined_energy.csv</pattern>
        <pattern name="row_energy_file_first" type="string">@SAMPLE@/runs/matmul/000000/000000_benchmark/work/combined_energy.csv</pattern>
        <pattern name="row_energy_file_cnt" type="int">1</pattern>
        <pattern name="row_energy_file_last" type="string">@SAMPLE@/runs/matmul/000000/000000_benchmark/work/combined_energy.csv</pattern>
        <pattern name="row_throughput_quality" type="string">good</pattern>
        <pattern name="row_throughput_quality_first" type="string">good</pattern>
        <pattern name="row_throughput_quality_cnt" type="int">1</pattern>
        <pattern name="row_throughput_quality_last" type="string">good</pattern>
        <pattern name="row_run_hosts" type="string">localhost</pattern>
        <pattern name="row_run_hosts_first" type="string">localhost</pattern>
        <pattern name="row_run_hosts_cnt" type="int">1</pattern>
        <pattern name="row_run_hosts_last" type="string">localhost</pattern>
        <pattern name="row_run_date" type="string">2026-12-31T12:03:05+00:00</pattern>
        <pattern name="row_run_date_first" type="string">2026-12-31T12:03:05+00:00</pattern>
        <pattern name="row_run_date_cnt" type="int">1</pattern>
        <pattern name="row_run_date_last" type="string">2026-12-31T12:03:05+00:00</pattern>
      </workpackage>
    </step>
  </analyser>
</analyse>
