"""Record what other libraries answer for the folders in `checkpoints/cases`.

Run it in an environment with transformers and sentence-transformers, from the repository's root.
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

CASES = Path("tests/checkpoints/cases")
TEXTS = ["Good TEA", "İstanbul ΟΔΟΣ", "who left"]
FIRST = ["good tea", "who left", "bad", "ada left tea", "fine fine good"]
SECOND = ["fine tea", "ada", "bad bad tea who", "left", "good"]
SCORES = [3.0, 1.0, 4.0, 2.0, 0.0]


def changed(case, file, **changes):
    folder = shutil.copytree(CASES / case, Path(tempfile.mkdtemp()) / case)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


def similarity(name):
    folder = changed("st-dot", "config_sentence_transformers.json", similarity_fn_name=name)
    model = SentenceTransformer(str(folder)).eval()
    vectors = [model.encode(texts, convert_to_tensor=True) for texts in (FIRST, SECOND)]
    in_batch = losses.MultipleNegativesRankingLoss(model, 1.0, model.similarity)
    cosent = losses.CoSENTLoss(model, 1.0, model.similarity_pairwise)
    return {
        "matrix": model.similarity(*vectors).tolist(),
        "in_batch": in_batch.compute_loss_from_embeddings(vectors, None).item(),
        "cosent": cosent.compute_loss_from_embeddings(vectors, torch.tensor(SCORES)).item(),
    }


def segments(**changes):
    tokenizer = AutoTokenizer.from_pretrained(changed("st-dot", "tokenizer_config.json", **changes))
    return tokenizer("good tea", "ada").get("token_type_ids", [0] * 6)


def one_output(**changes):
    folder = changed("roberta-wordpiece", "config.json", id2label={"0": "a"}, **changes)
    tensors = load_file(folder / "model.safetensors")
    tensors = {k: (x[:1] if "out_proj" in k else x).clone() for k, x in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return pipeline("text-classification", str(folder))("good tea")[0]["score"]


def pair_logits():
    folder = CASES / "roberta-wordpiece"
    ids = AutoTokenizer.from_pretrained(folder)("good tea", "ada", return_tensors="pt")["input_ids"]
    return AutoModelForSequenceClassification.from_pretrained(folder)(ids).logits[0].tolist()


expected = {"texts": TEXTS, "first": FIRST, "second": SECOND, "scores": SCORES}
for case in ("roberta-pad-zero", "roberta-st-lowercase"):
    expected[case] = SentenceTransformer(str(CASES / case)).encode(TEXTS).tolist()
expected |= {name: similarity(name) for name in ("dot", "euclidean", "manhattan")}
expected["segments"] = {
    name: segments(tokenizer_class=name) for name in ("BertTokenizer", "DistilBertTokenizer")
}
expected["one_output"] = {"unnamed": one_output(), "raw": one_output(problem_type="regression")}
expected["pair_logits"] = pair_logits()
(CASES / "expected.json").write_text(json.dumps(expected) + "\n")
