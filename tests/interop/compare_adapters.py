"""Open the adapters of `write_adapters.py` in PEFT, and compare the outputs.

.venv-peers/bin/python tests/interop/compare_adapters.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from compare_folders import OUTPUTS, TOLERANCE


def largest_difference(folder):
    ours, config = np.load(folder / "ours.npz"), peft.PeftConfig.from_pretrained(folder)
    kind = config.auto_mapping["base_model_class"]
    labels = {"num_labels": 3} if kind.endswith("Classification") else {}
    base = getattr(transformers, kind).from_pretrained(config.base_model_name_or_path, **labels)
    ids, mask = (torch.tensor(ours[name]).long() for name in ("token_ids", "padding_mask"))
    with torch.no_grad():
        outputs = peft.PeftModel.from_pretrained(base, folder).eval()(ids, attention_mask=mask)
    real = ours["padding_mask"] > 0
    if kind.endswith("Model"):  # an embedder, which takes the mean
        states = zip(outputs.last_hidden_state.numpy(), real, strict=True)
        return np.abs([row[used].mean(0) for row, used in states] - ours["output"]).max()
    differences = []
    for name, key in next(x for end, x in OUTPUTS.items() if kind.endswith(end)).items():
        if name in ours:
            theirs = outputs[key].numpy()
            theirs = theirs[[0, 1], [2, 1]][:, None] if name == "mlm_logits" else theirs
            gap = np.abs(theirs - ours[name])
            differences.append((gap[real] if gap.shape[:2] == real.shape else gap).max())
    return max(differences)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    found = {x.name: largest_difference(x) for x in sorted(Path(sys.argv[1]).glob("adapters/*"))}
    print(f"PEFT {peft.__version__}: {len(found)} adapters, within {max(found.values()):.1e}")
    assert not (wrong := {name: x for name, x in found.items() if not x < TOLERANCE}), wrong
