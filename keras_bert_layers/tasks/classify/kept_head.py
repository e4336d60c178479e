"""Whether a trained classifier's head fits some new data, and which labels it must gain."""

import re
from collections.abc import Sequence

from keras_bert_layers.data.names import MARKS, is_number
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument, first_few
from keras_bert_layers.tasks.classify.kinds import infer_kind
from keras_bert_layers.tasks.classify.label_cells import key_of, number_of, numeral
from keras_bert_layers.tasks.classify.labels import are_indices, used_labels
from keras_bert_layers.tasks.classify.options import MULTI_CLASS, MULTI_LABEL, REGRESSION


def fits_classes(rows: Rows, kind: str, known: Sequence[str], told: str | None) -> bool:
    """Whether the data has any of the model's labels. `told` is the kind that the user gave."""
    keys = set(map(key_of, known))
    if kind == MULTI_CLASS and not all(isinstance(cell, str) for cell in rows["label"]):
        kind = MULTI_LABEL  # only to read the cells
        if any(len(cell) != 1 for cell in rows["label"] if not isinstance(cell, str)):
            return False
    used = used_labels(rows, kind, keys).keys()
    if are_indices(used, known) and len(used) == len(known):
        if all(re.fullmatch(r"LABEL_\d+", name) for name in known):
            return True
        raise _unclear(rows, f"numbers its labels, which may stand for {first_few(known, 30)}")
    if keys.isdisjoint(used):
        return False
    if used <= keys or kind == MULTI_LABEL:
        return True
    return (told or infer_kind(rows)) == MULTI_CLASS


def fits_scores(rows: Rows, is_logit: bool, told: str | None) -> bool:
    """Whether the labels suit a model with one output. A logit learns labels from 0 to 1."""
    if not all(isinstance(cell, str) for cell in rows["label"]):
        return False
    numbered = with_numbers_for_marks(rows) if is_logit else rows
    cells = set(numbered["label"])
    if not all(is_number(numeral(cell)) for cell in cells):
        if is_logit and len(set(map(key_of, cells))) == 2:
            raise InputError(
                f"{rows.origin.name} has two classes, {first_few(sorted(cells))}, and the model "
                "has one trained output. To go on from that, write the classes as 1 and 0. For a "
                f"new head, give {argument('keep_head', False)}."
            )
        return False
    scores = [number_of(numeral(cell)) for cell in cells]
    if is_logit and not 0 <= min(scores) <= max(scores) <= 1:
        raise InputError(
            f"{rows.origin.name} has labels from {min(scores):g} to {max(scores):g}, and the "
            "model's one trained output learns labels from 0 to 1. To go on from it, scale them. "
            f"For a new head, give {argument('keep_head', False)}."
        )
    if is_logit or (told or infer_kind(rows)) == REGRESSION:
        return True
    raise _unclear(rows, "has whole numbers as labels, which may be scores like the model's")


def with_numbers_for_marks(rows: Rows) -> Rows:
    """Replace labels such as yes and true with 1, and their opposites with 0."""
    cells = rows["label"]
    numbers = [MARKS.get(key_of(cell), cell) if isinstance(cell, str) else cell for cell in cells]
    return rows.adding(label=numbers)


def new_labels(rows: Rows, kind: str, known: Sequence[str]) -> list[str]:
    """Return the labels that a trained model lacks, however the file spells the others."""
    if kind == REGRESSION:
        return []
    used, keys = _compared(rows, kind, known)
    return [used[key] for key in sorted(used.keys() - keys)]


def absent_labels(rows: Rows, kind: str, known: Sequence[str]) -> list[str]:
    """Return a trained model's labels that the file lacks."""
    used, keys = _compared(rows, kind, known)
    return [name for name, key in zip(known, keys, strict=True) if key not in used]


def _compared(rows: Rows, kind: str, known: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Return the file's labels by key, and the key that it would have for each of the model's."""
    keys = [key_of(name) for name in known]
    used = used_labels(rows, kind, keys)
    if are_indices(used.keys(), known):
        keys = [str(index) for index in range(len(known))]
    if used.keys().isdisjoint(keys):
        raise InputError(
            f"{rows.origin.name} has none of the model's labels: {first_few(known, 30)}. "
            f"Use those names for the same classes, or leave out {argument('keep_head', True)} "
            "for a new head."
        )
    return used, keys


def _unclear(rows: Rows, finding: str) -> InputError:
    return InputError(
        f"{rows.origin.name} {finding}. If so, give {argument('keep_head', True)} to go on from "
        f"the model's trained head. If not, give {argument('keep_head', False)}."
    )
