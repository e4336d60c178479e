"""The names of weights and settings, for each family in each format."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_bert_layers.backend import Tensor, ops
from keras_bert_layers.checkpoints.families import bert, modernbert, relative, rotary
from keras_bert_layers.checkpoints.families.bert import BERT
from keras_bert_layers.checkpoints.families.spec import Family
from keras_bert_layers.errors import InputError
from keras_bert_layers.models.fingerprint import in_body
from keras_bert_layers.tasks.stored_head import StoredHead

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


def family_of(settings: Mapping[str, object]) -> Family:
    """Find the family that a transformers config names.

    An unknown `model_type` gives BERT, whose `parse` then refuses it.
    """
    for family in FAMILIES:
        if family.model_type == settings.get("model_type"):
            return family
    return BERT


@dataclass(frozen=True)
class Stored:
    """How a file stores a weight: as one tensor, three or half of one, perhaps transposed."""

    names: tuple[str, ...]
    transposed: bool = False
    unused_rows: int = 0  # that come before the first of ours
    half: int | None = None

    def shape(self, ours: Sequence[int]) -> tuple[int, ...]:
        """Return the shape of each stored tensor, given that of our weight."""
        shape = [ours[0] + self.unused_rows, *ours[1:]]
        if self.half is None:
            shape[-1] //= len(self.names)
        else:
            shape[-1] *= 2
        if self.transposed:
            shape.reverse()
        return tuple(shape)

    def join(self, read: Callable[[str], np.ndarray]) -> np.ndarray:
        """Read the stored tensors, and make our weight of them."""
        parts = [read(name) for name in self.names]
        if self.transposed:
            parts = [part.T for part in parts]
        if self.half is not None:
            return np.split(parts[0], 2, axis=-1)[self.half]
        if len(parts) == 1:
            return parts[0][self.unused_rows :]
        return np.concatenate(parts, axis=-1)

    def split(self, value: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Turn our weight into the stored tensors, each with its name."""
        if self.unused_rows:
            value = np.pad(value, [(self.unused_rows, 0), (0, 0)])
        for name, part in zip(self.names, np.split(value, len(self.names), axis=-1), strict=True):
            if self.transposed:
                part = part.T
            yield name, np.ascontiguousarray(part)


def _is_of_head(path: str) -> bool:
    return not (in_body(path) or path.startswith("pooler/"))


def _under_own_name(path: str) -> Stored:
    """Name a head's weight by its path, in PyTorch's style and below `heads.`."""
    below_heads = "heads/" + path.removeprefix("heads/")
    name = re.sub("/kernel$", "/weight", below_heads).replace("/", ".")
    return Stored((name,), transposed=path.endswith("/kernel"))


class Naming(NamedTuple):
    """The names of a family's weights and a head's, in a format."""

    form: str
    head: StoredHead = StoredHead()
    family: Family = BERT

    def stored(self, path: str) -> Stored:
        """How the format stores the weight at one of our paths, such as `block_0/qkv/kernel`."""
        if self.head.own_names and self.form == "huggingface" and _is_of_head(path):
            return _under_own_name(path)
        table = self._table()
        key = re.sub(r"^block_\d+", "block_{n}", path)
        leaf = ""
        if key not in table:  # then the table names the layer, and the format names its weights
            key, _, leaf = key.rpartition("/")
        stem = table.get(key)
        if stem is None:
            return Stored(())
        stem, _, half = stem.rstrip("]").partition("[")
        ending = ENDINGS[self.form][leaf] if leaf else ""
        out_first = self.form == "huggingface"  # whether a matrix is (out, in)
        if stem.endswith("output_"):  # Google's heads follow other rules than its layers
            ending = "weights" if leaf == "kernel" else "bias"
            out_first = True
        parts = ("query", "key", "value") if "{qkv" in stem else ("",)
        block_number = re.sub(r"\D", "", path)
        names = tuple(stem.format(n=block_number, qkv=part) + ending for part in parts)
        unused_rows = self.family.position_offset if path == "embedding/positions" else 0
        which_half = int(half) if half else None
        return Stored(names, out_first and leaf == "kernel", unused_rows, which_half)

    def _table(self) -> dict[str, str | None]:
        """Map our layers' paths to the format's names. The family's names override the head's."""
        table: dict[str, str | None] = {**self.head.names.get(self.form, {})}
        table |= self.family.weights.get(self.form, {})
        for name in self.head.classes:
            table |= self.family.heads.get(name) or {}
        return table

    def names(self, *paths: str) -> list[str]:
        return [name for path in paths for name in self.stored(path).names]

    def tensors(self, weights: Mapping[str, Tensor]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield weights with the names and shapes that the format gives them."""
        halves: dict[tuple[str, ...], dict[int, np.ndarray]] = {}
        for path, weight in weights.items():
            stored = self.stored(path)
            if not stored.names:
                raise InputError(f"The format {self.form!r} has no place for {path}.")
            value = ops.convert_to_numpy(weight).astype(np.float32, copy=False)
            if stored.half is None:
                yield from stored.split(value)
                continue
            both = halves.pop(stored.names, {})
            both[stored.half] = value
            if len(both) == 2:
                yield from stored.split(np.concatenate([both[0], both[1]], axis=-1))
            else:
                halves[stored.names] = both
