"""Train a few models under one strategy, and store what came out.

python -m tests.fitting.scenarios STRATEGY HALF_PRECISION OUT.npz
"""

import sys

import numpy as np
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.layers.dropout import Dropout, dropout_key
from tests.helpers import randomised, small_encoder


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


def outcome(model, data):
    history = model.fit(data, verbose=0).history
    scores = model.evaluate(data, verbose=0, return_dict=True)
    metrics = [history[name][0] for name in sorted(history)] + [scores[n] for n in sorted(scores)]
    return np.concatenate([metrics, *(weight.ravel() for weight in model.get_weights())])


def ours(strategy, accumulate, policy="float32"):
    keras.mixed_precision.set_global_policy(policy)
    with strategy.scope():
        model = randomised(kbl.Pretrainer(small_encoder(num_layers=1)))
        model.compile(kbl.optimizer(1e-3, steps=4, clip_norm=0.5), accumulate=accumulate)
    keras.mixed_precision.set_global_policy("float32")
    return outcome(model, batches())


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


def masks(strategy):
    @tf.function
    def draw():
        def replica():
            with dropout_key(tf.constant(0, tf.int64), tf.constant(0, tf.int64)):
                return Dropout(0.5)(tf.ones((1, 64)), training=True)

        return strategy.gather(strategy.run(replica), axis=0)

    return draw()


def main(name, policy, out):
    strategy = kbl.strategy(name)
    accumulate = strategy.num_replicas_in_sync
    results = {"ours": ours(strategy, accumulate), "own": own(strategy), "masks": masks(strategy)}
    np.savez(out, **results, half=ours(strategy, accumulate, policy))


if __name__ == "__main__":
    main(*sys.argv[1:])
