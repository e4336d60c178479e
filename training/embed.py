"""Find the review that is nearest in meaning to a query."""

from pathlib import Path

import numpy as np

import keras_bert_layers as kbl

lines = (Path(__file__).parent / "data" / "reviews.tsv").read_text("utf-8").splitlines()
texts = [line.split("\t")[0] for line in lines[1:]]

model = kbl.load("sentence-transformers/all-MiniLM-L6-v2")  # an Embedder: mean, normalised
rows = kbl.predict(model, text=["My phone runs out of power quickly.", *texts])
query, *vectors = np.array([row["embedding"] for row in rows])
print(texts[np.argmax(vectors @ query)])
