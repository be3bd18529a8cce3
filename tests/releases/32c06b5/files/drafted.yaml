# Drafted by `perjoule check --write-contract`. Change the bounds to those that you agree on.
# Each bound is 5% worse than the median of the runs, and power may be 10% higher.
checks:
  - {benchmark: gpt2, where: {model: GPT-2 117M, max_len: 1024, global_batch_size: 16, precision: bf16, devices: 2}, metric: tokens_per_second, at_least: 7721}
  - {benchmark: gpt2, where: {model: GPT-2 117M, max_len: 1024, global_batch_size: 16, precision: bf16, devices: 2}, metric: tokens_per_wh, at_least: 23160}
  - {benchmark: gpt2, where: {model: GPT-2 117M, max_len: 1024, global_batch_size: 16, precision: bf16, devices: 2}, metric: power_per_device_w, at_most: 660}
  - {benchmark: gpt2, where: {model: GPT-2 117M, max_len: 1024, global_batch_size: 32, precision: bf16, devices: 4}, metric: tokens_per_second, at_least: 15320}
  - {benchmark: gpt2, where: {model: GPT-2 117M, max_len: 1024, global_batch_size: 32, precision: bf16, devices: 4}, metric: tokens_per_wh, at_least: 22980}
  - {benchmark: gpt2, where: {model: GPT-2 117M, max_len: 1024, global_batch_size: 32, precision: bf16, devices: 4}, metric: power_per_device_w, at_most: 660}
