"""Fine-tune a sentiment classifier, ask it something, and export it for TF Serving."""

import csv
from pathlib import Path

import keras_bert_layers as kbl

EPOCHS = 15

with (Path(__file__).parent / "data" / "reviews.tsv").open(encoding="utf-8") as file:
    rows = list(csv.DictReader(file, delimiter="\t"))
texts, labels = [row["text"] for row in rows], [row["label"] for row in rows]

with kbl.strategy().scope():
    encoder = kbl.load("google/bert_uncased_L-2_H-128_A-2").encoder
    model = kbl.Classifier(encoder, labels=["negative", "positive"])
    train = kbl.dataset(model, text=texts, labels=labels, batch_size=16)
    model.compile(kbl.optimizer(5e-4, steps=EPOCHS * len(train)))
model.fit(train, epochs=EPOCHS, verbose=2)

print(kbl.predict(model, text=["A fine film.", "Cold food and rude staff."]))
kbl.save(model, "runs/sentiment", overwrite=True)
print(kbl.export(model, "saved_models/sentiment"))
