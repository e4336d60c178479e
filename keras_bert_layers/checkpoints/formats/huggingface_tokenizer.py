"""Writing a tokenizer as transformers and the tokenizers library read it."""

from pathlib import Path
from typing import Any

from keras_bert_layers.io.storage import write_json
from keras_bert_layers.text import pipelines, tokenizer_json
from keras_bert_layers.text.huggingface_tokenizer import NAMES, ROLES
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.text.tokenizer_json import STAGES
from keras_bert_layers.text.vocabulary import SPECIAL_TOKENS, write_vocabulary


def write(tokenizer: Tokenizer, folder: Path, class_name: str = "BertTokenizer") -> None:
    if tokenizer.pipeline:  # under the class that runs the file as it is
        (folder / "tokenizer.json").write_text(tokenizer.pipeline, encoding="utf-8")
        roles = dict(zip(ROLES, tokenizer.special_tokens, strict=True))
        own = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": tokenizer.max_length,
        }
        prefixed = {"add_prefix_space": pipelines.parse(tokenizer.pipeline).adds_space}
        write_json(folder / "tokenizer_config.json", own | roles | prefixed)
        return
    pieces, added = _parts_of(tokenizer)
    write_vocabulary(folder / "vocab.txt", pieces)
    _write_json(tokenizer, folder / "tokenizer.json")
    settings = {
        "tokenizer_class": class_name,
        **{theirs: getattr(tokenizer, ours) for ours, theirs in NAMES.items()},
        "model_max_length": tokenizer.max_length,
        **ROLES,
        "added_tokens_decoder": {token.pop("id"): token for token in added},
    }
    if not tokenizer.segments:
        settings["model_input_names"] = ["input_ids", "attention_mask"]
    write_json(folder / "tokenizer_config.json", settings)


def _write_json(tokenizer: Tokenizer, path: Path) -> None:
    pieces, added = _parts_of(tokenizer)
    options = {theirs: getattr(tokenizer, ours) for ours, theirs in tokenizer_json.NAMES.items()}
    content = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": added,
        "normalizer": STAGES["normalizer"] | options,
        "pre_tokenizer": STAGES["pre_tokenizer"],
        "post_processor": {
            "type": "BertProcessing",
            "sep": ["[SEP]", tokenizer.special.sep],
            "cls": ["[CLS]", tokenizer.special.cls],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": STAGES["model"] | {"vocab": {piece: n for n, piece in enumerate(pieces)}},
    }
    write_json(path, content)


def _parts_of(tokenizer: Tokenizer) -> tuple[list[str], list[dict[str, Any]]]:
    """The word pieces, and the records of the tokens that are found whole."""
    extra = {*tokenizer.added_tokens, *tokenizer.verbatim_tokens}
    pieces = list(tokenizer.vocabulary)
    while pieces[-1] in extra:
        pieces.pop()
    added = [
        {
            "id": tokenizer.ids[token],
            "content": token,
            "single_word": False,
            "lstrip": False,
            "rstrip": False,
            "normalized": token in tokenizer.added_tokens,
            "special": token not in tokenizer.added_tokens,
        }
        for token in sorted({*SPECIAL_TOKENS, *extra}, key=tokenizer.ids.__getitem__)
    ]
    return pieces, added
