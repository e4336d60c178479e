"""What a run tells of the models and the data that it began with."""

from typing import Any

from keras_bert_layers.data.names import Row
from keras_bert_layers.data.opening import is_file
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.source import InputFile
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import place_of
from keras_bert_layers.io.provenance import plain_name
from keras_bert_layers.models.fingerprint import saved_digest
from keras_bert_layers.models.task_model import OurModel


def of_model(model: OurModel) -> Row:
    """Call it before any training."""
    known = model.encoder.provenance
    named = known.as_base() if known else {"name": "a model in memory", "revision": None}
    return named | {"fingerprint": saved_digest(model)}


def fingerprint(role: str, source: Any, rows: Rows) -> tuple[str, str]:
    """Its name among a run's settings, and its value.

    A file is known by its bytes. A pipe, a folder, a pair of files or a table is known by its rows.
    """
    if rows.collection:
        return role, digest(rows.collection.files)
    if isinstance(rows.origin, InputFile) and is_file(source) and place_of(source).is_file():
        return role, digest([place_of(source)])
    columns = [rows[name] for name in sorted(rows.columns) if name != "label"]
    return f"{role}_rows", digest([], columns)


def was_trained_on(model: OurModel, source: Any, rows: Rows) -> bool:
    """Whether the run that made a checkpoint had this very data to train on."""
    known = model.encoder.provenance
    recorded = known and known.record.get("data", {}).get("train", {}).get("fingerprint")
    return bool(recorded) and recorded == fingerprint("train", source, rows)[1]


def of_data(source: object, rows: float, fingerprint: str) -> Row:
    return {"name": plain_name(source), "rows": round(rows), "fingerprint": fingerprint}
