"""Open the folders of `write_folders.py` in the real libraries, and compare the answers.

In an environment with torch, transformers and sentence-transformers:

    python tests/interop/compare_folders.py FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import sentence_transformers
import torch
import transformers

TOLERANCE = 1e-4
INPUTS = {
    "token_ids": "input_ids",
    "segment_ids": "token_type_ids",
    "padding_mask": "attention_mask",
}
OUTPUTS = {
    "BertModel": {"sequence_output": "last_hidden_state", "pooled_output": "pooler_output"},
    "BertForPreTraining": {
        "mlm_logits": "prediction_logits",
        "nsp_logits": "seq_relationship_logits",
    },
    "BertForMaskedLM": {"mlm_logits": "logits"},
    "BertForSequenceClassification": {"output": "logits"},
    "BertForTokenClassification": {"output": "logits"},
    "BertForQuestionAnswering": {"start_logits": "start_logits", "end_logits": "end_logits"},
}


def largest_difference(folder):
    ours, case = np.load(folder / "ours.npz"), json.loads((folder / "case.json").read_text())
    path = str(folder / "model")
    (architecture,) = transformers.AutoConfig.from_pretrained(path).architectures
    model, report = getattr(transformers, architecture).from_pretrained(
        path, output_loading_info=True
    )
    assert not any(report.values()), report
    if case["labels"]:
        assert model.config.id2label == dict(enumerate(case["labels"]))

    inputs = transformers.AutoTokenizer.from_pretrained(path)(
        case["texts"],
        case["pairs"],
        padding=True,
        truncation=True,
        max_length=case["length"],
        return_tensors="pt",
    )
    for name, theirs in INPUTS.items():
        np.testing.assert_array_equal(ours[name], inputs[theirs].numpy(), err_msg=name)

    if (folder / "model" / "modules.json").exists():
        vectors = sentence_transformers.SentenceTransformer(path).encode(case["texts"])
        return np.abs(vectors - ours["output"]).max()
    with torch.no_grad():
        outputs = model.eval()(**inputs)
    differences = []
    for name, key in OUTPUTS[architecture].items():
        theirs = outputs[key].numpy()
        if name == "mlm_logits":
            theirs = theirs[:, ours["mask_positions"][0]]
        difference = np.abs(theirs - ours[name])
        if difference.shape[:2] == ours["padding_mask"].shape:  # padding has no answer
            difference = difference[ours["padding_mask"] == 1]
        differences.append(difference.max())
    return np.max(differences)


def main(root):
    transformers.logging.disable_progress_bar()
    print(f"transformers {transformers.__version__}, ", end="")
    print(f"sentence-transformers {sentence_transformers.__version__}")
    folders = sorted(case.parent for case in root.glob("*/case.json"))
    assert folders, f"{root} is empty: run write_folders.py first"
    for folder in folders:
        print(f"{folder.name:32}", end="", flush=True)
        difference = largest_difference(folder)
        print(f"same tokens, outputs within {difference:.1e}")
        assert difference < TOLERANCE


if __name__ == "__main__":
    main(Path(sys.argv[1]))
