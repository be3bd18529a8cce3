"""What the callbacks count in a real Trainer and a real Lightning fit, and what they refuse to guess."""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import in_process
from support.commands import read_json
from torch.utils.data import BatchSampler, DataLoader

from perjoule.core.errors import InputError
from perjoule.integrations.counting import Batching, samples_in, tokens_in, unit_of

IDS = torch.tensor([[5, 6, 0], [7, 0, 0]])
TEXT = {"input_ids": IDS, "attention_mask": IDS != 0}
IMAGE, LABELS = torch.zeros(3, 9, 9), torch.zeros(4)
REFUSED = "refused"


def counted(count, batch, batching):
    try:
        return count(batch, batching)
    except InputError as error:
        assert "count=" in str(error)
        return REFUSED


@pytest.mark.parametrize(
    ("batch", "pad_token_id", "tokens"),
    [
        ({"input_ids": IDS, "attention_mask": torch.tensor([[1, 2, 0], [1, 0, 0]])}, None, 3),
        ({"input_ids": IDS}, 0, 3),
        ({**TEXT, "decoder_input_ids": IDS}, None, 3),
        (IDS, None, 6),
        ({name: tensor.view(1, 2, 3) for name, tensor in TEXT.items()}, None, 3),
        ((TEXT, torch.zeros(2)), None, 3),
        ({"a": TEXT, "b": TEXT}, None, 6),
        ({"input_ids": IDS, "attention_mask": torch.ones(2, 1, 3, 3, dtype=bool)}, None, REFUSED),
        ({"input_ids": IDS, "attention_mask": torch.where(IDS > 0, 0.0, -torch.inf)}, None, REFUSED),
        ({"input_ids": IDS, "attention_mask": {"full_attention": None}}, None, REFUSED),
        ({"input_ids": IDS, "padding_mask": IDS == 0}, None, REFUSED),
        ({**TEXT, "input_ids_rejected": IDS}, None, REFUSED),
        ({**TEXT, "negative_ids": IDS}, None, REFUSED),
        ({**TEXT, "position_ids": IDS, "token_type_ids": IDS, "sample_ids": IDS[:, 0]}, None, 3),
        ({"query_input_ids": IDS}, 0, REFUSED),
        ({"labels": IDS}, None, REFUSED),
        ((IDS, IDS != 0), None, REFUSED),
        (torch.zeros(2, 3), 0, REFUSED),
    ],
)
def test_tokens(batch, pad_token_id, tokens):
    assert counted(tokens_in, batch, Batching(pad_token_id=pad_token_id)) == tokens


@pytest.mark.parametrize(
    ("batch", "batching", "samples"),
    [
        ([torch.zeros(4, 3), LABELS], Batching(), 4),
        ({"x": torch.zeros(4, 3)}, Batching(4), 4),
        ({"views": [IMAGE] * 4, "labels": LABELS}, Batching(4), 4),
        ({"views": [torch.zeros(4, 3)] * 2}, Batching(stacked=True), 4),
        ({"input_ids": IDS, "pixel_values": IMAGE}, Batching(2), 2),
        ([IMAGE] * 4, Batching(), REFUSED),
        ([IMAGE] * 2, Batching(2), REFUSED),
        (([IMAGE], [{}]), Batching(1), REFUSED),
        ((torch.zeros(9, 4), LABELS), Batching(4), REFUSED),
    ],
)
def test_samples(batch, batching, samples):
    assert counted(samples_in, batch, batching) == samples


def test_a_batch_whose_ids_are_none_is_counted_in_samples():
    batch = {"input_ids": None, "inputs_embeds": torch.zeros(4, 6, 8)}
    assert (unit_of(batch), samples_in(batch, Batching(4))) == ("samples", 4)


def each_update(energy):
    summary = energy.summary
    if summary["status"] != "ok":
        assert "count=" in summary["reason"] and not [key for key in summary if key.endswith("_per_second")]
        return REFUSED
    return summary[f"window_{energy.run.unit}"] / summary["window_steps"]


class Net(torch.nn.Module):
    def __init__(self, width=2, most_rows=99):
        super().__init__()
        self.weight, self.most_rows = torch.nn.Parameter(torch.ones(width)), most_rows

    def forward(self, **batch):
        if len(batch.get("input_ids", ())) > self.most_rows:
            raise RuntimeError("CUDA out of memory.")
        return {"loss": self.weight.square().sum()}


def texts(rows):
    return {"input_ids": torch.ones(len(rows), 6, dtype=int), "attention_mask": torch.ones(len(rows), 6, dtype=int)}


def make_trainer(collate=texts, methods=None, callback=None, model=None, model_init=None, **arguments):
    from transformers import Trainer, TrainingArguments

    from perjoule.integrations.transformers import EnergyCallback

    quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "remove_unused_columns": False}
    arguments = {"per_device_train_batch_size": 3, "max_steps": 4, "use_cpu": True, **quiet, **arguments}
    energy = EnergyCallback(**{"warmup_steps": 1, **(callback or {})})
    trainer = type("Own", (Trainer,), methods or {})(
        None if model_init else model or Net(),
        TrainingArguments("out", **arguments),
        collate,
        list(range(90)),
        model_init=model_init,
        callbacks=[energy],
    )
    return trainer, energy


def padding_free(rows):
    positions = torch.tensor([[0, 1] * len(rows) + [0] * 5])
    return {"input_ids": positions + 1, "position_ids": positions}


def prepare_twice(self, model, inputs, *_):
    return sum(model(**self._prepare_inputs(inputs))["loss"] for _ in range(2)).detach()


GENERATING = {"_prepare_inputs": lambda self, prompts: texts("ab"), "floating_point_ops": lambda self, inputs: 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("collate", "methods", "callback", "work"),
    [
        (texts, {}, {"unit": "samples"}, 3),
        (lambda rows: {**texts(rows), "attention_mask": torch.tensor([[0] * 4 + [-10000] * 2] * 3)}, {}, {}, REFUSED),
        (padding_free, {}, {"unit": "samples"}, REFUSED),
        (lambda rows: texts(2 * rows), {}, {"unit": "samples"}, REFUSED),
        (lambda rows: [{"prompt": "a"}], GENERATING, {}, 12),
        (lambda rows: [{"prompt": "a"}], GENERATING, {"unit": "rows", "count": lambda b: len(b["input_ids"])}, 2),
        (texts, {"training_step": lambda self, model, inputs, *_: model(**inputs)["loss"].detach()}, {}, 18),
        (texts, {"training_step": prepare_twice}, {}, REFUSED),
    ],
)
def test_the_trainer_counts_what_the_model_is_given(collate, methods, callback, work):
    trainer, energy = make_trainer(collate, methods, callback)
    trainer.train()
    assert each_update(energy) == work and not {"training_step", "_prepare_inputs", "log"} & set(vars(trainer))


@contextlib.contextmanager
def cut_in_two(batch):
    """As torch's context_parallel does, in place and for good."""
    for tensor in batch.values():
        half = tensor[:, :3].clone()
        tensor.resize_(half.shape).copy_(half)
    yield


@pytest.mark.slow
@pytest.mark.parametrize(
    ("methods", "unit", "work"),
    [
        ({"get_tp_size": lambda self: 2}, "tokens", 9),
        ({"get_sp_size": lambda self: 2}, "tokens", 18),  # the loader has given this rank its slice
        ({"get_sp_size": lambda self: 2}, "samples", 1.5),
        (
            {
                "get_cp_size": lambda self: 2,
                "_prepare_context_parallel_inputs": lambda self, model, batch: (lambda: cut_in_two(batch), batch),
            },
            "tokens",
            9,
        ),
    ],
)
def test_ranks_on_one_batch_each_take_their_share(methods, unit, work):
    trainer, energy = make_trainer(methods=methods, callback={"unit": unit})
    trainer.train()
    assert each_update(energy) == work


@pytest.mark.slow
def test_a_retry_with_a_smaller_batch_is_the_run():
    trainer, energy = make_trainer(model=Net(most_rows=6), per_device_train_batch_size=9, auto_find_batch_size=True)
    trainer.train()
    (result,) = map(read_json, Path("out").rglob("result.json"))
    assert (each_update(energy), result["metrics"]["window_steps"]) == (36, 3)
    assert "batch_size=6" in read_json(energy.run.folder / "rank.0.json")["spec"]["settings"]


@pytest.mark.slow
def test_trials_are_repeats_only_if_their_models_are_the_same():
    widths = iter([1, 2, 5, 5])
    trainer, _ = make_trainer(model_init=lambda: Net(next(widths)), callback={"name": "trial"})
    for _ in range(3):
        trainer.train()
    said = in_process.perjoule("report", "out/perjoule", "--out", "page.html").stdout
    settings = [read_json(path)["spec"]["settings"] for path in sorted(Path("out").rglob("rank.0.json"))]
    assert settings[0] != settings[1] == settings[2] and "Mean of 3 runs" not in said


def fit(loader, callback=None, **members):
    import lightning

    from perjoule.integrations.lightning import EnergyCallback

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch, index):
            return self.weight.square().sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    energy = EnergyCallback(**{"warmup_steps": 1, **(callback or {})})
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", callbacks=[energy], **quiet)
    trainer.fit(type("Own", (Module,), members)(), loader)
    assert trainer.state.finished
    return energy


ROWS = torch.zeros(24, 5)


def step_every_other(self, batch, index):
    self.manual_backward(self.weight.square().sum())
    if index % 2:
        self.optimizers().optimizer.step()


def draw_two(self, dataloader_iter):
    next(dataloader_iter), next(dataloader_iter)
    return self.weight.square().sum()


MANUAL = {"automatic_optimization": False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loader", "members", "work"),
    [
        (DataLoader(ROWS, 4, collate_fn=torch.stack), {}, 4),
        (DataLoader(ROWS, batch_sampler=list(BatchSampler(range(24), 6, False))), {}, 6),
        (DataLoader([IMAGE] * 24, 6, collate_fn=list), {}, REFUSED),
        (DataLoader(ROWS, 4, collate_fn=lambda rows: torch.stack(rows, 1)), {}, REFUSED),
        (DataLoader(ROWS, 6), {"on_after_batch_transfer": lambda self, batch, dataloader_idx: batch.T}, REFUSED),
        ([DataLoader(ROWS, 4), DataLoader(ROWS[:, 0], 4)], {}, REFUSED),
        (DataLoader(ROWS, 4), {"training_step": draw_two}, REFUSED),
        (DataLoader(ROWS, 4), {"on_train_batch_start": lambda self, batch, index: -1 if index == 5 else None}, 4),
        (DataLoader(ROWS, 4), {**MANUAL, "training_step": step_every_other}, 8),
        (DataLoader(ROWS, 4), {**MANUAL, "configure_optimizers": lambda self: None}, 4),
        (DataLoader(range(24), 4, collate_fn=lambda rows: None if rows[0] in (0, 12) else ROWS[rows]), {}, 4),
    ],
)
def test_lightning_counts_samples_only_where_they_are_certain(loader, members, work):
    assert each_update(fit(loader, **members)) == work


@pytest.mark.slow
def test_no_fault_in_the_callback_ends_a_fit(monkeypatch):
    energy = fit(DataLoader(ROWS, 4), {"unit": "rows", "count": lambda batch: 1 / 0})
    assert energy.summary["status"] == "failed" and "ZeroDivisionError" in energy.summary["reason"]
    energy = fit(DataLoader(ROWS, 4), {"unit": "rows", "count": lambda batch: None})
    assert "count returned a NoneType" in energy.summary["reason"]
    monkeypatch.setattr("perjoule.integrations.lightning.model_settings", SimpleNamespace())  # cannot be called
    assert fit(DataLoader(ROWS, 4)).run is None
