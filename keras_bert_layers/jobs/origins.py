"""What a run tells of the models and the data that it began with."""

from keras_bert_layers.data.names import Row
from keras_bert_layers.io.provenance import plain_name
from keras_bert_layers.models.fingerprint import saved_digest
from keras_bert_layers.models.task_model import OurModel


def of_model(model: OurModel) -> Row:
    """Call it before any training."""
    known = model.encoder.provenance
    named = known.as_base() if known else {"name": "a model in memory", "revision": None}
    return named | {"fingerprint": saved_digest(model)}


def of_data(source: object, rows: float, fingerprint: str) -> Row:
    return {"name": plain_name(source), "rows": round(rows), "fingerprint": fingerprint}
