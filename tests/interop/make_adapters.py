"""Have PEFT put random adapters on the small models of `relatives*.tar.xz`, and note the outputs.

.venv-peers/bin/python tests/interop/make_adapters.py
"""

import contextlib
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from make_relatives import HEADS, SAMPLES

EVERY = {"target_modules": "all-linear"}
TEXTS, TOKENS = {"task_type": "SEQ_CLS"}, {"task_type": "TOKEN_CLS"}
# For each class: the class that its base was saved as, and PEFT's settings.
CASES = {
    "ErnieForSequenceClassification": ("Model", TEXTS | EVERY | {"use_rslora": True}),
    "RobertaForSequenceClassification": ("Model", TEXTS),
    "DistilBertForSequenceClassification": ("ForMaskedLM", TEXTS | {"target_modules": ["k_lin"]}),
    "ElectraForTokenClassification": ("Model", TOKENS | {"bias": "all"}),
    "DebertaV2ForSequenceClassification": ("ForSequenceClassification", TEXTS),
    "MPNetModel": ("Model", {"target_modules": ["q", "word_embeddings"]}),
    "AlbertForQuestionAnswering": (
        "Model",
        {"task_type": "QUESTION_ANS", "target_modules": ["query", "ffn"]},
    ),
    "ModernBertForMaskedLM": ("ForMaskedLM", {"target_modules": ["Wqkv", "Wi", "dense"]}),
    "NomicBertForTokenClassification": ("Model", EVERY | {"modules_to_save": ["classifier"]}),
    "GteModel": ("Model", EVERY | {"rank_pattern": {"v_proj": 3}, "alpha_pattern": {"up_proj": 1}}),
}
IDS = np.array([[2, 7, 4, 9, 3, 8, 3]], "int32")
RNG = np.random.default_rng(0)


def write(name, base, settings, folder):
    head = next(head for head in HEADS if name.endswith(head))
    model = getattr(transformers, name).from_pretrained(name.removesuffix(head) + base)
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_alpha=3, **settings)).eval()
    for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
        weight.data.copy_(torch.tensor(RNG.normal(0, 0.5, weight.shape)))
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    outputs = model(input_ids=torch.tensor(IDS).long())
    found = {ours: outputs[theirs].detach().numpy() for ours, theirs in HEADS[head].items()}
    np.savez(folder / "expected.npz", token_ids=IDS, **found)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for path in SAMPLES.glob("relatives*.tar.xz"):
            with tarfile.open(path) as archive:
                archive.extractall(filter="data")
        with tarfile.open(SAMPLES / "relatives-peft.tar.xz", "w:xz") as archive:
            for name, (base, settings) in CASES.items():
                write(name, base, settings, folder := Path(f"Peft{name}"))
                archive.add(folder)
