"""Awkward rows for a signature, and what must hold of its answers under server-side batching."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from keras_bert_layers.inference.manifest import Limits, Manifest
from keras_bert_layers.models.kinds import task_named
from keras_bert_layers.serving.examples import EXAMPLES, as_examples
from keras_bert_layers.serving.loader import LoaderError, Outputs, Request
from keras_bert_layers.tasks.inputs import Column
from keras_bert_layers.tasks.task import DEFAULT

ORDINARY = b"The tea in Oslo is very good."
TEXTS = {
    "an empty text": b"",
    "only spaces": b" \t\r\n ",
    "NUL": b"a\0b [MASK] \0",
    "invalid UTF-8": b"\xff\xfe tea \xed\xa0\x80 \xe4\xb8",
    "several scripts": "Zoë 在“杭州” e\u0301 \U0001f375\u200b".encode(),
    "typed special tokens": b"[CLS] [MASK] [SEP] [PAD] [MASK]",
    "a long word": b"x" * 300,
}
HUGE = 10_000_000  # bytes

Cells = dict[str, bytes | list[int]]  # a row's text or ids, for each input


class Probe:
    """Tests a signature on each row alone, all rows with repeats, one row four times, and none.

    Attributes:
        plans: for each case, the names of the rows in its request.
        batches: the request of each case.
        large: a request of full rows, enough for two passes at once.
    """

    def __init__(self, signature: str, inputs: Sequence[str], manifest: Manifest) -> None:
        self.signature = signature
        self.half_precision = manifest["precision"].startswith("mixed")
        self._takes_records = signature == EXAMPLES and inputs == [EXAMPLES]
        if self._takes_records:
            inputs = manifest["signatures"][DEFAULT]
        task = task_named(manifest["task"], manifest["options"])
        further = task.columns()

        # These outputs are as wide as each request needs. With `batch`, they always were.
        has_fixed_width = manifest["limits"]["max_results"] and not manifest.get("batch")
        self.lists = task.lists
        if has_fixed_width or signature == "tokens":
            self.lists = ()

        if signature == "tokens":
            self.rows = _id_rows([key for key in inputs if key not in further])
        else:
            texts = [key for key in inputs if further.get(key, Column()).dtype == "string"]
            self.rows = _text_rows(texts, manifest["limits"])
        self._columns = {key: self._column(key, further.get(key)) for key in inputs}

        names = list(self.rows)
        self.plans = {name: [name] for name in names}
        self.plans["a mixed batch"] = [*reversed(names), *names[:3]]
        self.plans["a repeated row"] = names[:1] * 4
        self.plans["an empty batch"] = []
        self.batches = [self._request(plan) for plan in self.plans.values()]
        self.large = self._request(names[-1:] * 4)

    def _column(self, key: str, further: Column | None) -> np.ndarray:
        values = [row.get(key) for row in self.rows.values()]
        if self.signature == "tokens" and further is None:
            return np.array(values, np.int32)
        return _input_array(values, further or Column())

    def _request(self, plan: Sequence[str]) -> Request:
        numbers = [list(self.rows).index(name) for name in plan]
        inputs = {key: column[numbers] for key, column in self._columns.items()}
        if self._takes_records:
            inputs = as_examples(inputs)
        return Request(self.signature, inputs)

    def problems(self, results: Sequence[Outputs | LoaderError]) -> Iterator[str]:
        """Given the result of each of `batches`, yield one sentence for each kind of fault."""
        cases: dict[str, list[str]] = {}
        for fault, case in dict.fromkeys(self._faults(results)):
            cases.setdefault(fault, []).append(case)
        for fault, (first, *others) in cases.items():
            more = f" (and {len(others)} more)" if others else ""
            yield f"On {first}{more}, {self.signature} {fault}."

    def _faults(self, results: Sequence[Outputs | LoaderError]) -> Iterator[tuple[str, str]]:
        """Yield each fault, with the case that shows it."""
        alone: dict[str, Outputs] = {}
        first_error = None  # later ones mostly repeat it, with other shapes
        width = self._widest_list(results)
        for (case, plan), outputs in zip(self.plans.items(), results, strict=True):
            if isinstance(outputs, LoaderError):
                first_error = first_error or outputs
                yield f"fails: {first_error}", case
                continue
            outputs = outputs | {key: _widened(outputs[key], width) for key in self.lists}
            usual = next(iter(alone.values()), outputs)
            faults = list(_output_faults(outputs, len(plan), usual))
            if faults:
                yield from ((fault, case) for fault in faults)
            elif case in self.rows:
                alone[case] = outputs
            else:
                for key in self._changed_in_batch(plan, outputs, alone):
                    yield f"gives a row's {key} another value than it has alone", case

    def _widest_list(self, results: Sequence[Outputs | LoaderError]) -> int:
        widths = [0]
        for outputs in results:
            if not isinstance(outputs, LoaderError):
                widths += [outputs[key].shape[1] for key in self.lists]
        return max(widths)

    def _changed_in_batch(
        self, plan: Sequence[str], outputs: Outputs, alone: dict[str, Outputs]
    ) -> Iterator[str]:
        for index, name in enumerate(plan):
            if name in alone:
                row = {key: values[index : index + 1] for key, values in outputs.items()}
                yield from self._changed(alone[name], row)

    def _changed(self, alone: Outputs, together: Outputs) -> list[str]:
        """Name the outputs in which two answers to one row differ by more than rounding."""
        floats = [key for key, values in alone.items() if values.dtype.kind == "f"]
        others = [key for key in alone if key not in floats]
        unequal = [key for key in others if not np.array_equal(alone[key], together[key])]
        if self.half_precision and unequal:
            # Rounding can tip a near tie, and the scores follow the choice.
            return [key for key in unequal if alone[key].dtype == bool]
        margin = 5e-2 if self.half_precision else 1e-3
        far = [key for key in floats if not np.allclose(alone[key], together[key], margin, margin)]
        return unequal + far


def _widened(values: np.ndarray, width: int) -> np.ndarray:
    blank = b"" if values.dtype == object else 0
    wide = np.full((len(values), width, *values.shape[2:]), blank, values.dtype)
    wide[:, : values.shape[1]] = values
    return wide


def _input_array(rows: Sequence[object], column: Column) -> np.ndarray:
    """Make one input of every row. One that the rows leave out is zero, or an ordinary text."""
    if column.dtype != "string":
        return np.zeros((len(rows), *column.shape), column.dtype)
    texts = np.array([ORDINARY if text is None else text for text in rows], object)
    return np.repeat(texts, math.prod(column.shape)).reshape(len(rows), *column.shape)


def _output_faults(outputs: Outputs, rows: int, usual: Outputs) -> Iterator[str]:
    for key, values in outputs.items():
        if values.shape[:1] != (rows,):
            yield f"does not give one {key} for each row"
        elif values.shape[1:] != usual[key].shape[1:]:
            yield f"gives {key} a width that depends on the batch"
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            yield f"gives {key} a value that is not finite"
        if values.dtype == object and not all(map(_is_utf8, values.flat)):
            yield f"gives {key} a value that is not valid UTF-8"


def _is_utf8(text: bytes) -> bool:
    return text.decode(errors="replace").encode() == text


def _text_rows(inputs: Sequence[str], limits: Limits) -> dict[str, Cells]:
    """Make awkward rows. Only one has many tokens, as each window costs a large model seconds."""
    ordinary: Cells = dict.fromkeys(inputs, ORDINARY)
    rows = {"an ordinary text": ordinary}
    for name, text in TEXTS.items():
        rows[name] = dict.fromkeys(inputs, text)
    if len(inputs) > 1:
        rows |= {f"an empty {key}": ordinary | {key: b""} for key in inputs}
    sparse = "杭".encode().ljust(min(limits["max_characters"] // 8 + 4, HUGE))
    rows["a 10 MB text"] = dict.fromkeys(inputs, sparse * (HUGE // len(sparse)))
    # Each of these characters is a token in any vocabulary.
    long = (b"a,b.c!" * limits["max_length"])[: limits["max_length"] + 8]
    return rows | {"a text longer than a window": ordinary | {inputs[-1]: long}}


def _id_rows(inputs: Sequence[str]) -> dict[str, Cells]:
    """Make awkward rows of ids. They have one width, since a server batches no others."""
    ordinary: Cells = {
        "token_ids": [2, 4, 1, 4, 1, 3],
        "segment_ids": [0] * 6,
        "padding_mask": [1] * 6,
        "mask_positions": [1, 3],
    }
    wild = [-1, 2**31 - 1, -(2**31), 2, 1, 0]
    changes: dict[str, Cells] = {
        "ordinary ids": {},
        "a padded row": {"token_ids": [2, 4, 3, 0, 0, 0], "padding_mask": [1, 1, 1, 0, 0, 0]},
        "only padding": {"token_ids": [0] * 6, "padding_mask": [0] * 6},
        "a mask with gaps": {"padding_mask": [0, 1, 0, 7, -1, 0]},
        "ids out of range": {"token_ids": wild, "segment_ids": wild, "mask_positions": wild[:2]},
    }
    rows = {}
    for name, change in changes.items():
        row = ordinary | change
        rows[name] = {key: row[key] for key in inputs}
    return rows
