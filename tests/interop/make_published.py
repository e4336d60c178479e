"""Record a few of the real libraries' outputs on published models, for `test_published.py`.

In an environment with torch, transformers and sentence-transformers:

    python tests/interop/make_published.py
"""

import json
from pathlib import Path

import sentence_transformers
import torch
import transformers

TARGET = Path(__file__).parents[1] / "checkpoints" / "published.json"
PRETRAINED = {
    "google/bert_uncased_L-2_H-128_A-2": ("Snow is [MASK].", "It melts."),
    "google-bert/bert-base-uncased": ("Snow is [MASK].", "It melts."),
    "google-bert/bert-base-chinese": ("雪是[MASK]的。", "会融化。"),
}
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def rounded(values):
    return torch.as_tensor(values).double().round(decimals=6).tolist()


def pretrained(name, text, pair):
    tokenizer = transformers.BertTokenizer.from_pretrained(name)
    model = transformers.BertForPreTraining.from_pretrained(name).eval()
    inputs = tokenizer(text, pair, return_tensors="pt")
    position = inputs["input_ids"][0].tolist().index(tokenizer.mask_token_id)
    with torch.no_grad():
        outputs = model(**inputs, output_hidden_states=True)
    return {
        "text": [text, pair],
        "token_ids": inputs["input_ids"][0].tolist(),
        "position": position,
        "states": rounded(outputs.hidden_states[-1][0, :, ::64]),
        "mlm_logits": rounded(outputs.prediction_logits[0, position, ::1000]),
        "nsp_logits": rounded(outputs.seq_relationship_logits[0]),
    }


if __name__ == "__main__":
    records = {name: pretrained(name, *texts) for name, texts in PRETRAINED.items()}
    vector = sentence_transformers.SentenceTransformer(EMBEDDER).encode("Snow is white.")
    records[EMBEDDER] = {"text": "Snow is white.", "embedding": rounded(vector[::16])}
    lines = (f"{json.dumps(name)}: {json.dumps(record)}" for name, record in records.items())
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")
