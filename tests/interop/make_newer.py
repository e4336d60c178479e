"""Have transformers write a small random model of each newer family and head, with its outputs.

    .venv-peers/bin/python tests/interop/make_newer.py

The batch has padding, two segments, and a row that is longer than every window and exact offset.
"""

import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from make_relatives import HEADS, SAMPLES

SIZES = {"vocab_size": 12, "hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 12}
SIZES |= {"num_hidden_layers": 2, "max_position_embeddings": 160}
MODERNBERT = {"num_hidden_layers": 4, "local_attention": 6, "pad_token_id": 0}
DEBERTA = {"relative_attention": True, "position_biased_input": False, "share_att_key": True}
DEBERTA |= {"pos_att_type": "p2c|c2p", "norm_rel_ebd": "layer_norm", "position_buckets": 8}
FAMILIES = {
    "ModernBert": MODERNBERT | {"classifier_pooling": "mean", "classifier_activation": "silu"},
    "MPNet": {},
    "DebertaV2": DEBERTA | {"max_relative_positions": 40},
    "Albert": {"embedding_size": 6, "num_hidden_layers": 3},
    "Ernie": {"use_task_id": True, "hidden_act": "relu"},
    "NomicBert": {},
    "Gte": {"type_vocab_size": 2},
}
BASES = {"full_attention": {"rope_theta": 50.0}, "sliding_attention": {"rope_theta": 7.0}}
KINDS = ["sliding_attention", "sliding_attention", "full_attention", "sliding_attention"]
VARIANTS = {
    "ModernBertForSequenceClassification-cls": MODERNBERT
    | {"layer_types": KINDS, "rope_parameters": BASES},
    "DebertaV2ForMaskedLM-newer": DEBERTA | {"legacy": False, "type_vocab_size": 2},
    "AlbertModel-wide": {"embedding_size": 8},
    "ErnieForPreTraining-plain": {},
}
OUTPUTS = HEADS | {
    "ForPreTraining": {"mlm_logits": "prediction_logits", "nsp_logits": "seq_relationship_logits"}
}
RNG = np.random.default_rng(0)
MASK = np.int32(np.arange(141) < np.array([[141], [70], [3]]))
INPUTS = {
    "token_ids": RNG.integers(2, 12, MASK.shape, "int32") * MASK + (1 - MASK),
    "segment_ids": MASK * (np.arange(141) > 30),
    "padding_mask": MASK,
}
EVERY = 7  # of the outputs for tokens


def write(folder, settings):
    kind = getattr(transformers, folder.name.partition("-")[0])
    model = kind(kind.config_class(**SIZES | settings)).eval()
    for weight in model.parameters():
        weight.copy_(torch.tensor(RNG.normal(0, 0.5, weight.shape)))
    model.save_pretrained(folder)
    ids, segments, mask = (torch.tensor(x).long() for x in INPUTS.values())
    more = {"token_type_ids": segments} if getattr(model.config, "type_vocab_size", 0) else {}
    outputs = model(input_ids=ids, attention_mask=mask, **more)
    names = next(names for head, names in OUTPUTS.items() if kind.__name__.endswith(head))
    found = {ours: outputs[theirs].numpy() for ours, theirs in names.items()}
    found = {k: x[:, ::EVERY] if x.shape[:2] == MASK.shape else x for k, x in found.items()}
    np.savez(folder / "expected.npz", **INPUTS, **found)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    cases = {family + head: own for family, own in FAMILIES.items() for head in HEADS}
    cases = {name: own for name, own in cases.items() if hasattr(transformers, name)} | VARIANTS
    with (
        tempfile.TemporaryDirectory() as scratch,
        tarfile.open(SAMPLES / "relatives-newer.tar.xz", "w:xz") as archive,
    ):
        for name, settings in cases.items():
            write(Path(scratch, name), settings)
            archive.add(Path(scratch, name), name)
