from __future__ import annotations

from keras_bert_layers.backend import tf
from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.windows import pool
from keras_bert_layers.tasks.classify import long_texts
from keras_bert_layers.tasks.classify.model import Classifier
from keras_bert_layers.tasks.spec import Options, Run, Tensors


def answer(run: Run[Classifier], text: tf.Tensor, text_pair: tf.Tensor | None = None) -> Tensors:
    model, names = run.model, run.model.labels
    pooled = model.long_texts == "windows"
    if pooled and run.max_length > model.max_length:
        raise InputError(f"This model's windows have at most {model.max_length} tokens.")
    reading = run.tokenizer, text, text_pair, run.max_length, model.long_texts
    inputs, owner, truncated = long_texts.read(*reading)
    logits = run(inputs)["logits"]
    if pooled:
        logits = pool(logits, owner, tf.size(text), model.kind == "regression")
    logits = logits if model.temperature == 1 else logits / model.temperature
    if model.kind == "regression":
        result = {"score": tf.sigmoid(logits[:, 0]) if model.sigmoid else logits[:, 0]}
    elif model.kind == "multi-label":
        scores = tf.sigmoid(logits)
        given = tf.where(scores >= (model.thresholds or 0.5), scores, -1.0)
        best, order = tf.math.top_k(given, len(names))
        result = {
            "labels": tf.where(best >= 0, tf.gather(names, order), ""),
            "count": tf.math.count_nonzero(best >= 0, axis=1, dtype=tf.int32),
            "scores": scores,
        }
    else:
        scores = tf.nn.softmax(logits)
        label = tf.gather(names, tf.argmax(scores, axis=1))
        result = {"label": label, "score": tf.reduce_max(scores, axis=1), "scores": scores}
    return result | {"truncated": truncated}


def decode(row: Row, options: Options) -> Row:
    if options["kind"] == "regression":
        return {"score": row["score"]}
    scores = dict(zip(options["labels"], row["scores"], strict=True))
    if options["kind"] == "multi-label":
        return {"labels": row["labels"][: row["count"]], "scores": scores}
    return {"label": row["label"], "score": row["score"], "scores": scores}
