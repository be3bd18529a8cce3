"""Every gradient of a layout as GPUs run it, against the plain model's in fp32. Each rank prints its errors as JSON.

usage: gradients.py BACKEND JSON, where JSON lists [model, settings] pairs. It runs on every rank.
"""

import functools
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import torch

from perjoule.core.ranks import this_rank
from perjoule.train import fast_paths
from perjoule.train.process_group import ProcessGroup
from perjoule.workloads import find
from perjoule.workloads.decoder import build, parallel
from perjoule.workloads.decoder.hf_config import architecture_of

CPU, ROWS, LAYERS = torch.device("cpu"), 8, 4
_KEPT = []  # freeing a model that holds a gloo group can deadlock


def spec_of(model, settings, ranks):
    from support.llamas import QWEN, TINY

    values = {"device": "cpu", "precision": "bf16", "compile": True, "recompute_layers": 2, "loss_scaling": 256.0}
    values.update(settings, model="tiny", max_len=16, batch_size=1, global_batch_size=ROWS)
    if model == "gpt2":
        workload, values["nlayers"] = find("gpt2"), LAYERS
    else:
        config = {**{"llama": TINY, "qwen": QWEN}[model], "num_hidden_layers": LAYERS}
        workload, values["architecture"] = find("llama"), architecture_of(config, "")
    spec = workload.resolve(workload.spec(**{**values, "precision": "bf16"}), ranks)
    return workload, replace(spec, precision=values["precision"])  # a CPU's job would refuse fp16


def errors_of(model, settings, ranks):
    workload, spec = spec_of(model, settings, ranks)
    task = workload.build(spec)
    plain = build.whole_model(replace(spec, precision="fp32"))
    plain(*task.batch(0, ROWS)).backward()
    expected = {name: parameter.grad for name, parameter in plain.named_parameters()}

    torch._dynamo.reset()
    fast_paths.reset()
    replica = task.replica(spec, CPU, ranks)
    _KEPT.append(replica)
    batch = task.batch(replica.index * spec.accumulation, spec.accumulation)
    replica.rehearse(batch)
    replica.optimizer.discard_gradients()
    replica.gradients(batch)

    errors, scale = {}, replica.optimizer.scaled(torch.ones(()))
    for (name, parameter), summed in zip(replica.model.named_parameters(), replica.optimizer.gradients(), strict=True):
        found = summed if replica.whole else parameter.grad.full_tensor()
        errors[name] = float((found / scale - expected[name]).norm() / expected[name].norm())
    return {"errors": errors, **fast_paths.record()}


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    backend, cases = sys.argv[1], json.loads(sys.argv[2])
    torch.compile = functools.partial(torch.compile, backend=backend)
    build.is_gpu = parallel.is_gpu = lambda device: True  # so the model has a GPU's modules, and not a CPU's kernels
    rank = this_rank()
    ProcessGroup(rank, CPU, Path.cwd())
    print(json.dumps([errors_of(model, settings, rank.world) for model, settings in cases]), flush=True)
    torch.distributed.barrier()
    os._exit(0)
