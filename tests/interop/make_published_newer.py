"""Record the real libraries' outputs on the newer published models, for `test_published_newer.py`.

.venv-peers/bin/python tests/interop/make_published_newer.py
"""

import json

import sentence_transformers
import torch
import transformers
from make_published import TARGET, rounded

SENTENCE = "Train {} left Zoë's town at {} o'clock.  它很准时。\n"
TEXTS = ["".join(SENTENCE.format(n * n, n % 12) for n in range(36)), "Snow is white."]
PAIRS = ["A train left.", "It melts."]
HEADS = {
    "answerdotai/ModernBERT-base": transformers.AutoModelForMaskedLM,
    "albert/albert-base-v2": transformers.AutoModelForMaskedLM,
    "cross-encoder/nli-deberta-v3-xsmall": transformers.AutoModelForSequenceClassification,
}
EMBEDDERS = (
    "ibm-granite/granite-embedding-small-english-r2",
    "sentence-transformers/all-mpnet-base-v2",
)


def with_head(name, kind):
    options = {"padding": True, "truncation": True, "return_tensors": "pt"}
    options["return_token_type_ids"] = "albert" in name  # as it was trained
    inputs = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, PAIRS, **options)
    with torch.no_grad():
        outputs = kind.from_pretrained(name).eval()(**inputs, output_hidden_states=True)
    states, logits = outputs.hidden_states[-1][inputs["attention_mask"] > 0], outputs.logits
    return {
        "token_ids": inputs["input_ids"].tolist(),
        "states": rounded(states[::23, ::96]),
        "logits": rounded(logits[:, 3, ::1000] if logits.ndim == 3 else logits),
    }


if __name__ == "__main__":
    records = {"text": TEXTS, "text_pair": PAIRS}
    records |= {name: with_head(name, kind) for name, kind in HEADS.items()}
    for name in EMBEDDERS:
        model = sentence_transformers.SentenceTransformer(name, model_kwargs={"dtype": "float32"})
        records[name] = {"embeddings": rounded(model.encode(TEXTS)[:, ::12])}
    lines = (f"{json.dumps(name)}: {json.dumps(record)}" for name, record in records.items())
    TARGET.with_name("published-newer.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
