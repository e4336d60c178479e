"""From a BEIR folder to a tuned embedder and reranker, their exports, and a report."""

import json
from pathlib import Path

import keras_bert_layers as kbl

DATA = Path(__file__).parent / "data" / "helpdesk"  # corpus.jsonl, queries.jsonl and qrels/
OUT = Path("runs/helpdesk")
DIMENSIONS = 192  # of the served vectors, out of 384

with kbl.strategy().scope():
    embedder = kbl.load("sentence-transformers/all-MiniLM-L6-v2")
    reranker = kbl.load("cross-encoder/ms-marco-MiniLM-L6-v2")  # slower, and more exact
report = {"before": kbl.evaluate(embedder, DATA, dimensions=DIMENSIONS, rerank=reranker)}

# Both models learn from the documents that the embedder most nearly mistakes for right ones.
kbl.mine(embedder, DATA, mined := OUT / "mined.jsonl", negatives=2, overwrite=True)
embedder.dimensions = [DIMENSIONS]
for model in (embedder, reranker):
    model.compile(kbl.optimizer(2e-5))
    model.fit(mined, batch_size=16, verbose=2)

stages = {"dimensions": DIMENSIONS, "rerank": reranker}
report["after"] = kbl.evaluate(embedder, DATA, **stages, run=OUT / "test.run", overwrite=True)
(OUT / "report.json").write_text(json.dumps(report, indent=2))
for name, scores in report.items():
    first, second = scores["ndcg_at_10"], scores["reranked"]["ndcg_at_10"]
    print(f"nDCG@10 {name} training: {first:.3f}, and reranked {second:.3f}")

print(kbl.export(embedder, "saved_models/embedder", dimensions=DIMENSIONS))
print(kbl.export(reranker, "saved_models/reranker"))
