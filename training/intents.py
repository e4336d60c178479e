"""Train one model that gives a request's intent and its slots, and export it."""

from pathlib import Path

import keras_bert_layers as kbl

requests = Path(__file__).parent / "data" / "requests.jsonl"  # some rows lack one of the two

with kbl.strategy().scope():
    encoder = kbl.load("google/bert_uncased_L-2_H-128_A-2").encoder
    intent = kbl.Classifier(encoder, ["hotel", "train", "weather"])
    slots = kbl.Tagger(encoder, ["O", "B-city", "I-city", "B-day", "I-day"], valid_tags=True)
    model = kbl.MultiTask({"intent": intent, "slots": slots})
    model.compile(kbl.optimizer(5e-4), loss_weights={"intent": 1.0, "slots": 2.0})
model.fit(requests, batch_size=8, epochs=20, verbose=2)

kbl.save(model, "runs/intents", overwrite=True)
export = kbl.export(model, "saved_models/intents")
print(kbl.predict(export, ["Will it snow in Paris tomorrow?"]))
