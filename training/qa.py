"""Fine-tune for question answering, and ask a question."""

import json
from pathlib import Path

import keras_bert_layers as kbl

EPOCHS = 25

lines = (Path(__file__).parent / "data" / "questions.jsonl").read_text("utf-8").splitlines()
rows = [json.loads(line) for line in lines]
columns = {
    "question": [row["question"] for row in rows],
    "context": [row["context"] for row in rows],
    "answers": [(row["answers"]["text"][0], row["answers"]["answer_start"][0]) for row in rows],
}

with kbl.strategy().scope():
    model = kbl.QuestionAnswerer(kbl.load("google/bert_uncased_L-2_H-128_A-2").encoder)
    train = kbl.dataset(model, **columns, batch_size=8)
    model.compile(kbl.optimizer(1e-3, steps=EPOCHS * len(train)))
model.fit(train, epochs=EPOCHS, verbose=2)

context = "In 2011, a small bakery was opened in Paris by Sara Berg."
print(kbl.predict(model, question=["Where is the bakery?"], context=[context]))
kbl.save(model, "runs/answers", overwrite=True)
