"""Train a model of your own on a text, a number and a category, and ask its export."""

from pathlib import Path

import keras

import keras_bert_layers as kbl

tickets = Path(__file__).parent / "data" / "tickets.csv"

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
    logits = keras.layers.Dense(2)(keras.layers.Concatenate()(features))
    own = keras.Model([text, days_open, plan], logits)
    model = kbl.Classifier.wrap(own, ["routine", "urgent"])
    model.compile(kbl.optimizer(5e-4))
model.fit(kbl.dataset(model, tickets, labels="urgency", batch_size=8), epochs=30, verbose=2)

# TF Serving takes {"instances": [{"text": "...", "days_open": [1], "plan": ["paid"]}]}.
export = kbl.export(model, "saved_models/tickets")
print(kbl.predict(export, text="Our site is down.", days_open=1, plan="paid"))
