"""A user's training loop with Zeus's loaders. Each iteration takes as long as the GPU's limit allows.

usage: paced_loop.py SECONDS_BY_LIMIT_AS_JSON EPOCHS BATCHES [ENDING]
An evaluation takes 0.2 s, or EVALUATION_S.
"""

import json
import os
import signal
import sys
import time

import pynvml
from torch import distributed

from perjoule.zeus import ZeusDataLoader

seconds, epochs, batches, ending = json.loads(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:]
if "WORLD_SIZE" in os.environ:
    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    distributed.init_process_group("gloo", init_method=f"file://{os.getcwd()}/meeting", rank=rank, world_size=world)
pynvml.nvmlInit()
gpu = pynvml.nvmlDeviceGetHandleByIndex(int(os.environ.get("RANK", 0)))
train = ZeusDataLoader(range(8 * batches), batch_size=8, max_epochs=epochs)
held_out = ZeusDataLoader(range(16), batch_size=8)

seen = []
for epoch in train.epochs():
    batches_left = iter(train)  # counted, so that the loader never reaches its end
    for _ in range(batches):
        next(batches_left)
        began = time.monotonic()
        seen.append(pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) // 1000)
        if ending and seen[-1] == 200:
            os.kill(os.getpid(), signal.Signals[ending[0]]) if ending[0].startswith("SIG") else 1 / 0
        time.sleep(max(0, began + seconds[str(seen[-1])] - time.monotonic()))
    for _ in held_out:
        time.sleep(float(os.environ.get("EVALUATION_S", 0.2)) / 2)
    train.report_metric(0.1 * (epoch + 1), higher_is_better=True)
print(json.dumps(seen))
