"""What a run tells of the models and the data that it began with."""

import logging
from collections.abc import Iterable

from keras_bert_layers.data.names import Row
from keras_bert_layers.io.provenance import plain_name
from keras_bert_layers.models.fingerprint import saved_digest
from keras_bert_layers.models.task_model import OurModel

log = logging.getLogger(__name__)

INPUTS = ("text", "words", "text_pair", "question", "context")


def of_model(model: OurModel) -> Row:
    """Call it before any training."""
    known = model.encoder.provenance
    named = known.as_base() if known else {"name": "a model in memory", "revision": None}
    return named | {"fingerprint": saved_digest(model)}


def of_data(source: object, rows: float, fingerprint: str) -> Row:
    return {"name": plain_name(source), "rows": round(rows), "fingerprint": fingerprint}


def overlap(train: Iterable[Row], dev: Iterable[Row]) -> Row:
    """The count of the dev rows whose texts a training row has too, but for case and spaces."""

    def texts(row: Row) -> tuple[str, ...]:
        cells = (row[role] for role in INPUTS if row.get(role) is not None)
        return tuple("".join("".join(cell).casefold().split()) for cell in cells)

    held_out = [*map(texts, dev)]
    shared = set(held_out).intersection(map(texts, train))
    if count := sum(row in shared for row in held_out):
        message = "%d of the %d dev rows are also training rows, which flatters their scores."
        log.warning(message, count, len(held_out))
    return {"dev_rows_in_train": count}
