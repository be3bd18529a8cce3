"""A classifier's data and model, as the back ends ask for them."""

from __future__ import annotations

import functools
import hashlib
import json
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from perjoule.core.errors import InputError
from perjoule.core.flags import check_values
from perjoule.core.ranks import this_rank
from perjoule.core.task import Callback
from perjoule.data.examples import Examples, read_examples
from perjoule.energy.limits import own_gpu
from perjoule.recording.zeus.callbacks import ProfileCallback, ZeusCallback
from perjoule.recording.zeus.job import Hardware, ZeusJob
from perjoule.recording.zeus.pass_log import PassLog, time_file
from perjoule.recording.zeus.settings import job_settings
from perjoule.train.devices import is_gpu
from perjoule.train.kernels import attention, tune_for_cpu
from perjoule.train.replica import DataParallelReplica, Replica, compute_dtype
from perjoule.train.schedule import Schedule
from perjoule.train.training import TrainingTask
from perjoule.workloads.capriccio.classifier import Classifier, PackedBert, PaddedClassifier, can_pack
from perjoule.workloads.capriccio.evaluation import Evaluation
from perjoule.workloads.capriccio.pretrained import load_config, load_model, load_tokenizer
from perjoule.workloads.capriccio.rows import Rows, Size
from perjoule.workloads.capriccio.saving import SaveModel, check_output_dir
from perjoule.workloads.capriccio.spec import FineTuneSpec, split_files
from perjoule.workloads.capriccio.synthetic import generated_slice

_MAX_CLASSES = 1000
_UPDATES_SEEN = 200  # to choose the sizes of the CUDA graphs
_NEGLIGIBLE = 1e-5  # of the largest gradient's norm. 16 bits may round such a one to zero.
_RARE = 0.05  # of held-out rows may have classes that fell outside the training data
# What an iteration's time and power depend on, beside the batch size.
_WORK = ("model_name_or_path", "max_len", "pad_to_max_length", "precision", "implementation", "global_batch_size")


def _splits(spec: FineTuneSpec) -> dict[str, Examples]:
    """Read or generate the splits, with the held-out ones cut to `max_eval_samples`."""
    splits = {name: read_examples(path) for name, path in split_files(spec).items()}
    splits = splits or generated_slice(spec.slice_number or 1, spec.synthetic_rows or 0)
    if not spec.max_eval_samples:
        return splits
    for name in splits.keys() - {"train"}:
        texts, labels = splits[name]
        # The same rows for every seed, so that seeds differ only in the training.
        kept = np.random.RandomState(0).permutation(len(texts))[: spec.max_eval_samples]
        splits[name] = Examples([texts[at] for at in kept], [labels[at] for at in kept])
    return splits


def _classes(splits: dict[str, Examples]) -> dict[str, int]:
    """Return each label's number."""
    trained = set(splits["train"].labels)
    if not 2 <= len(trained) <= _MAX_CLASSES:
        raise InputError(f"the training data has {len(trained)} different labels. Give 2 to {_MAX_CLASSES}.")
    for name, examples in splits.items():
        unseen = [label for label in examples.labels if label not in trained]
        if len(unseen) > _RARE * len(examples.labels):
            raise InputError(
                f"{len(unseen)} rows of the {name} data have a label that training lacks, such as {unseen[0]!r} "
                f"beside its {', '.join(map(repr, sorted(trained)[:5]))}. Use the same labels."
            )
    labels = trained.union(*(examples.labels for examples in splits.values()))
    return {label: at for at, label in enumerate(sorted(labels))}


class FineTuneTask(TrainingTask):
    epoch_steps: int

    def __init__(self, spec: FineTuneSpec) -> None:
        self._rank = this_rank()
        leads = self._rank.index == 0
        self._zeus = job_settings(spec.target_metric) if spec.zeus else None
        if self._zeus:
            spec = replace(spec, target_metric=self._zeus.target)
            check_values(spec)
        if spec.profile and leads:
            time_file()
        if spec.output_dir:
            check_output_dir(Path(spec.output_dir))
        splits = _splits(spec)
        classes, tokenizer = _classes(splits), load_tokenizer(spec)
        self._classes = classes
        self._config = load_config(spec, len(classes), tokenizer.padding)
        length = spec.length if spec.pad_to_max_length else None
        self._packs = spec.implementation == "tuned" and not length and can_pack(self._config)
        self.capturable = self._packs  # transformers' own forward pass reads the mask on the host
        self._silent: set[str] = set()  # parameters whose true gradient is zero
        self.splits = {name: Rows(texts, classes, tokenizer, length, self._packs) for name, texts in splits.items()}
        self.predicts, lengths = len(splits) > 1, self.splits["train"].lengths
        self.epoch_steps = math.ceil(len(lengths) / (spec.global_batch_size or 1))
        self.unevenness = 1.0 if length else float(lengths.max() / np.percentile(lengths, 25))
        self._order = functools.lru_cache(maxsize=1)(self._shuffled)
        super().__init__(spec, Schedule(spec, self.epoch_steps, warmup_in_epoch=True))
        if self._zeus and leads:
            self._zeus.clear_account(spec.batch_size)
        self.facts = {
            "data_rows": {name: len(rows) for name, rows in self.splits.items()},
            "data_digest": "sha256:" + hashlib.sha256(json.dumps(splits).encode()).hexdigest() if leads else None,
            "transformers": sys.modules["transformers"].__version__,
        }

    def _shuffled(self, epoch: int) -> np.ndarray:
        return np.random.RandomState([self.spec.seed, epoch]).permutation(len(self.splits["train"]))

    def _numbers(self, first: int, rows: int) -> np.ndarray:
        """Return which rows some samples are. An epoch's last step is filled up with its first rows."""
        epoch, offset = divmod(first, self.epoch_steps * (self.spec.global_batch_size or 1))
        return self._order(epoch).take(np.arange(offset, offset + rows), mode="wrap")

    def batch(self, first: int, rows: int) -> tuple[Tensor, ...]:
        return self.splits["train"].batch(self._numbers(first, rows), self.spec.accumulation)

    @functools.cached_property
    def _graph_sizes(self) -> list[Size]:
        train, rows = self.splits["train"], self.spec.batch_size * self.spec.accumulation
        updates = (self._numbers(update * rows, rows) for update in range(_UPDATES_SEEN))
        return train.few_sizes(
            [train.size(numbers, self.spec.accumulation) for numbers in updates], self.spec.batch_size
        )

    def graph_examples(self) -> list[tuple[Tensor, ...]]:
        train = self.splits["train"]
        shortest = np.full(self.spec.batch_size, train.lengths.argmin())  # these fit every size
        return [train.batch(shortest, 1, size) for size in self._graph_sizes]

    def graph_batch(self, first: int, rows: int) -> tuple[Tensor, ...]:
        train, numbers, count = self.splits["train"], self._numbers(first, rows), self.spec.accumulation
        needed = train.size(numbers, count)
        fitting = (size for size in self._graph_sizes if size.tokens >= needed.tokens and size.length >= needed.length)
        return train.batch(numbers, count, next(fitting, needed))

    def callbacks(self) -> Iterator[Callback]:
        spec, rank = self.spec, self._rank
        held_out = {name: rows for name, rows in self.splits.items() if name != "train"}
        if spec.output_dir and rank.index == 0:
            yield SaveModel(self._model, self._classes, spec.model_name_or_path, Path(spec.output_dir))
        yield (evaluation := Evaluation(held_out, self.backend, rank, self.epoch_steps, spec.target_metric))
        if self._zeus:
            gpu = own_gpu(self.backend.facts.get("uuid"), rank.local) if spec.measures_gpus else None
            hardware = Hardware(spec.platform, gpu, spec.devices(1))
            job = ZeusJob(self._zeus, rank, hardware, spec.batch_size, {name: getattr(spec, name) for name in _WORK})
            yield ZeusCallback(job, evaluation, self.warmup_steps)
        if spec.profile and rank.index == 0:
            yield ProfileCallback(PassLog(rank.host), evaluation)

    def _classifier(self, spec: FineTuneSpec) -> Classifier:
        classifier = (PackedBert if self._packs else PaddedClassifier)(load_model(spec, self._config))
        self._model = classifier.model
        self.facts["parameter_count"] = sum(parameter.numel() for parameter in classifier.parameters())
        if can_pack(self._config):
            # A key's bias moves all scores of a row alike.
            self._silent = {name for name, _ in classifier.named_parameters() if name.endswith(".key.bias")}
        else:
            self._survey(classifier)
        return classifier

    def _survey(self, classifier: Classifier) -> None:
        """Find the weights of an unknown architecture that a classifier never uses, or that have no effect yet."""
        classifier(*self.splits["train"].batch(np.arange(1), 1)).backward()
        norms = {name: float(p.grad.norm()) for name, p in classifier.named_parameters() if p.grad is not None}
        least = _NEGLIGIBLE * max(norms.values())
        self._silent = {name for name, norm in norms.items() if norm <= least}
        for parameter in classifier.parameters():
            parameter.requires_grad_(parameter.grad is not None).grad = None

    def needs_gradient(self, name: str) -> bool:
        return name not in self._silent

    def _attention_kernel(self, spec: FineTuneSpec, device: torch.device) -> str:
        config = self._config
        if not self._packs:
            return f"transformers' {getattr(self._model.config, '_attn_implementation', 'eager')}"
        heads = config.num_attention_heads
        sizes = attention.Sizes(spec.batch_size, heads, heads, spec.length, config.hidden_size // heads)
        return attention.kernel(sizes, compute_dtype(spec), device, config.attention_probs_dropout_prob, masked=True)

    def replica(self, spec: FineTuneSpec, device: torch.device, ranks: int) -> Replica:
        if is_gpu(device) and not spec.pad_to_max_length and hasattr(torch.backends.cuda, "enable_cudnn_sdp"):
            torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each new length, inside the window
        classifier = self._classifier(spec).to(device)
        self.facts["attention"] = self._attention_kernel(spec, device)
        if spec.implementation == "tuned" and not is_gpu(device):
            tune_for_cpu(classifier, spec)
        return (DataParallelReplica if ranks > 1 else Replica)(classifier, spec, device)

    def ipu_model(self, spec: FineTuneSpec) -> nn.Module:
        from perjoule.workloads.capriccio.ipu import placed_on_ipus

        return placed_on_ipus(self._classifier(spec), spec)
