"""Train a model of your own on a text, a number and a category, and ask its export."""

import csv
from pathlib import Path

import keras

import keras_bert_layers as kbl

EPOCHS, URGENCY = 30, ["routine", "urgent"]

with (Path(__file__).parent / "data" / "tickets.csv").open(encoding="utf-8") as file:
    rows = list(csv.DictReader(file))
table = {name: [row[name] for row in rows] for name in rows[0]}  # a DataFrame would do too
table["urgency"] = [URGENCY.index(name) for name in table["urgency"]]

with kbl.strategy().scope():
    encoder = kbl.load("google/bert_uncased_L-2_H-128_A-2").encoder
    text = keras.Input((), dtype="string", name="text")
    days_open = keras.Input((1,), name="days_open")
    plan = keras.Input((1,), dtype="string", name="plan")
    features = [
        kbl.Embedder(encoder)(kbl.Preprocessor(encoder.tokenizer, max_length=64)(text)),
        keras.layers.Rescaling(0.1)(days_open),
        keras.layers.StringLookup(vocabulary=["free", "paid"], output_mode="one_hot")(plan),
    ]
    urgency = keras.layers.Dense(2, "softmax")(keras.layers.Concatenate()(features))
    model = keras.Model([text, days_open, plan], {"urgency": urgency})
    train = kbl.dataset(model, table, batch_size=8)
    optimizer = kbl.optimizer(5e-4, steps=EPOCHS * len(train))
    model.compile(optimizer, {"urgency": "sparse_categorical_crossentropy"})
model.fit(train, epochs=EPOCHS, shuffle=False, verbose=2)  # the dataset shuffles itself

# TF Serving takes {"instances": [{"text": "...", "days_open": [1], "plan": ["paid"]}]}.
export = kbl.export(model, "saved_models/tickets")
[answer] = kbl.predict(export, text="Our site is down.", days_open=1, plan="paid")
print(dict(zip(URGENCY, answer["urgency"], strict=True)))
