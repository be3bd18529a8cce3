# A tender for a partition that trains and serves language models. docs/how-to/tender.md takes it from here.
#
#   perjoule run tender.yaml --site site.yaml --out offer
#   perjoule pack offer --out offer.tar.gz
#
# The data and the models are random, so nothing is downloaded. A run pays for the devices that it uses, so that
# nodes of four and of eight GPUs compete on equal terms. If your jobs always get whole nodes, write `nodes`.
name: gpu-partition
pays_for: devices
benchmarks:
  - name: llama-8b
    run: llama
    tags: [8B, synthetic]
    devices: 16
    parameters: {global_batch_size: 128, sequence_length: 8192, precision: bf16, duration: 120, repeats: 3}
    may_change: [batch_size, tp_size, pp_size, sharding_stage, recompute_layers, power_limit]
    weight: 3

  - name: gpt2-800m
    run: gpt2
    tags: [800M, synthetic]
    devices: 8
    parameters: {global_batch_size: 128, precision: bf16, repeats: 3}
    may_change: [batch_size, sharding_stage, power_limit]
    weight: 1

  # A vendor may raise the load for as long as the latencies stay within both limits. A server has one node.
  - name: serving-8b
    run: serving
    tags: [8B]
    devices: 4
    parameters: {input_tokens: 1024, output_tokens: 256, ttft_limit_ms: 2000, tpot_limit_ms: 100, repeats: 3}
    may_change: [engine, concurrency, power_limit]
    weight: 2

  # It must be there and succeed, and is not scored. It gives the contract its bounds for each device.
  - {name: probes, run: probes, weight: 0}
