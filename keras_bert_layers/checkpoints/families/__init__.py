"""What weights and settings are called: by each family, in each format, read both ways."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_bert_layers.backend import Tensor, ops
from keras_bert_layers.checkpoints.families import bert, modernbert, relative, rotary
from keras_bert_layers.checkpoints.families.bert import BERT
from keras_bert_layers.checkpoints.families.heads import StoredHead
from keras_bert_layers.checkpoints.families.spec import Family
from keras_bert_layers.errors import InputError

FAMILIES = (
    *(BERT, bert.DISTILBERT, bert.ROBERTA, bert.XLM_ROBERTA, bert.CAMEMBERT, bert.ELECTRA),
    *(bert.ERNIE, bert.ALBERT, relative.MPNET, relative.DEBERTA),
    *(modernbert.MODERNBERT, rotary.NOMIC, rotary.GTE),
)
# What follows a layer's name, for each of its weights.
ENDINGS = {
    "huggingface": {"kernel": ".weight", "bias": ".bias", "scale": ".weight", "offset": ".bias"},
    "google": {"kernel": "/kernel", "bias": "/bias", "scale": "/gamma", "offset": "/beta"},
    "kerashub": {"kernel": "/vars/0", "bias": "/vars/1", "scale": "/vars/0", "offset": "/vars/1"},
}


def family_of(settings: Mapping[str, Any]) -> Family:
    """The family that a transformers config names. BERT for any other, which `parse` refuses."""
    return next((f for f in FAMILIES if f.model_type == settings.get("model_type")), BERT)


@dataclass(frozen=True)
class Stored:
    """How a file stores a weight: as one tensor, three or half of one, perhaps transposed."""

    names: tuple[str, ...]
    transposed: bool = False
    unused_rows: int = 0  # that come before the first of ours
    half: int | None = None

    def shape(self, ours: Sequence[int]) -> tuple[int, ...]:
        """The shape of each tensor."""
        shape = [ours[0] + self.unused_rows, *ours[1:]]
        shape[-1] = shape[-1] // len(self.names) if self.half is None else 2 * shape[-1]
        return tuple(shape[::-1] if self.transposed else shape)

    def join(self, read: Callable[[str], np.ndarray]) -> np.ndarray:
        parts = [read(name).T if self.transposed else read(name) for name in self.names]
        if self.half is not None:
            return np.split(parts[0], 2, axis=-1)[self.half]
        return parts[0][self.unused_rows :] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def split(self, value: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        if self.unused_rows:
            value = np.pad(value, [(self.unused_rows, 0), (0, 0)])
        for name, part in zip(self.names, np.split(value, len(self.names), axis=-1), strict=True):
            yield name, np.ascontiguousarray(part.T if self.transposed else part)


class Naming(NamedTuple):
    """The names of a family's weights and a head's, in a format."""

    form: str
    head: StoredHead = StoredHead()
    family: Family = BERT

    def stored(self, path: str) -> Stored:
        """How the format stores the weight at one of our paths, such as `block_0/qkv/kernel`."""
        if path.startswith("heads/") and self.form == "huggingface":  # of a MultiTask
            name = re.sub("/kernel$", "/weight", path).replace("/", ".")
            return Stored((name,), path.endswith("/kernel"))
        table: dict[str, str | None] = {**self.head.names.get(self.form, {})}
        table |= self.family.weights.get(self.form, {})
        for name in self.head.classes:
            table |= self.family.heads.get(name) or {}
        key = re.sub(r"^block_\d+", "block_{n}", path)
        key, _, leaf = (key, "", "") if key in table else key.rpartition("/")
        if (stem := table.get(key)) is None:
            return Stored(())
        stem, _, half = stem.rstrip("]").partition("[")
        ending = ENDINGS[self.form][leaf] if leaf else ""
        out_first = self.form == "huggingface"  # whether a matrix is (out, in)
        if stem.endswith("output_"):  # Google's heads follow other rules than its layers
            ending, out_first = "weights" if leaf == "kernel" else "bias", True
        parts = ("query", "key", "value") if "{qkv" in stem else ("",)
        names = tuple(stem.format(n=re.sub(r"\D", "", path), qkv=part) + ending for part in parts)
        unused = self.family.position_offset if path == "embedding/positions" else 0
        return Stored(names, out_first and leaf == "kernel", unused, int(half) if half else None)

    def names(self, *paths: str) -> list[str]:
        return [name for path in paths for name in self.stored(path).names]

    def tensors(self, weights: Mapping[str, Tensor]) -> Iterator[tuple[str, np.ndarray]]:
        """Weights as the format names and shapes them."""
        halves: dict[tuple[str, ...], dict[int, np.ndarray]] = {}
        for path, weight in weights.items():
            if not (stored := self.stored(path)).names:
                raise InputError(f"The format {self.form!r} has no place for {path}.")
            value = ops.convert_to_numpy(weight).astype(np.float32, copy=False)
            if stored.half is None:
                yield from stored.split(value)
            elif len(both := halves.pop(stored.names, {}) | {stored.half: value}) == 2:
                yield from stored.split(np.concatenate([both[0], both[1]], axis=-1))
            else:
                halves[stored.names] = both
