"""What `--set` names: one split, cross-validation folds, or Capriccio's slices."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from perjoule.core.errors import InputError
from perjoule.data.examples import slice_files, slice_numbers


class Fold(NamedTuple):
    name: str  # empty for a single split
    files: dict[str, Path]  # `train`, and `dev` or `test` or both
    digest: str


def _fold(name: str, files: dict[str, Path]) -> Fold:
    digest = hashlib.sha256()
    for split, path in files.items():
        digest.update(split.encode())
        with path.open("rb") as stream:
            while chunk := stream.read(2**20):
                digest.update(chunk)
    return Fold(name, files, digest.hexdigest())


def _slice(folder: Path, number: int) -> Fold:
    return _fold(f"slice {number}", dict(zip(("train", "dev"), slice_files(folder, number), strict=True)))


def _split(name: str, prefix: str) -> Fold:
    files = {split: Path(f"{prefix}_{split}.jsonl") for split in ("train", "dev", "test")}
    for needed in (files["train"], files["test"]):
        if not needed.exists():
            raise InputError(f"{needed} is missing. A split needs its _train.jsonl and its _test.jsonl.")
    return _fold(name, {split: path for split, path in files.items() if path.exists()})


def find_folds(prefix: Path) -> list[Fold]:
    """Return the folds that a prefix names.

    Of equal ones, as Capriccio has for days with no tweets, it takes the first: the others would count it again.
    """
    distinct: dict[str, Fold] = {}
    for fold in _all_folds(prefix):
        distinct.setdefault(fold.digest, fold)
    return list(distinct.values())


def _all_folds(prefix: Path) -> list[Fold]:
    prefix = prefix.absolute()
    pattern = re.escape(prefix.name) + r"_fold([0-9]+)_(?:train|test)\.jsonl"
    matches = (re.fullmatch(pattern, path.name) for path in prefix.parent.glob("*_fold*.jsonl"))
    numbers = sorted({match[1] for match in matches if match}, key=int)
    is_split = Path(f"{prefix}_train.jsonl").exists()
    if numbers and is_split:
        raise InputError(
            f"{prefix} names both one split and {len(numbers)} folds. Move one kind away, or give it another prefix."
        )
    if numbers:
        return [_split(f"fold {number}", f"{prefix}_fold{number}") for number in numbers]
    if is_split:
        return [_split("", str(prefix))]
    if slice_numbers(prefix):
        return [_slice(prefix, number) for number in slice_numbers(prefix)]
    if prefix.name in map(str, slice_numbers(prefix.parent)):
        return [_slice(prefix.parent, int(prefix.name))]
    raise InputError(
        f"there is no {prefix}_train.jsonl and no {prefix.name}_fold1_train.jsonl. Give --set the start of those "
        "names, a folder of Capriccio slices, or FOLDER/N for slice N."
    )
