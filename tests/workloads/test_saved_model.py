"""--output_dir."""

from pathlib import Path

import pytest
from support.bert import fine_tune, tiny_bert, tiny_slices

from perjoule.core.errors import InputError
from perjoule.data.examples import read_examples
from perjoule.workloads.capriccio.saving import check_output_dir


@pytest.mark.slow
def test_the_saved_model_gives_the_runs_accuracy(tmp_path):
    import transformers

    tiny_slices(tmp_path / "data", slices=1)
    flags = ("--model_name_or_path", tiny_bert(tmp_path / "bert"), "--data_dir", "data", "--slice_number", 1)
    flags += ("--learning_rate", 0.003, "--batch_size", 8, "--num_train_epochs", 4, "--precision", "fp32")
    figures = fine_tune(tmp_path / "run", *flags, "--output_dir", "models/mine")["metrics"]
    model = transformers.AutoModelForSequenceClassification.from_pretrained("models/mine").eval()
    texts, labels = read_examples(Path("data/1_val.json"))
    inputs = transformers.AutoTokenizer.from_pretrained("models/mine")(list(texts), padding=True, return_tensors="pt")
    answers = [model.config.id2label[at] for at in model(**inputs).logits.argmax(-1).tolist()]
    right = sum(answer == label for answer, label in zip(answers, labels, strict=True))
    assert right / len(labels) == pytest.approx(figures["accuracy"]) and len(set(answers)) > 1


def test_a_folder_that_holds_something_is_refused():
    Path("file").touch()
    for folder in (".", "file", "file/model"):
        with pytest.raises(InputError, match="--output_dir"):
            check_output_dir(Path(folder))
