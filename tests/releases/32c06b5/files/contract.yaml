nodes: n[1-4]
checks:
  - {benchmark: gpt2, where: {llm_model_size: 117M}, metric: tokens_per_second, at_least: 95000, within: 5%}
  - {metric: power_per_device_w, at_most: 350}
