"""Train one model that gives a request's intent and its slots, and export it."""

from pathlib import Path

import keras_bert_layers as kbl

# seq.in has the words, seq.out their tags, and label the intents. A blank line lacks that label.
requests = Path(__file__).parent / "data" / "requests"

with kbl.strategy().scope():
    encoder = kbl.load("google/bert_uncased_L-2_H-128_A-2").encoder
    model = kbl.MultiTask.for_data(encoder, requests, {"intent": "classify", "slots": "tag"})
    model.compile(kbl.optimizer(5e-4), loss_weights={"intent": 1.0, "slots": 2.0})
model.fit(requests, batch_size=8, epochs=20, verbose=2)

kbl.save(model, "runs/intents", overwrite=True)
export = kbl.export(model, "saved_models/intents")
print(kbl.predict(export, ["Will it snow in Paris tomorrow?"]))
