"""Build a BERT from the four layers, pretrain it, fine-tune a classifier on it, and export that."""

import csv
from pathlib import Path

import keras

import keras_bert_layers as kbl

DATA = Path(__file__).parent / "data"
WIDTH = 128

tokenizer = kbl.Tokenizer.load("google/bert_uncased_L-2_H-128_A-2")  # or what `kbl vocab` wrote

with kbl.strategy().scope():
    # The body.
    token_ids = keras.Input((None,), dtype="int32")
    segment_ids = keras.Input((None,), dtype="int32")
    embedding = kbl.PositionSegmentEmbedding(len(tokenizer.vocabulary), WIDTH)
    states = embedding(token_ids, segment_ids)
    for _ in range(2):
        states = kbl.EncoderBlock(num_heads=2, intermediate_size=4 * WIDTH)(states)
    pooled = keras.layers.Dense(WIDTH, "tanh")(states[:, 0])

    # Masked LM and next sentence prediction.
    mask_positions = keras.Input((None,), dtype="int32")
    heads = [kbl.MaskedLMHead(embedding)(states, mask_positions), kbl.NSPHead()(pooled)]
    own = keras.Model([token_ids, segment_ids, mask_positions], heads)
    pretrainer = kbl.Pretrainer.wrap(own, tokenizer)
    pretrainer.compile(kbl.optimizer(1e-3))

    # A classifier on the same body, whose weights it shares.
    own = keras.Model([token_ids, segment_ids], keras.layers.Dense(2)(pooled))
    classifier = kbl.Classifier.wrap(own, ["negative", "positive"], tokenizer)
    classifier.compile(kbl.optimizer(5e-4))

corpus = kbl.dataset(
    pretrainer, corpus=DATA / "english.txt", steps=100, batch_size=8, max_length=32
)
pretrainer.fit(corpus, verbose=2)

with (DATA / "reviews.tsv").open(encoding="utf-8") as file:
    rows = list(csv.DictReader(file, delimiter="\t"))
train, dev = rows[:64], rows[64:]
keep_best = keras.callbacks.EarlyStopping(
    "val_f1", mode="max", patience=15, restore_best_weights=True
)
classifier.fit(train, epochs=30, batch_size=16, callbacks=[kbl.Scores(dev), keep_best], verbose=2)
print("Dev F1:", kbl.evaluate(classifier, dev)["f1"])

export = kbl.export(classifier, "saved_models/from_layers")
print(kbl.predict(export, ["A warm, clever delight.", "Cold food and rude staff."]))
