"""Time a model of the four layers, once it is wrapped, beside the same model as we build it.

python -m benchmarks.wrapped --data DIR [--size NAME] [--rounds N]

The two take turns in one process. Each figure is the median of the rounds.
"""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import keras
import tensorflow as tf

import keras_bert_layers as kbl
from benchmarks import report
from benchmarks.quality import TINY
from tests.reading import read_labelled

STEPS = 10


def built_by_us(config, tokenizer):
    encoder = kbl.Encoder(config, tokenizer)
    return kbl.Classifier(encoder, 2), kbl.Pretrainer(encoder)


def wrapped(config, tokenizer):
    token_ids, segment_ids, positions = (keras.Input((None,), dtype="int32") for _ in range(3))
    embedding = kbl.PositionSegmentEmbedding(config.vocab_size, config.hidden_size)
    states = embedding(token_ids, segment_ids)
    for _ in range(config.num_layers):
        states = kbl.EncoderBlock(config.num_heads, config.intermediate_size)(states)
    pooled = keras.layers.Dense(config.hidden_size, "tanh")(states[:, 0])
    logits = keras.layers.Dense(2)(keras.layers.Dropout(0.1)(pooled))
    heads = [kbl.MaskedLMHead(embedding)(states, positions), kbl.NSPHead()(pooled)]
    return (
        kbl.Classifier.wrap(keras.Model([token_ids, segment_ids], logits), 2, tokenizer),
        kbl.Pretrainer.wrap(keras.Model([token_ids, segment_ids, positions], heads), tokenizer),
    )


def step_of(model, xla, **data):
    """Return a function that gives the seconds of a step, from an epoch's begin to its end."""
    model.compile(kbl.optimizer(1e-5, steps=10**6), jit_compile=xla)
    batches = kbl.dataset(model, **data)
    times = []

    def note(*_):
        times.append(time.perf_counter())

    def run():
        clock = keras.callbacks.LambdaCallback(on_epoch_begin=note, on_epoch_end=note)
        model.fit(batches, verbose=0, callbacks=[clock])
        return (times[-1] - times[-2]) / STEPS

    return run


def request_of(saved, requests):
    began = time.perf_counter()
    for texts in requests:
        saved.signatures["serving_default"](text=tf.constant(texts))
    return (time.perf_counter() - began) / len(requests)


def measures(build, args, folder):
    """Yield each measure's name, and a function that gives its seconds."""
    models = partial(build, kbl.BertConfig.named(args.size), kbl.Tokenizer.load(TINY))
    texts = read_labelled(args.data / "sst2/dev.tsv")["text"][: 32 * STEPS]
    rows = {"text": texts, "labels": [0, 1] * (len(texts) // 2)}
    corpus = {"corpus": args.data / "enwiki/wiki_00", "steps": STEPS, "batch_size": 8}
    yield "Fine-tuning step, 32 rows", step_of(models()[0], False, **rows)
    yield "The same under XLA", step_of(models()[0], True, **rows)
    yield "Pretraining step, 8 x 128", step_of(models()[1], False, **corpus)
    saved = tf.saved_model.load(kbl.export(models()[0], folder))
    batches = [texts[at : at + 32] for at in range(0, len(texts), 32)]
    yield "Export, 32 rows", partial(request_of, saved, batches)
    yield "Export, one row", partial(request_of, saved, [[text] for text in texts[:100]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--size", default="mini", help="one of BertConfig.named's")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print(f"{report.stamp()} The size is {args.size}.\n", flush=True)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        ours = measures(built_by_us, args, Path(scratch, "ours"))
        own = measures(wrapped, args, Path(scratch, "own"))
        for (name, first), (_, second) in zip(ours, own, strict=True):
            _, *rounds = [(first(), second()) for _ in range(1 + args.rounds)]
            medians = [1000 * statistics.median(side) for side in zip(*rounds, strict=True)]
            ratio = f"{medians[1] / medians[0]:.2f}x"
            rows.append([name, *map(report.milliseconds, medians), ratio])
    print(report.markdown(["ms", "Built by us", "Wrapped", "Wrapped over ours"], rows))


if __name__ == "__main__":
    main()
