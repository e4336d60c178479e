"""Answers as plain Python values, from a model or from an export."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_layers import tasks
from keras_bert_layers.checkpoints import load
from keras_bert_layers.checkpoints.names import stored
from keras_bert_layers.encoder import Encoder
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import same_lengths
from keras_bert_layers.layers.base import hold
from keras_bert_layers.progress import progress
from keras_bert_layers.serving.manifest import find_export, read_manifest
from keras_bert_layers.serving.signatures import Signatures
from keras_bert_layers.text.tokenizer import Tokenizer, as_strings

# Rows are taken this many at a time, or until they hold this much text. The graph sorts them.
CHUNK_ROWS, CHUNK_CHARACTERS = 512, 100_000


def predict(
    model: Any,
    text: Any = None,
    *,
    max_length: int | None = None,
    tokenizer: Tokenizer | None = None,
    **columns: Any,
) -> list[dict[str, Any]]:
    """The final answer for each row. A row that hit a limit also has `"truncated": True`.

    Args:
        model: a model, or the name or path of a checkpoint or of an export.
        text, columns: lists of strings: `text` and perhaps `text_pair`, or `question` and
            `context`. A Tagger also takes `words`, a list for each sentence, and then gives `tags`.
        max_length: tokens in a row or window; by default the model's.
        tokenizer: for a model of your own that carries none.
    """
    return Predictor.of(model, tokenizer, max_length)(text=text, **columns)


class Predictor:
    def __init__(self, task: str, options: Mapping[str, Any], functions: Any) -> None:
        self.answers = tasks.module(task, "answers")
        self.task, self.options, self.functions = task, options, functions
        self.inputs: dict[str, tuple[str, ...]] = self.answers.signatures(options)

    @classmethod
    def of(
        cls, model: Any, tokenizer: Tokenizer | None = None, max_length: int | None = None
    ) -> "Predictor":
        if isinstance(model, str | Path):
            if export := find_export(Path(model)):
                if tokenizer or max_length:
                    raise InputError("An export's tokenizer and limits are fixed; export it again.")
                manifest = read_manifest(export)
                return cls(manifest["task"], manifest["options"], _Loaded(export))
            model = load(model)
        if isinstance(model, Encoder) and tokenizer is None:
            paths = ("mlm/dense/kernel", "mlm/norm/scale", "mlm/bias")
            missing = ", ".join(stored(path, "huggingface").names[0] for path in paths)
            raise InputError(
                f"{model.source or 'This encoder'} has no head to predict with: filling masks "
                f"needs {missing}. Fine-tune it, or for vectors wrap it in kbl.Embedder."
            )
        # Tracing takes a second or two, so the last graph stays with its model.
        key = (
            id(tokenizer),
            max_length,
            model.options() if isinstance(model, tasks.TaskModel) else None,
        )
        if getattr(model, "_predictor", lambda: (None,))()[0] != key:
            functions = Signatures(model, tokenizer, max_length)
            kept = key, cls(functions.task, functions.options, functions)
            hold(model, _predictor=lambda: kept)
        return model._predictor()[1]

    def __call__(self, **columns: Any) -> list[dict[str, Any]]:
        given = {
            k: [v] if isinstance(v, str) else list(v) for k, v in columns.items() if v is not None
        }
        if list(given) == ["words"] and hasattr(self.answers, "from_words"):
            return self.answers.from_words(self, self.options, given["words"])
        self._signature(given)
        total = same_lengths(**given)
        rows = (dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True))
        return list(progress("Predicting", self.stream(rows), unit="rows", total=total))

    def stream(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
        """Answer rows in order, holding only a chunk of them at a time."""
        for _, alike in itertools.groupby(rows, frozenset):
            for chunk in _chunks(alike):
                texts = {name: as_strings([row[name] for row in chunk]) for name in chunk[0]}
                outputs = self.functions[self._signature(texts)](**texts)
                yield from self.decode({name: x.numpy() for name, x in outputs.items()})

    def decode(self, outputs: Mapping[str, np.ndarray]) -> Iterator[dict[str, Any]]:
        """From a signature's dense outputs to one answer for each row."""
        for values in zip(*map(_plain, outputs.values()), strict=True):
            row = dict(zip(outputs, values, strict=True))
            flag = {"truncated": True} if row["truncated"] else {}
            yield self.answers.decode(row, self.options) | flag

    def _signature(self, given: Iterable[str]) -> str:
        for name, inputs in self.inputs.items():
            if set(inputs) == set(given):
                return name
        takes = ", or ".join(" and ".join(inputs) for inputs in self.inputs.values())
        raise InputError(
            f"This model takes {takes}; it was given {' and '.join(given) or 'nothing'}."
        )


class _Loaded:
    """An export's signatures. They use its variables without keeping them alive."""

    def __init__(self, path: Path) -> None:
        import tensorflow_text  # noqa: F401  (registers the tokenizer's op)

        try:
            self.saved = tf.saved_model.load(str(path))
        except (OSError, tf.errors.OpError) as error:
            raise InputError(f"{path} is not a whole export: {error}") from error

    def __getitem__(self, name: str) -> Any:
        return self.saved.signatures[name]


def _chunks(rows: Iterable[Mapping[str, Any]]) -> Iterator[list[Mapping[str, Any]]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += sum(len(text) for text in row.values() if isinstance(text, str | bytes))
        if len(chunk) == CHUNK_ROWS or size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _plain(array: np.ndarray) -> list[Any]:
    return (np.frompyfunc(bytes.decode, 1, 1)(array) if array.dtype == object else array).tolist()
