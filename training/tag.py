"""Fine-tune a tagger of people and places, and find them in raw text."""

from pathlib import Path

import keras_bert_layers as kbl

EPOCHS = 12

blocks = (Path(__file__).parent / "data" / "entities.conll").read_text("utf-8").split("\n\n")
sentences = [[line.split("\t") for line in block.splitlines()] for block in blocks]
words = [[word for word, _ in sentence] for sentence in sentences]
tags = [[tag for _, tag in sentence] for sentence in sentences]

with kbl.strategy().scope():
    encoder = kbl.load("google/bert_uncased_L-2_H-128_A-2").encoder
    model = kbl.Tagger(encoder, labels=["O", "B-PER", "I-PER", "B-LOC", "I-LOC"])
    train = kbl.dataset(model, words=words, tags=tags, batch_size=8)
    model.compile(kbl.optimizer(5e-4, steps=EPOCHS * len(train)))
model.fit(train, epochs=EPOCHS, verbose=2)

print(kbl.predict(model, text=["Sara Berg moved to Paris last year."]))
kbl.save(model, "runs/entities", overwrite=True)
