# All the runs of an acceptance in one command. Without a host list, they take every node of the queue.
#
#   perjoule run acceptance.yaml --site site.yaml --out acceptance [--each-node 'n[001-512]']
#   perjoule check acceptance --contract contract.yaml
name: acceptance
benchmarks:
  - {name: selftest, run: selftest}
  - {name: nodes, run: probes, each_node: true}
  - {name: pairs, run: probes, each_node: true, parameters: {nodes: 2}}
  - name: training
    run: gpt2
    tags: [800M, synthetic]
    each_node: true
    may_change: [batch_size]
