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
    "Model": {"sequence_output": "last_hidden_state", "pooled_output": "pooler_output"},
    "ForPreTraining": {"mlm_logits": "prediction_logits", "nsp_logits": "seq_relationship_logits"},
    "ForMaskedLM": {"mlm_logits": "logits", "sequence_output": "states"},
    "ForSequenceClassification": {"output": "logits"},
    "ForTokenClassification": {"output": "logits"},
    "ForQuestionAnswering": {"start_logits": "start_logits", "end_logits": "end_logits"},
}


def largest_differences(folder, published):
    """For each output, from what we saved, or from the published model that it was loaded from."""
    ours, case = np.load(folder / "ours.npz"), json.loads((folder / "case.json").read_text())
    path = case["source"] if published else str(folder / "model")
    (architecture,) = transformers.AutoConfig.from_pretrained(folder / "model").architectures
    model, report = getattr(transformers, architecture).from_pretrained(
        path, output_loading_info=True
    )
    if case["own_head"]:  # which transformers lacks; and its BertModel has a pooler
        report = {
            k: [x for x in names if "encoder." in x or "embeddings." in x]
            for k, names in report.items()
        }
    assert published or not any(report.values()), report
    if case["labels"]:
        assert model.config.id2label == dict(enumerate(case["labels"]))

    inputs = transformers.AutoTokenizer.from_pretrained(path)(
        case["texts"],
        case["pairs"],
        padding=True,
        truncation=True,
        max_length=case["length"],
        return_tensors="pt",
        # transformers 5 leaves out the segments that ALBERT was trained with, unless it is asked.
        return_token_type_ids=(published and architecture.startswith("Albert")) or None,
    )
    for name, theirs in INPUTS.items():
        if theirs in inputs:  # some families have no segments
            np.testing.assert_array_equal(ours[name], inputs[theirs].numpy(), err_msg=name)

    if (folder / "model" / "modules.json").exists():
        embedder = sentence_transformers.SentenceTransformer(
            path, model_kwargs={"dtype": "float32"}
        )
        vectors = embedder.encode(case["texts"])
        return {"vectors": np.abs(vectors - ours["output"]).max()}
    with torch.no_grad():
        outputs = dict(model.eval()(**inputs, output_hidden_states=True))
    outputs["states"], differences = outputs["hidden_states"][-1], {}
    for name, key in next(x for end, x in OUTPUTS.items() if architecture.endswith(end)).items():
        if name == "pooled_output" and (case["own_head"] or name not in ours):
            continue
        theirs = outputs[key].numpy()
        if name == "mlm_logits":
            theirs = theirs[:, ours["mask_positions"][0]]
        difference = np.abs(theirs - ours[name])
        if difference.shape[:2] == ours["padding_mask"].shape:  # padding has no answer
            difference = difference[ours["padding_mask"] == 1]
        # Scores over a vocabulary reach 100, where float32 itself counts in steps of 1e-5.
        differences[name] = difference.max() / (
            max(np.abs(theirs).max() / 10, 1) if name == "mlm_logits" else 1
        )
    return differences


def main(root):
    transformers.logging.disable_progress_bar()
    print(f"transformers {transformers.__version__}, ", end="")
    print(f"sentence-transformers {sentence_transformers.__version__}")
    folders = sorted(case.parent for case in root.glob("*/case.json"))
    assert folders, f"{root} is empty: run write_folders.py first"
    for folder in folders:
        source = json.loads((folder / "case.json").read_text())["source"]
        for published in (False, True) if source else (False,):
            found = largest_differences(folder, published)
            shown = ", ".join(f"{name} {value:.1e}" for name, value in found.items())
            print(f"{source if published else folder.name}: same tokens; {shown}", flush=True)
            assert max(found.values()) < TOLERANCE


if __name__ == "__main__":
    main(Path(sys.argv[1]))
