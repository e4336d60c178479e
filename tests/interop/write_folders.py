"""Save a model of every task, with its tokens and outputs, for `compare_folders.py` to check.

python -m tests.interop.write_folders FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np

import keras_bert_layers as kbl
from tests.helpers import NEWER, TINY, VOCABULARY, newer_encoder, randomised, small_encoder

TEXTS = ["The tea was [MASK], Zoë.", "会议在杭州 <e1>Oslo<E1> SNOWFLAKES", "good film " * 90]
PUBLISHED = [
    TINY,
    "sentence-transformers/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "distilbert/distilbert-base-cased-distilled-squad",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "answerdotai/ModernBERT-base",
    "ibm-granite/granite-embedding-small-english-r2",
    "sentence-transformers/all-mpnet-base-v2",
    "cross-encoder/nli-deberta-v3-xsmall",
    "albert/albert-base-v2",
]
PAIRS = ["who left?", "very bad tea is due in oslo", "a"]


def with_tokenizer(**settings):
    tokenizer = kbl.Tokenizer([*VOCABULARY, "snowflake", "<e1>"], **settings)
    sizes = {"vocab_size": len(tokenizer.vocabulary), "hidden_size": 16, "num_heads": 2}
    return kbl.Encoder(kbl.BertConfig(**sizes, num_layers=1, intermediate_size=24), tokenizer)


def small_models():
    new = small_encoder
    added = {"added_tokens": ["snowflake"], "verbatim_tokens": ["<e1>"]}
    return {
        "encoder": new(),
        "encoder-tanh": new(activation="gelu_tanh", layer_norm_epsilon=1e-3),
        "encoder-relu": new(activation="relu"),
        "added-tokens": with_tokenizer(**added),
        "cased": with_tokenizer(lowercase=False, strip_accents=True, split_chinese=False),
        "pretrainer": kbl.Pretrainer(new()),
        "masked-lm": kbl.Pretrainer(new(), nsp=False),
        "classifier": kbl.Classifier(new(), ["no", "maybe", "是"]),
        "multi-label": kbl.Classifier(new(), ["a", "b"], kind="multi-label"),
        "regression": kbl.Classifier(new(), pairs=True),
        "tagger": kbl.Tagger(new(), ["O", "B-LOC", "I-LOC"]),
        "tagger-crf": kbl.Tagger(new(), ["O", "B-LOC", "I-LOC"], head="crf"),
        "tagger-spans": kbl.Tagger(new(pooler=False), ["LOC"], head="spans"),
        "answerer": kbl.QuestionAnswerer(new()),
        "embedder-mean": kbl.Embedder(new(), "mean", normalize=True, max_length=16),
        "embedder-dense": kbl.Embedder(new(), dense=[(8, "tanh")], normalize=True, truncate_dim=6),
        "electra": kbl.Classifier(new(family="electra", embedding_size=8), 3),
        "embedder-cls": kbl.Embedder(new(), "cls"),
        "embedder-max": kbl.Embedder(new(), "max"),
    }


def newer_models():
    heads = {
        "encoder": lambda encoder: encoder,
        "masked-lm": lambda encoder: kbl.Pretrainer(encoder, nsp=False),
        "classifier": lambda encoder: kbl.Classifier(encoder, 3),
        "tagger": lambda encoder: kbl.Tagger(encoder, ["O", "B-LOC", "I-LOC"]),
        "answerer": kbl.QuestionAnswerer,
        "embedder": kbl.Embedder,
    }
    for family in NEWER:
        rotary = family in ("nomic_bert", "gte")  # for which transformers answers no questions
        for name in heads.keys() - {"answerer" * rotary}:
            pooler = family in ("mpnet", "albert", "ernie")  # which their bare models have
            yield f"{family}-{name}", heads[name](newer_encoder(family, pooler=pooler))


def write(model, folder, source=None):
    kbl.save(model, folder / "model", overwrite=True)
    embeds = isinstance(model, kbl.Embedder)
    length = model.max_length if embeds else 160
    inputs = model.tokenizer(TEXTS, None if embeds else PAIRS, max_length=length)
    inputs = {name: value.numpy() for name, value in inputs.items()}
    if isinstance(model, kbl.Pretrainer):
        inputs["mask_positions"] = np.tile(np.arange(5, dtype="int32"), (len(TEXTS), 1))
    outputs = model(inputs)
    outputs = outputs if isinstance(outputs, dict) else {"output": outputs}
    if isinstance(model, kbl.Pretrainer | kbl.Tagger):
        outputs["sequence_output"] = model.encoder({k: inputs[k] for k in model.encoder.input})[
            "sequence_output"
        ]
    np.savez(folder / "ours.npz", **inputs, **outputs)
    case = {"texts": TEXTS, "pairs": None if embeds else PAIRS, "length": length, "source": source}
    case["labels"] = getattr(model, "labels", None)
    case["own_head"] = "head" in getattr(model, "options", dict)()
    (folder / "case.json").write_text(json.dumps(case))


def main(root):
    for name, model in [*small_models().items(), *newer_models()]:
        write(randomised(model), root / name)
    for name in PUBLISHED:
        write(kbl.load(name), root / name.partition("/")[2], name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
