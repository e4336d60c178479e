"""Train a few models under one strategy, and store what came out.

python -m tests.fitting.scenarios STRATEGY HALF_PRECISION OUT.npz
"""

import contextlib
import sys
from functools import partial
from unittest import mock

import numpy as np
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.fitting.objectives import Objective, Term
from keras_bert_layers.fitting.optimizers import build_slots
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.shapes import pad_to
from keras_bert_layers.tasks.pretrain.examples import Sampler, examples
from tests.helpers import randomised, small_encoder, with_random_adapter
from tests.plain_keras.own import LABELS, PRICES, TEXTS, shaken, with_price
from tests.shortcuts import without_grappler


def batches():
    """Rows with 1 to 9 targets in batches of 8, 8, 3 and 1: the last leaves a replica empty."""
    rng = np.random.default_rng(0)
    real = np.arange(12) < rng.integers(10, 13, (20, 1))
    x = {
        "token_ids": rng.integers(5, 50, (20, 12)) * real,
        "segment_ids": np.zeros((20, 12)),
        "padding_mask": real,
        "mask_positions": np.tile(np.arange(1, 10), (20, 1)),
    }
    counts = np.tile([1, 1, 1, 1, 9, 9, 9, 9], 3)[:20, None]
    y = {
        "mlm_logits": np.where(np.arange(9) < counts, rng.integers(5, 50, (20, 9)), -100),
        "nsp_logits": rng.integers(0, 2, 20),
    }
    rows = tf.data.Dataset.from_tensor_slices(tf.nest.map_structure(np.int32, (x, y)))
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return rows.take(19).batch(8).concatenate(rows.skip(19).batch(8)).with_options(options)


def filled(columns, value):
    return {name: pad_to(column, [8], value) for name, column in columns.items()}


def outcome(model, data, padded=False):
    if padded:  # with rows that have no target, so that XLA meets one shape
        data = data.map(lambda x, y: (filled(x, 0), filled(y, -100)))
    history = model.fit(data, verbose=0).history
    scores = model.evaluate(data, verbose=0, return_dict=True)
    metrics = [history[name][0] for name in sorted(history)] + [scores[n] for n in sorted(scores)]
    # The two Kerases list a frozen model's weights in different orders.
    weights = model.named_weights().values() if hasattr(model, "task") else model.weights
    return np.concatenate([metrics, *(weight.numpy().ravel() for weight in weights)])


def ours(strategy, accumulate, policy="float32", xla=False, algorithm="adamw", lora=False):
    keras.mixed_precision.set_global_policy(policy)
    with strategy.scope():
        model = randomised(kbl.Pretrainer(small_encoder(num_layers=1)))
        if lora:
            with_random_adapter(model)
        optimizer = kbl.optimizer(1e-3, steps=4, clip_norm=0.5, algorithm=algorithm)
        model.compile(optimizer, accumulate=accumulate, jit_compile=xla)
    keras.mixed_precision.set_global_policy("float32")
    return outcome(model, batches(), padded=xla)


def several(strategy, accumulate, xla=False):
    """Two heads. In a batch of four, some replicas and pieces have no label for one of them."""
    with strategy.scope():
        encoder = small_encoder(num_layers=1)
        heads = {"a": kbl.Classifier(kbl.Embedder(encoder), ["tea", "film"])}
        heads["b"] = randomised(kbl.Tagger(encoder, ["O", "B-X"]))
        model = kbl.MultiTask(heads)
        optimizer = keras.optimizers.SGD(1e-2)  # Adam would magnify the rounding of a zero gradient
        model.compile(optimizer, accumulate=accumulate, jit_compile=xla, loss_weights={"b": 2})
    table = {"text": ["tea", "a bad film", "in oslo", "who left", "good tea", "snow is due"]}
    table["a"] = ["tea", "film", None, None, "tea", None]
    table["b"] = [None, None, [(3, 7, "X")], [], [(5, 8, "X")], [(0, 4, "X")]]
    return outcome(model, kbl.dataset(model, table, batch_size=4, shuffle=False, buckets=[8]))


def own(strategy):
    """A user's model with plain SGD, which would show a wrongly scaled gradient."""
    with strategy.scope():
        ids, positions = (keras.Input((None,), dtype="int32") for _ in range(2))
        embedding = kbl.PositionSegmentEmbedding(50, 8, dropout=0)
        states = kbl.EncoderBlock(2, 8, dropout=0, attention_dropout=0)(embedding(ids))
        model = keras.Model([ids, positions], kbl.MaskedLMHead(embedding)(states, positions))
        rng = np.random.default_rng(0)
        model.set_weights([rng.normal(0, 0.5, weight.shape) for weight in model.weights])
        model.compile(keras.optimizers.SGD(0.5), kbl.CrossEntropy(), metrics=[kbl.Accuracy()])
    data = batches().map(lambda x, y: ((x["token_ids"], x["mask_positions"]), y["mlm_logits"]))
    return outcome(model, data)


def wrapped(strategy, accumulate, xla=False):
    """A user's model with a further input. Its last batch leaves some replicas without a row."""
    with strategy.scope():
        model = kbl.Classifier.wrap(shaken(with_price()), ["bad", "good"])
        model.compile(keras.optimizers.SGD(0.1), accumulate=accumulate, jit_compile=xla)
    table = {"text": TEXTS, "price": PRICES, "label": LABELS}
    return outcome(model, kbl.dataset(model, table, batch_size=4, shuffle=False, buckets=[16]))


def drawn(strategy):
    """The weights after two fits on a shuffled `kbl.dataset`, and the rows made for each step.

    One process takes the same steps from the stream that workers share out.
    """
    with strategy.scope():
        model = randomised(kbl.Pretrainer(small_encoder(num_layers=1)))
        model.compile(keras.optimizers.SGD(0.1))
    texts = ["The tea is good. Who left?", "Snow in Oslo. The film was bad."]
    with mock.patch.object(Sampler, "noise", autospec=True, side_effect=Sampler.noise) as noise:
        if strategy.num_replicas_in_sync == 1:
            model.fit(examples(model, text=texts).stream(4, 0, 0), steps_per_epoch=6, verbose=0)
        else:
            data = kbl.dataset(model, text=texts, batch_size=4, steps=2)
            noise.reset_mock()
            model.fit(data, epochs=2, verbose=0)
            model.fit(data, verbose=0)
    rows = sorted({call.args[-1] for call in noise.call_args_list} - {1})
    return np.concatenate([weight.ravel() for weight in model.get_weights()]), rows


class Drawing(Objective):
    """Each row's gradient is the masks that two sites drew for it, in that row of a table."""

    def __init__(self):
        self.terms, self.variables = {"": Term()}, {"table": tf.Variable(tf.zeros((8, 2, 64)))}

    def counts(self, batch):
        return [tf.constant(1.0)]

    def sums(self, model, batch, training):
        sites = [Dropout(0.5)(tf.ones((1, 64)), training=training) for _ in range(2)]
        rows = tf.gather(self.variables["table"] * 1, batch.targets)
        return [(tf.reduce_sum(rows * tf.stack(sites, 1)), 0.0)], None


class Drawer(kbl.Classifier):
    def _own_objective(self):
        return Drawing()


def masks(strategy, xla):
    """Two steps of four rows, each row alone on its replica and in its micro-batch."""
    with strategy.scope():
        model = Drawer(small_encoder(num_layers=1), 2)
        accumulate = 4 // strategy.num_replicas_in_sync
        optimizer = kbl.optimizer(1.0, steps=2, warmup=1, weight_decay=0, clip_norm=None)
        model.compile(optimizer, accumulate=accumulate, jit_compile=xla)
        build_slots(optimizer, model.training_steps.variables(model))
    inputs = dict.fromkeys(("token_ids", "segment_ids", "padding_mask"), np.ones((8, 2), "int32"))
    model.fit(tf.data.Dataset.from_tensor_slices((inputs, np.arange(8))).batch(4), verbose=0)
    return model.training_steps.objective.variables["table"].numpy().reshape(16, 64) != 0


@contextlib.contextmanager
def counting_exchanges():
    """Yields a list that gains an entry whenever an all-reduce of gradients is traced."""
    counts, all_reduce = [], tf.distribute.ReplicaContext.all_reduce

    def counted(self, operation, value, options=None):
        if tf.nest.is_nested(value):
            counts.append(len(value))
        return all_reduce(self, operation, value, options)

    with mock.patch.object(tf.distribute.ReplicaContext, "all_reduce", counted):
        yield counts


def scored(strategy):
    """What `kbl.Scores` logs for a classifier and for a pretrainer, in two epochs each."""
    texts = [f"{word} tea is good. who left {word}?" for word in ("a", "the", "bad", "snow")]
    rows = {"text": texts, "label": ["bad", "good"] * 2}
    logged = []
    for kind, data, name in (
        (partial(kbl.Classifier, labels=["bad", "good"]), rows, "val_calibration_error"),
        (partial(kbl.Pretrainer, max_length=16), texts, "val_mlm_loss"),
    ):
        with strategy.scope():
            model = randomised(kind(small_encoder(num_layers=1)))
            model.compile(keras.optimizers.SGD(0.0))
        changing = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, _, model=model: randomised(model, seed=epoch)
        )
        stopping = keras.callbacks.EarlyStopping(name, mode="min", patience=2)
        callbacks = [changing, kbl.Scores(data), stopping]
        fitted = model.fit(data, epochs=2, batch_size=4, callbacks=callbacks, verbose=0)
        logged += fitted.history[name]
    return np.array(logged)


def main(name, policy, out):
    strategy = kbl.strategy(name)
    accumulate = strategy.num_replicas_in_sync
    results = {"own": own(strategy), "xla": ours(strategy, accumulate, xla=True)}
    muon = partial(ours, strategy, accumulate, algorithm="muon")
    results |= {"muon": muon(xla=True), "muon_half": muon(policy)}
    results["lora"] = ours(strategy, accumulate, lora=True)
    results["several"] = several(strategy, accumulate, xla=True)
    results["wrapped"] = wrapped(strategy, accumulate, xla=True)
    results["scored"] = scored(strategy)
    results["masks"] = [masks(strategy, xla) for xla in (False, True)]
    with counting_exchanges() as plain:
        results["ours"] = ours(strategy, accumulate)
    with counting_exchanges() as half:
        results["half"] = ours(strategy, accumulate, policy)
    if name == "auto":
        results["drawn"], results["drawn_rows"] = drawn(strategy)
    np.savez(out, **results, exchanges=[len(plain), len(half)])


if __name__ == "__main__":
    without_grappler()
    main(*sys.argv[1:])
