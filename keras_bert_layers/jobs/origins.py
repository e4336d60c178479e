"""The names and fingerprints of the models and the data that a run began with."""

from collections.abc import Mapping
from typing import TypedDict

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.provenance import plain_name
from keras_bert_layers.models.fingerprint import saved_digest
from keras_bert_layers.models.task_model import OurModel


class DataOrigin(TypedDict):
    name: str
    rows: int
    fingerprint: str


def of_models(models: Mapping[str, OurModel | None]) -> dict[str, object]:
    """Return the name and fingerprint of each model, by role. Call it before any training."""
    return {role: model and _of_model(model) for role, model in models.items()}


def _of_model(model: OurModel) -> dict[str, object]:
    named: dict[str, object] = {"name": "a model in memory", "revision": None}
    if model.encoder.provenance:
        named = dict(model.encoder.provenance.as_base())
    return named | {"fingerprint": saved_digest(model)}


def fingerprint(role: str, rows: Rows) -> tuple[str, str]:
    """Return the name that some data's fingerprint has among a run's settings, and its value.

    A file is known by its bytes. A pipe, a folder, a pair of files or a table is known by its rows.
    """
    if rows.files:
        return role, digest(rows.files)
    columns = [rows[name] for name in sorted(rows.columns) if name != "label"]
    return f"{role}_rows", digest([], columns)


def had_as(role: str, model: OurModel, rows: Rows) -> bool:
    """Return whether exactly this was the `train` or `dev` data of the run that made a model."""
    if not model.encoder.provenance:
        return False
    recorded = model.encoder.provenance.record.get("data", {}).get(role, {})
    if not recorded.get("fingerprint"):
        return False
    _, own = fingerprint(role, rows)
    return recorded["fingerprint"] == own


def of_data(source: object, rows: float, fingerprint: str) -> DataOrigin:
    return {"name": plain_name(source), "rows": round(rows), "fingerprint": fingerprint}
