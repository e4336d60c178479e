"""Train each head that has a loss or a layout of its own, and store what came out.

python -m tests.fitting.heads STRATEGY OUT.npz
"""

import sys

import numpy as np

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from tests.helpers import randomised, small_encoder
from tests.shortcuts import without_grappler

TEXTS = ["snow in oslo", "the tea is very good in oslo and who left the film", "a", "oslo", "tea"]
ENTITIES = [[(0, 12, "A")], [(4, 7, "A"), (24, 28, "A")], [], [(0, 4, "A")], []]
LABELS = ["O", "B-A", "I-A"]
MODELS = {
    "crf": (lambda body: kbl.Tagger(body, LABELS, head="crf"), {"entities": ENTITIES}),
    "spans": (lambda body: kbl.Tagger(body, LABELS, head="spans"), {"entities": ENTITIES}),
    "triplets": (kbl.Embedder, {"text_pair": [*"abac", "the tea"], "negative": TEXTS[::-1]}),
    "cosent": (kbl.Embedder, {"text_pair": TEXTS[::-1], "labels": [0, 2, 1, 0.5, 1]}),
    "windows": (
        lambda body: kbl.Classifier(body, 2, long_texts="windows", max_length=8),
        {"labels": [0, 1, 1, 0, 1]},
    ),
}


def trained(name, strategy, accumulate=1, xla=False):
    """The loss and the weights after batches of 4 and 1: the last leaves a replica empty."""
    make, columns = MODELS[name]
    with strategy.scope():
        model = randomised(make(small_encoder(num_layers=1)))
        model.compile(keras.optimizers.SGD(1e-2), accumulate=accumulate, jit_compile=xla)
    options = {"batch_size": 4, "shuffle": False, "buckets": (48,) if xla else None}
    data = kbl.dataset(model, **{"text": TEXTS} | columns, **options)
    loss = model.fit(data, verbose=0).history["loss"]
    return np.concatenate([np.log1p(loss), *(weight.ravel() for weight in model.get_weights())])


if __name__ == "__main__":
    without_grappler()
    chosen = kbl.strategy(sys.argv[1])
    np.savez(
        sys.argv[2], **{n: [trained(n, chosen, 2, xla) for xla in (False, True)] for n in MODELS}
    )
