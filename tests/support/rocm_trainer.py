"""The GPT-2 trainer under a torch that says it is ROCm's, on a node of MI250s. The arithmetic stays on the CPU."""

import json
import os
import sys
import uuid
from types import SimpleNamespace

import torch

from perjoule.cli.train import main
from perjoule.train import devices
from perjoule.train.backends import pytorch

SERIAL = json.loads(os.environ["FAKE_AMDSMI"])["serial"]
VISIBLE = [int(number) for number in os.environ["ROCR_VISIBLE_DEVICES"].split(",")]


def properties(device):
    hip_uuid = uuid.UUID(bytes=f"{SERIAL + VISIBLE[device.index]:016x}".encode())
    name = "AMD Radeon Graphics"  # as where the wheel finds no list of names
    return SimpleNamespace(name=name, uuid=hip_uuid, total_memory=2**36, major=9, multi_processor_count=104)


devices.torch = SimpleNamespace(
    __version__=torch.__version__,
    device=torch.device,
    version=SimpleNamespace(hip="7.1", cuda=None),
    cuda=SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: len(VISIBLE),
        set_device=lambda device: None,
        get_device_properties=properties,
    ),
)
find = pytorch.TorchBackend.__init__


def find_then_use_the_cpu(backend, *arguments):
    find(backend, *arguments)
    backend.device, backend._on_gpu, backend.lookahead = torch.device("cpu"), False, 0


pytorch.TorchBackend.__init__ = find_then_use_the_cpu
sys.exit(main("gpt2"))
