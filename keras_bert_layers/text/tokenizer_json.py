"""`tokenizer.json`: the tokenizers library's description of a pipeline, where that is BERT's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.storage import reading
from keras_bert_layers.text.pipelines import layout_of

# What makes a pipeline BERT's.
STAGES: dict[str, dict[str, Any]] = {
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    },
    "normalizer": {"type": "BertNormalizer", "clean_text": True},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
}
LAYOUT = "[CLS] A [SEP] | [CLS] A [SEP] B' [SEP]'"
NAMES = {
    "lowercase": "lowercase",
    "strip_accents": "strip_accents",
    "split_chinese": "handle_chinese_chars",
}


class Contents(NamedTuple):
    ids: Mapping[str, int]
    added: Sequence[dict[str, Any]]
    options: dict[str, Any]  # for `Tokenizer`


def read(content: Mapping[str, Any], path: Path) -> Contents:
    """The file's contents, which are empty when there is no file."""
    if not content:
        return Contents({}, [], {})
    with reading(path):
        # With none, transformers' class supplies BERT's.
        if (processor := content.get("post_processor")) and layout_of(processor) != LAYOUT:
            raise InputError("Its post_processor does not lay out a row as BERT's does.")
        for stage, required in STAGES.items():
            settings = content[stage] or {"type": None}
            for key, value in required.items():
                if settings.get(key, value) != value:
                    raise InputError(f"Its {stage} has {key} {settings[key]!r}, not {value!r}.")
        ids, normalizer = content["model"]["vocab"], content["normalizer"]
        if not all(type(index) is int and 0 <= index < 2 * len(ids) for index in ids.values()):
            raise InputError(f"Its ids do not fit a vocabulary of {len(ids)} entries.")
        options = {ours: normalizer[key] for ours, key in NAMES.items() if key in normalizer}
    return Contents(ids, content.get("added_tokens") or [], options)
