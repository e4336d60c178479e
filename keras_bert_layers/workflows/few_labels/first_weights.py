"""Giving a Classifier's cosine head its first weights, by running its embedder."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras, ops
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.layers.pooling import unit
from keras_bert_layers.models.task_model import TaskModel, body_on
from keras_bert_layers.tasks.body import VECTORS
from keras_bert_layers.workflows.few_labels import cosines
from keras_bert_layers.tasks.classify.labels import MULTI_LABEL

MOST_EXAMPLES = 256  # of a label. Its mean hardly moves after that
AT_ONCE = 64


class _Embedding:
    """From rows of tokens to the vectors that the head compares."""

    def __init__(self, model: TaskModel) -> None:
        self.model, body = model, body_on(model.encoder, model.head)
        vectors = body.vectors(body.inputs, **{name: model.vectors[name] for name in VECTORS})
        self.network = keras.Model(body.inputs, vectors)

    def __call__(self, inputs: Mapping[str, Any]) -> np.ndarray:
        first_window = {name: x[:, : self.model.max_length] for name, x in inputs.items()}
        return ops.convert_to_numpy(unit(self.network(first_window, training=False)))

    def of_texts(self, texts: list[str]) -> np.ndarray:
        parts = (texts[at : at + AT_ONCE] for at in range(0, len(texts), AT_ONCE))
        encode, tokenizer = self.model.task.encode, self.model.tokenizer
        return np.concatenate([self(encode(tokenizer, part, None)[0]) for part in parts])


def start_from_names(model: TaskModel, descriptions: Mapping[str, str]) -> None:
    texts = [cosines.wording(name, descriptions.get(name, "")) for name in model.labels]
    # Nor does a name say anything if the tokenizer cannot read it, or reads another alike.
    ids, unknown = (
        model.tokenizer.split(texts, special_tokens=False).ids.to_list(),
        model.tokenizer.special.unk,
    )
    telling = [2 * row.count(unknown) < len(row) and ids.count(row) == 1 for row in ids]
    embed = _Embedding(model)
    names = embed.of_texts(texts) * np.array(telling)[:, None]
    unusual = cosines.bias_for_several(names, embed.of_texts([*cosines.unrelated_to(texts)]))
    if model.kind == MULTI_LABEL:
        model.head["cosines"].set_weights([names.T, unusual])
    else:
        model.head["cosines"].set_weights([names.T, np.zeros(len(names))])
        model.none_logit = float(-unusual.mean())


def start_from_examples(model: TaskModel, batches: Iterable[Batch]) -> None:
    layer, several, embed = model.head["cosines"], model.kind == MULTI_LABEL, _Embedding(model)
    vectors, marks, counts, rows = [], [], np.zeros(len(model.labels)), 0
    for inputs, targets, *_ in batches:
        marked = targets if several else np.reshape(targets, (-1, 1)) == np.arange(len(counts))
        if rows < MOST_EXAMPLES or marked[:, counts < MOST_EXAMPLES].any():
            vectors.append(embed(inputs))
            marks.append(marked)
        counts, rows = counts + marked.sum(0), rows + len(marked)
    if rows:
        seen = np.concatenate(vectors), np.concatenate(marks), (counts + 0.5) / (rows + 1)
        labels, bias = cosines.from_examples(layer.get_weights()[0].T, *seen, several)
        layer.set_weights([labels.T, bias])
        if not several:
            model.none_logit = cosines.none_logit(*seen[:2], labels, bias)
