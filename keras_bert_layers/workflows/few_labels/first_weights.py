"""Giving a Classifier's cosine head its first weights, by running its embedder."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from keras_bert_layers.backend import keras, ops
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.layers.pooling import unit
from keras_bert_layers.models.task_model import body_on
from keras_bert_layers.tasks.classify.options import MULTI_LABEL
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.workflows.few_labels import cosines

MOST_EXAMPLES = 256  # of a label. Its mean hardly moves after that
BATCH_SIZE = 64


class _Embedding:
    """From rows of tokens to the vectors that the head compares."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        body = body_on(model.encoder, model.head)
        self.network = keras.Model(body.inputs, model.task.embed(body, body.inputs))

    def __call__(self, inputs: Tensors) -> np.ndarray:
        first_window = {name: x[:, : self.model.max_length] for name, x in inputs.items()}
        return ops.convert_to_numpy(unit(self.network(first_window, training=False)))

    def of_texts(self, texts: Sequence[str]) -> np.ndarray:
        vectors = []
        for at in range(0, len(texts), BATCH_SIZE):
            batch = list(texts[at : at + BATCH_SIZE])
            inputs, _ = self.model.task.encode(self.model.tokenizer, batch, None)
            vectors.append(self(inputs))
        return np.concatenate(vectors)


def start_from_names(model: keras.Model, descriptions: Mapping[str, str]) -> None:
    """Set each label's vector to that of its description, or else of its name."""
    texts = [cosines.wording(name, descriptions.get(name, "")) for name in model.labels]
    informative = _are_informative(model.tokenizer, texts)
    embed = _Embedding(model)
    names = embed.of_texts(texts) * informative[:, None]
    unrelated = embed.of_texts(cosines.unrelated_to(texts))
    bias = cosines.bias_for_several(names, unrelated)
    if model.kind == MULTI_LABEL:
        model.head["cosines"].set_weights([names.T, bias])
    else:
        model.head["cosines"].set_weights([names.T, np.zeros(len(names))])
        model.none_logit = float(-bias.mean())


def _are_informative(tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    """A name says nothing if half of its tokens are unknown, or another has the same tokens."""
    rows = tokenizer.split(texts, special_tokens=False).ids.to_list()
    informative = []
    for row in rows:
        readable = 2 * row.count(tokenizer.special.unk) < len(row)
        informative.append(readable and rows.count(row) == 1)
    return np.array(informative)


def start_from_examples(model: keras.Model, batches: Iterable[Batch]) -> None:
    """Move each label's vector towards the mean of its examples', and set its bias."""
    layer = model.head["cosines"]
    multi_label = model.kind == MULTI_LABEL
    embed = _Embedding(model)
    vector_batches = []
    mark_batches = []
    counts = np.zeros(len(model.labels))
    rows = 0
    for batch in batches:
        marks = batch.targets  # (rows, labels), true where a row has a label
        if not multi_label:
            marks = np.reshape(batch.targets, (-1, 1)) == np.arange(len(counts))
        has_rare_label = marks[:, counts < MOST_EXAMPLES].any()
        if rows < MOST_EXAMPLES or has_rare_label:
            vector_batches.append(embed(batch.inputs))
            mark_batches.append(marks)
        counts = counts + marks.sum(0)
        rows += len(marks)
    if not rows:
        return

    vectors = np.concatenate(vector_batches)
    marks = np.concatenate(mark_batches)
    shares = (counts + 0.5) / (rows + 1)
    names = layer.get_weights()[0].T
    labels, bias = cosines.from_examples(names, vectors, marks, shares, multi_label)
    layer.set_weights([labels.T, bias])
    if not multi_label:
        model.none_logit = cosines.none_logit(vectors, marks, labels, bias)
