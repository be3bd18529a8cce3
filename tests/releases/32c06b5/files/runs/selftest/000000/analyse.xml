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
    <step name="verdict">
      <workpackage id="1">
        <pattern name="row_status" type="string">ok</pattern>
        <pattern name="row_status_first" type="string">ok</pattern>
        <pattern name="row_status_cnt" type="int">1</pattern>
        <pattern name="row_status_last" type="string">ok</pattern>
        <pattern name="row_passed" type="string">2</pattern>
        <pattern name="row_passed_first" type="string">2</pattern>
        <pattern name="row_passed_cnt" type="int">1</pattern>
        <pattern name="row_passed_last" type="string">2</pattern>
        <pattern name="row_failed" type="string">0</pattern>
        <pattern name="row_failed_first" type="string">0</pattern>
        <pattern name="row_failed_cnt" type="int">1</pattern>
        <pattern name="row_failed_last" type="string">0</pattern>
        <pattern name="row_skipped" type="string">7</pattern>
        <pattern name="row_skipped_first" type="string">7</pattern>
        <pattern name="row_skipped_cnt" type="int">1</pattern>
        <pattern name="row_skipped_last" type="string">7</pattern>
        <pattern name="row_report" type="string">@SAMPLE@/runs/selftest/000000/000000_benchmark/work/selftest.txt</pattern>
        <pattern name="row_report_first" type="string">@SAMPLE@/runs/selftest/000000/000000_benchmark/work/selftest.txt</pattern>
        <pattern name="row_report_cnt" type="int">1</pattern>
        <pattern name="row_report_last" type="string">@SAMPLE@/runs/selftest/000000/000000_benchmark/work/selftest.txt</pattern>
      </workpackage>
    </step>
  </analyser>
</analyse>
