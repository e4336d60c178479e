"""Awkward rows for a signature, and what must hold of its answers under server-side batching."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_bert_layers.data.names import Row
from keras_bert_layers.models.kinds import task_named
from keras_bert_layers.serving.examples import EXAMPLES, as_examples
from keras_bert_layers.serving.loader import LoaderError, Outputs, Request
from keras_bert_layers.tasks.custom import columns_in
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


class Probe:
    """Tests a signature on each row alone, all rows with repeats, one row four times, and none."""

    def __init__(self, signature: str, inputs: Sequence[str], manifest: Mapping[str, Any]) -> None:
        self.signature = signature
        self.half_precision = manifest["precision"].startswith("mixed")
        records = signature == EXAMPLES and inputs == [EXAMPLES]
        inputs = manifest["signatures"][DEFAULT] if records else inputs
        task, ids = task_named(manifest["task"], manifest["options"]), signature == "tokens"
        # Unless their width is fixed, these are as wide as each request needs.
        fixed = manifest["limits"]["max_results"] and not manifest.get(
            "batch"
        )  # as older ones have
        self.lists = () if fixed or ids else task.lists
        further = columns_in(task)
        texts = [] if ids else [key for key, x in further.items() if x.dtype == "string"]
        varied = [key for key in inputs if key not in further or key in texts]
        self.rows = _id_rows(varied) if ids else _text_rows(varied, manifest["limits"])
        names = list(self.rows)
        self.plans = {name: [name] for name in names} | {
            "a mixed batch": [*reversed(names), *names[:3]],
            "a repeated row": names[:1] * 4,
            "an empty batch": [],
        }
        columns = {}
        for key in inputs:
            values = [row.get(key) for row in self.rows.values()]
            if ids and key in varied:
                columns[key] = np.array(values, np.int32)
            else:
                columns[key] = _input_array(values, further.get(key, Column()))

        def request(plan: Sequence[str]) -> Request:
            chosen = {key: x[[names.index(name) for name in plan]] for key, x in columns.items()}
            return Request(signature, as_examples(chosen) if records else chosen)

        self.batches = [*map(request, self.plans.values())]
        self.large = request(names[-1:] * 4)  # full rows, enough for two passes at once

    def problems(self, results: Sequence[Outputs | LoaderError]) -> Iterator[str]:
        """Given the result of each of `batches`, one sentence for each kind of fault."""
        cases: dict[str, list[str]] = {}
        for fault, case in dict.fromkeys(self._faults(results)):
            cases.setdefault(fault, []).append(case)
        for fault, (first, *others) in cases.items():
            more = f" (and {len(others)} more)" if others else ""
            yield f"On {first}{more}, {self.signature} {fault}."

    def _faults(self, results: Sequence[Outputs | LoaderError]) -> Iterator[tuple[str, str]]:
        alone: dict[str, Outputs] = {}
        first_error = None  # later ones mostly repeat it, with other shapes
        answered = (outputs for outputs in results if isinstance(outputs, dict))
        width = max((x[key].shape[1] for x in answered for key in self.lists), default=0)
        for (case, plan), outputs in zip(self.plans.items(), results, strict=True):
            if isinstance(outputs, LoaderError):
                first_error = first_error or outputs
                yield f"fails: {first_error}", case
                continue
            outputs = outputs | {key: _widened(outputs[key], width) for key in self.lists}
            usual = next(iter(alone.values()), outputs)
            faults = list(_output_faults(outputs, len(plan), usual))
            yield from ((fault, case) for fault in faults)
            if faults:
                continue
            if case in self.rows:
                alone[case] = outputs
                continue
            for index, name in enumerate(plan):
                row = {key: values[index : index + 1] for key, values in outputs.items()}
                for key in self._changed(alone[name], row) if name in alone else ():
                    yield f"gives a row's {key} another value than it has alone", case

    def _changed(self, alone: Outputs, together: Outputs) -> list[str]:
        floats = [key for key, values in alone.items() if values.dtype.kind == "f"]
        exact = [k for k in alone if k not in floats and not np.array_equal(alone[k], together[k])]
        if self.half_precision and exact:
            # Rounding can tip a near tie, and the scores follow the choice.
            return [key for key in exact if alone[key].dtype == bool]
        margin = 5e-2 if self.half_precision else 1e-3
        return exact + [k for k in floats if not np.allclose(alone[k], together[k], margin, margin)]


def _widened(values: np.ndarray, width: int) -> np.ndarray:
    blank = b"" if values.dtype == object else 0
    wide = np.full((len(values), width, *values.shape[2:]), blank, values.dtype)
    wide[:, : values.shape[1]] = values
    return wide


def _input_array(rows: list[Any], column: Column) -> np.ndarray:
    """One input of every row. One that the rows leave out is zero, or an ordinary text."""
    if column.dtype != "string":
        return np.zeros((len(rows), *column.shape), column.dtype)
    texts = np.array([ORDINARY if text is None else text for text in rows], object)
    return np.tile(texts.reshape(-1, *[1] * len(column.shape)), (1, *column.shape))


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


def _text_rows(inputs: Sequence[str], limits: Mapping[str, int]) -> dict[str, Row]:
    """Only one row has many tokens, as each window costs a large model seconds."""
    ordinary = dict.fromkeys(inputs, ORDINARY)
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


def _id_rows(inputs: Sequence[str]) -> dict[str, Row]:
    """Rows of one width, since a server batches no others."""
    ordinary = {
        "token_ids": [2, 4, 1, 4, 1, 3],
        "segment_ids": [0] * 6,
        "padding_mask": [1] * 6,
        "mask_positions": [1, 3],
    }
    wild = [-1, 2**31 - 1, -(2**31), 2, 1, 0]
    changes: dict[str, Row] = {
        "ordinary ids": {},
        "a padded row": {"token_ids": [2, 4, 3, 0, 0, 0], "padding_mask": [1, 1, 1, 0, 0, 0]},
        "only padding": {"token_ids": [0] * 6, "padding_mask": [0] * 6},
        "a mask with gaps": {"padding_mask": [0, 1, 0, 7, -1, 0]},
        "ids out of range": {"token_ids": wild, "segment_ids": wild, "mask_positions": wild[:2]},
    }
    return {name: {k: (ordinary | new)[k] for k in inputs} for name, new in changes.items()}
