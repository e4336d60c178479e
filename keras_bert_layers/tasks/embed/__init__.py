"""Sentence embeddings, for search and for matching."""

from __future__ import annotations

from typing import Any

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.tasks import spec
from keras_bert_layers.tasks.embed import examples, losses, prompts, scores, teaching
from keras_bert_layers.tasks.embed.model import Embedder, checked_prompts
from keras_bert_layers.tasks.spec import Axis, Options, Output, Run, Tensors


def _answer(run: Run[Embedder], text: tf.Tensor, prefix: str = "") -> Tensors:
    text = tf.strings.join([prefix, text]) if prefix else text
    inputs, truncated = run.tokenizer.encode(text, None, run.max_length, special_tokens=False)
    return run(inputs) | {"truncated": truncated}


def _prefixes(options: Options) -> dict[str, Options]:
    checked_prompts(options.get("prompts", {}), None)
    return {name: {"prefix": text} for name, text in prompts.prefixes(options).items()}


def _from_kerashub(settings: Options) -> Options:
    return {"pooling": settings["pooling_mode"], "normalize": settings["normalize"]}


def _to_kerashub(model: Embedder, theirs: type, backbone: keras.Model) -> tuple[Any, Any]:
    if model.dense or model.truncate_dim:
        raise InputError("KerasHub's embedder has no dense layers and no truncate_dim.")
    return theirs(backbone, pooling_mode=model.pooling, normalize=model.normalize), {}


TASK = spec.Task(
    graph_targets=lambda model, labels: labels,
    model=Embedder,
    outputs={"embedding": Output((Axis.ROW, Axis.FEATURE))},
    signatures=lambda options: dict.fromkeys(_prefixes(options), ("text",)),
    presets=_prefixes,
    signature_for=prompts.signature_for,
    answer=_answer,
    decode=lambda row, options: {"embedding": row["embedding"]},
    objective=lambda model: losses.Similarity(),
    examples=examples.examples,
    columns=spec.Columns(("text",), "labels", ("text_pair", "negative"), needs_target=False),
    files=spec.LabelledFiles(
        read=examples.read,
        new_model=examples.new_model,
        continued=examples.continued,
        keeps_head=True,
        examples=examples.from_file,
        score=scores.score,
        main_score=scores.main_score,
        columns=examples.COLUMNS,
    ),
    teaching=teaching.TEACHING,
    head=spec.StoredHead(
        names={"huggingface": {f"dense_{n}": f"dense_{n}.linear" for n in range(8)}},
        beyond_google=lambda options: ["pooling"],
        kerashub=spec.KerasHubTask(("BertTextEmbedder",), _from_kerashub, _to_kerashub),
        sentence_transformers=True,
    ),
)
