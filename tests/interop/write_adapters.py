"""Save a random adapter for every family and task, for `compare_adapters.py` to check.

python -m tests.interop.write_adapters FOLDER
"""

import sys
from pathlib import Path

import numpy as np

import keras_bert_layers as kbl
from tests.checkpoints.support import INPUTS, outputs_of
from tests.helpers import NEWER, newer_encoder, small_encoder, with_random_adapter

HEADS = {
    "masked-lm": lambda encoder: kbl.Pretrainer(encoder, nsp=encoder.config.design.nsp),
    "classifier": lambda encoder: kbl.Classifier(encoder, 3),
    "tagger": lambda encoder: kbl.Tagger(encoder, ["O", "B-LOC", "I-LOC"]),
    "answerer": kbl.QuestionAnswerer,
    "embedder": kbl.Embedder,
}
LACKING = {"electra-masked-lm", "nomic_bert-answerer", "gte-answerer"}  # in transformers
OLDER = {"bert": {}, "roberta": {}, "electra": {"embedding_size": 8}}
OLDER["distilbert"] = {"num_segments": 0}


def main(root):
    encoders = {name: small_encoder(family=name, **own) for name, own in OLDER.items()}
    for family, encoder in (encoders | {name: newer_encoder(name) for name in NEWER}).items():
        kbl.save(encoder, root / "bases" / family)
        for name in (name for name in HEADS if f"{family}-{name}" not in LACKING):
            model = with_random_adapter(HEADS[name](kbl.load(root / "bases" / family)))
            kbl.save(model, folder := root / "adapters" / f"{family}-{name}", format="peft")
            inputs = INPUTS | {"segment_ids": 0 * INPUTS["segment_ids"]}
            inputs["token_ids"] = np.where(inputs["padding_mask"], inputs["token_ids"], 1)
            outputs = outputs_of(model, inputs)
            for key, value in outputs_of(kbl.load(folder), inputs).items():
                np.testing.assert_allclose(value, outputs[key], atol=1e-4, err_msg=folder.name)
            np.savez(folder / "ours.npz", **inputs, **outputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
