"""Add the stored samples that are missing. Those that exist stand for old releases, and stay.

python -m tests.checkpoints.make_samples
TF_USE_LEGACY_KERAS=1 python -m tests.checkpoints.make_samples
"""

import json

import keras_bert_layers as kbl
from keras_bert_layers.backend import LEGACY
from tests.checkpoints.support import HEADS, SAMPLES, outputs_of
from tests.helpers import randomised

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "tea", "##s", "good", "中", "<e>"]
CONFIG = kbl.BertConfig(
    vocab_size=10, hidden_size=8, num_layers=1, num_heads=2, intermediate_size=12, max_positions=16
)
KERAS_3 = {
    "huggingface": ("Classifier", "huggingface"),
    "sentence-transformers": ("Embedder", "huggingface"),
    "google": ("Pretrainer", "google"),
    "google.zip": ("Tagger", "google"),
    "kerashub": ("Classifier", "kerashub"),
} | {f"{name}.keras": (name, "keras") for name in HEADS}
TF_KERAS = {"tf-keras.keras": ("Classifier", "keras")}

if __name__ == "__main__":
    index = SAMPLES / "expected.json"
    records = json.loads(index.read_text()) if index.exists() else {}
    for target, (name, form) in (TF_KERAS if LEGACY else KERAS_3).items():
        if target not in records:
            encoder = kbl.Encoder(CONFIG, kbl.Tokenizer(VOCABULARY, verbatim_tokens=["<e>"]))
            model = randomised(HEADS[name](randomised(encoder)))
            kbl.save(model, SAMPLES / target, format=form)
            records[target] = {
                "class": name,
                "options": model.options() if model is not encoder else {},
                "outputs": {key: value.tolist() for key, value in outputs_of(model).items()},
            }
    lines = (f"{json.dumps(target)}: {json.dumps(record)}" for target, record in records.items())
    index.write_text("{\n" + ",\n".join(lines) + "\n}\n")
