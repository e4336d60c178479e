"""Writing a tokenizer as transformers and the tokenizers library read it."""

from pathlib import Path

from keras_bert_layers.io.storage import write_json
from keras_bert_layers.text import pipelines
from keras_bert_layers.text.huggingface_tokenizer import (
    BERTS,
    NAMES,
    NORMALIZER_NAMES,
    ROLES,
    STAGES,
    kind_of,
)
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.text.vocabulary import write_vocabulary


def write(tokenizer: Tokenizer, folder: Path, class_name: str = "BertTokenizer") -> None:
    """Write a tokenizer's files.

    `class_name` is the model's usual tokenizer class. The files name another class if that one
    would give different ids.
    """
    settings: dict[str, object] = dict(zip(ROLES, tokenizer.special_tokens, strict=True))
    as_bert = kind_of(class_name) in BERTS and not tokenizer.pipeline
    if not (as_bert and tokenizer.template.segments):
        input_names = ["input_ids", "token_type_ids", "attention_mask"]
        if not tokenizer.template.segments:
            input_names.remove("token_type_ids")
        settings["model_input_names"] = input_names
    if tokenizer.pipeline:
        (folder / "tokenizer.json").write_text(tokenizer.pipeline, encoding="utf-8")
        if _is_robertas(tokenizer.pipeline):
            class_name = "RobertaTokenizer"  # which heeds a caller's add_prefix_space
            settings |= {"bos_token": settings["cls_token"], "eos_token": settings["sep_token"]}
        else:
            class_name = "PreTrainedTokenizerFast"  # which runs the file as it is
        settings["add_prefix_space"] = pipelines.parse(tokenizer.pipeline).adds_space
    else:
        write_vocabulary(folder / "vocab.txt", tokenizer.word_pieces)
        write_json(folder / "tokenizer.json", _tokenizer_json(tokenizer))
        settings |= {theirs: getattr(tokenizer, ours) for ours, theirs in NAMES.items()}
        decoder = {}
        for record in _added_tokens(tokenizer):
            index = record.pop("id")
            decoder[index] = record
        settings["added_tokens_decoder"] = decoder
        if tokenizer.two_separators:
            class_name = "MPNetTokenizer"
            settings |= {"bos_token": settings["cls_token"], "eos_token": settings["sep_token"]}
        elif not as_bert:
            class_name = "BertTokenizer"
    settings |= {"tokenizer_class": class_name, "model_max_length": tokenizer.max_length}
    write_json(folder / "tokenizer_config.json", settings)


def _is_robertas(pipeline: str) -> bool:
    """Whether RoBERTa's class, which builds all but the vocabulary anew, has the same steps."""
    parsed = pipelines.parse(pipeline)
    return parsed.byte_level and parsed.layout.two_separators and not parsed.normalizers


def _tokenizer_json(tokenizer: Tokenizer) -> dict[str, object]:
    options = {theirs: getattr(tokenizer, ours) for ours, theirs in NORMALIZER_NAMES.items()}
    ids = {piece: index for index, piece in enumerate(tokenizer.word_pieces)}
    _, unk, cls, sep, _ = tokenizer.special_tokens
    processor: dict[str, object] = {"type": "BertProcessing"}
    if tokenizer.two_separators:
        processor = {"type": "RobertaProcessing", "trim_offsets": True, "add_prefix_space": False}
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": _added_tokens(tokenizer),
        "normalizer": STAGES["normalizer"] | options,
        "pre_tokenizer": STAGES["pre_tokenizer"],
        "post_processor": {
            **processor,
            "sep": [sep, tokenizer.special.sep],
            "cls": [cls, tokenizer.special.cls],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": STAGES["model"] | {"unk_token": unk, "vocab": ids},
    }


def _added_tokens(tokenizer: Tokenizer) -> list[dict[str, object]]:
    """Make a record for each token that is matched whole."""
    tokens = {*tokenizer.special_tokens, *tokenizer.added_tokens, *tokenizer.verbatim_tokens}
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
