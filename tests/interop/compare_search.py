"""Score TREC runs with ir-measures, and Matryoshka vectors with sentence-transformers.

python -m tests.interop.compare_search PYTHON_WITH_BOTH
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

MEASURES = {"ndcg": "nDCG", "mrr": "RR", "recall": "R"}
SIZES = [16, 8, 3]
QUERIES, DOCUMENTS = ["good tea", "who left", "a film", "snow"], ["tea is", "a left", "bad", "oslo"]


def theirs(folder, *names):
    import ir_measures
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import losses

    found, qrels = {}, [*ir_measures.read_trec_qrels(f"{folder}/qrels.txt")]
    for stage in ("first", "reranked"):
        run = [*ir_measures.read_trec_run(f"{folder}/{stage}.run")]
        for name in names:
            kind, cut = name.split("_at_")
            measure = ir_measures.parse_measure(f"{MEASURES[kind]}@{cut}")
            found[f"{stage} {name}"] = ir_measures.calc_aggregate([measure], qrels, run)[measure]

    model = SentenceTransformer(f"{folder}/model").eval()
    for name, loss in {
        "pairs": losses.MultipleNegativesRankingLoss,
        "scored": losses.CoSENTLoss,
    }.items():
        columns = [model.preprocess(texts) for texts in (QUERIES, DOCUMENTS)]
        total = losses.MatryoshkaLoss(model, loss(model), SIZES)(columns, torch.arange(4.0))
        found[name] = total.item()
    cut = model.encode(QUERIES, truncate_dim=3, normalize_embeddings=True)
    return found | {"cut": cut.tolist()}


def main(python):
    import keras_bert_layers as kbl
    from tests.helpers import randomised, small_encoder
    from tests.judgements import random_collection, write_trec

    with tempfile.TemporaryDirectory() as name:
        folder = write_trec(Path(name), *random_collection())
        model = kbl.Embedder(small_encoder(), normalize=True, dimensions=SIZES[1:])
        kbl.save(model, folder / "model")
        reranker = randomised(kbl.Classifier(small_encoder(), pairs=True))
        first = kbl.evaluate(model, folder, run=folder / "first.run")
        second = kbl.evaluate(model, folder, rerank=reranker, run=folder / "reranked.run")
        names = [key for key, x in first.items() if "_at_" in key and isinstance(x, float)]
        ours = {f"first {key}": first[key] for key in names}
        ours |= {f"reranked {key}": second["reranked"][key] for key in names}
        model.compile()
        for kind, labels in {"pairs": None, "scored": range(4)}.items():
            data = kbl.dataset(model, text=QUERIES, text_pair=DOCUMENTS, labels=labels)
            ours[kind] = model.evaluate(data, verbose=0)
        ours["cut"] = [row["embedding"] for row in kbl.predict(model, QUERIES, dimensions=3)]
        command = [python, __file__, "--theirs", folder, *names]
        expected = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    for key, value in ours.items():
        print(key, value, expected[key])
        np.testing.assert_allclose(
            value, expected[key], atol=1e-12 if "_at_" in key else 2e-5, rtol=0
        )


if __name__ == "__main__":
    print(json.dumps(theirs(*sys.argv[2:]))) if sys.argv[1] == "--theirs" else main(sys.argv[1])
