"""Writing a tokenizer as transformers and the tokenizers library read it."""

from pathlib import Path
from typing import Any

from keras_bert_layers.io.storage import write_json
from keras_bert_layers.text import pipelines
from keras_bert_layers.text.huggingface_tokenizer import NAMES, NORMALIZER_NAMES, ROLES, STAGES
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.text.vocabulary import SPECIAL_TOKENS, write_vocabulary


def write(tokenizer: Tokenizer, folder: Path, class_name: str = "BertTokenizer") -> None:
    if tokenizer.pipeline:
        (folder / "tokenizer.json").write_text(tokenizer.pipeline, encoding="utf-8")
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",  # which runs the file as it is
            "model_max_length": tokenizer.max_length,
            **dict(zip(ROLES, tokenizer.special_tokens, strict=True)),
            "add_prefix_space": pipelines.parse(tokenizer.pipeline).adds_space,
        }
    else:
        write_vocabulary(folder / "vocab.txt", tokenizer.word_pieces)
        write_json(folder / "tokenizer.json", _tokenizer_json(tokenizer))
        settings = {
            "tokenizer_class": class_name,
            **{theirs: getattr(tokenizer, ours) for ours, theirs in NAMES.items()},
            "model_max_length": tokenizer.max_length,
            **ROLES,
            "added_tokens_decoder": {token.pop("id"): token for token in _added_tokens(tokenizer)},
        }
        if not tokenizer.segments:
            settings["model_input_names"] = ["input_ids", "attention_mask"]
    write_json(folder / "tokenizer_config.json", settings)


def _tokenizer_json(tokenizer: Tokenizer) -> dict[str, Any]:
    options = {theirs: getattr(tokenizer, ours) for ours, theirs in NORMALIZER_NAMES.items()}
    ids = {piece: index for index, piece in enumerate(tokenizer.word_pieces)}
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": _added_tokens(tokenizer),
        "normalizer": STAGES["normalizer"] | options,
        "pre_tokenizer": STAGES["pre_tokenizer"],
        "post_processor": {
            "type": "BertProcessing",
            "sep": ["[SEP]", tokenizer.special.sep],
            "cls": ["[CLS]", tokenizer.special.cls],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": STAGES["model"] | {"vocab": ids},
    }


def _added_tokens(tokenizer: Tokenizer) -> list[dict[str, Any]]:
    """A record for each token that is matched whole."""
    tokens = {*SPECIAL_TOKENS, *tokenizer.added_tokens, *tokenizer.verbatim_tokens}
    return [
        {
            "id": tokenizer.ids[token],
            "content": token,
            "single_word": False,
            "lstrip": False,
            "rstrip": False,
            "normalized": token in tokenizer.added_tokens,
            "special": token not in tokenizer.added_tokens,
        }
        for token in sorted(tokens, key=tokenizer.ids.__getitem__)
    ]
