"""Have transformers' TensorFlow classes write tiny `tf_model.h5` folders, with their outputs.

In an environment with transformers 4, tensorflow and tf-keras:

    TF_USE_LEGACY_KERAS=1 python tests/interop/make_tf_samples.py
"""

import json
from pathlib import Path

import numpy as np
import transformers

TARGET = Path(__file__).parents[1] / "checkpoints" / "samples" / "transformers4"
TOKEN_IDS = [[2, 7, 4, 9, 3, 8, 3]]
SEGMENT_IDS = [[0, 0, 0, 0, 0, 1, 1]]
CASES = {  # the class, the size of a shard, and our name for each output
    "TFBertForPreTraining": (
        "1GB",
        {"mlm_logits": "prediction_logits", "nsp_logits": "seq_relationship_logits"},
    ),
    "TFBertForSequenceClassification": ("2KB", {"output": "logits"}),
}

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    config = transformers.BertConfig(
        vocab_size=12,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=12,
        max_position_embeddings=16,
    )
    for name, (shard_size, names) in CASES.items():
        model = getattr(transformers, name)(config)
        inputs = {"input_ids": np.array(TOKEN_IDS), "token_type_ids": np.array(SEGMENT_IDS)}
        model(inputs)
        model.set_weights([rng.normal(0, 0.5, weight.shape) for weight in model.weights])
        model.save_pretrained(TARGET / name, max_shard_size=shard_size, safe_serialization=False)
        outputs = {ours: model(inputs)[theirs].numpy().tolist() for ours, theirs in names.items()}
        record = {"token_ids": TOKEN_IDS, "segment_ids": SEGMENT_IDS, "outputs": outputs}
        (TARGET / name / "expected.json").write_text(json.dumps(record) + "\n")
