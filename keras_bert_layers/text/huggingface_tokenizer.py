"""The tokenizer files of a Hugging Face folder."""

import json
import logging
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.storage import optional_json, read_json, reading
from keras_bert_layers.text import pipelines
from keras_bert_layers.text.vocabulary import SPECIAL_TOKENS, read_vocabulary

log = logging.getLogger(__name__)

NAMES = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "split_chinese": "tokenize_chinese_chars",
}
ROLES = {f"{token.strip('[]').lower()}_token": token for token in SPECIAL_TOKENS}
# BERT's tokenizer under its several names, and the classes that only run `tokenizer.json`.
WITH_SEGMENTS, GENERIC = ("Bert", "Electra", "MobileBert"), ("PreTrained", "TokenizersBackend")
CLASSES = (*WITH_SEGMENTS, "DistilBert", *GENERIC)
UNLIMITED = 1 << 20  # transformers writes 1e30

# What makes a `tokenizer.json` BERT's.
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
NORMALIZER_NAMES = {
    "lowercase": "lowercase",
    "strip_accents": "strip_accents",
    "split_chinese": "handle_chinese_chars",
}


def read(folder: Path) -> dict[str, Any] | None:
    """The arguments of a folder's Tokenizer, if it has one."""
    settings = optional_json(folder / "special_tokens_map.json")
    settings |= optional_json(folder / "tokenizer_config.json")
    model = optional_json(folder / "config.json")
    content = optional_json(folder / "tokenizer.json")
    with reading(folder):
        length = settings.get("model_max_length") or settings.get("max_len") or UNLIMITED
        length = int(length if length < UNLIMITED else model.get("max_position_embeddings", 512))
        if not content and (folder / "merges.txt").exists():
            merges = [x for x in read_vocabulary(folder / "merges.txt") if not x.startswith("#ver")]
            ids = read_json(folder / "vocab.json")
            if optional_json(folder / "added_tokens.json").keys() - ids:
                raise InputError("Added tokens beside merges.txt need a tokenizer.json.")
            content = pipelines.of_merges(ids, merges)
        side = settings.get("truncation_side") or (content.get("truncation") or {}).get("direction")
        if str(side).lower() == "left":
            raise InputError(
                "Its truncation_side is left, but a long text can only lose its end. To accept "
                'that, set "truncation_side": "right" in tokenizer_config.json.'
            )
    with reading(folder / "tokenizer.json"):
        if pipelines.is_pipeline(content):
            return _of_pipeline(content, settings) | {"max_length": length}
    if not (content or (folder / "vocab.txt").exists()):
        return None
    with reading(folder / "tokenizer_config.json"):
        name = settings.get("tokenizer_class") or model.get("tokenizer_class") or "Bert"
        kind = name.removesuffix("Fast").removesuffix("Tokenizer")
        if kind not in CLASSES:
            raise InputError(f"The tokenizer is a {name}; with this vocabulary it must be BERT's.")
        _check_settings(settings, folder)
    with reading(folder / "tokenizer.json"):
        ids, json_options = _of_wordpiece(content) if content else ({}, {})
        json_added = {token["content"]: token for token in content.get("added_tokens") or ()}
    vocabulary = _vocabulary(folder, ids, json_added)

    with reading(folder):
        added = _older_added_tokens(folder, settings, vocabulary) | json_added
        extra = [token for token in added.values() if token["content"] not in SPECIAL_TOKENS]
        for token in sorted(extra, key=lambda token: token["id"]):
            _append_token(token, vocabulary)
        options = {ours: settings[theirs] for ours, theirs in NAMES.items() if theirs in settings}
        if not all(isinstance(value, bool | None) for value in options.values()):
            raise InputError(f"{', '.join(NAMES.values())} must be true, false or null.")
        options = options | json_options if kind in GENERIC else json_options | options
        return options | {
            "vocabulary": vocabulary,
            "max_length": length,
            "segments": _has_segments(kind, settings, model),
            "added_tokens": [token["content"] for token in extra if token["normalized"]],
            "verbatim_tokens": [token["content"] for token in extra if not token["normalized"]],
        }


def _has_segments(kind: str, settings: Mapping[str, Any], model: Mapping[str, Any]) -> bool:
    """Whether a pair's second text is in segment 1, as transformers 5 decides it."""
    if model.get("model_type") == "distilbert":  # which never reads them
        return True
    names = settings.get("model_input_names")
    given = "token_type_ids" in names if names else kind in WITH_SEGMENTS
    return given and model.get("type_vocab_size") != 1


def _of_pipeline(content: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a byte-level BPE or Unigram Tokenizer."""
    if settings.get("add_prefix_space") is not None and "merges" in content["model"]:
        content["pre_tokenizer"]["add_prefix_space"] = settings["add_prefix_space"]
    text = json.dumps(content | {"truncation": None, "padding": None}, ensure_ascii=False)
    added = [token["content"] for token in content.get("added_tokens") or ()]
    extra = [token for token in added if token not in pipelines.SPECIAL_TOKENS]
    vocabulary = pipelines.parse(text).vocabulary
    return {"vocabulary": vocabulary, "verbatim_tokens": extra, "pipeline": text}


def _of_wordpiece(content: Mapping[str, Any]) -> tuple[dict[str, int], dict[str, Any]]:
    """The ids and the Tokenizer's options in a `tokenizer.json`, which must be BERT's."""
    # With none, transformers' class supplies BERT's.
    if (processor := content.get("post_processor")) and pipelines.layout_of(processor) != LAYOUT:
        raise InputError("Its post_processor does not lay out a row as BERT's does.")
    for stage, required in STAGES.items():
        settings = content[stage] or {"type": None}
        for key, value in required.items():
            if settings.get(key, value) != value:
                raise InputError(f"Its {stage} has {key} {settings[key]!r}, not {value!r}.")
    ids, stated = content["model"]["vocab"], content["normalizer"]
    if not all(type(index) is int and 0 <= index < 2 * len(ids) for index in ids.values()):
        raise InputError(f"Its ids do not fit a vocabulary of {len(ids)} entries.")
    return ids, {ours: stated[key] for ours, key in NORMALIZER_NAMES.items() if key in stated}


def _check_settings(settings: Mapping[str, Any], folder: Path) -> None:
    if settings.get("do_basic_tokenize") is False:
        raise InputError("do_basic_tokenize is false, which is not supported.")
    for role, token in ROLES.items():
        if (found := _content(settings.get(role) or token)) != token:
            raise InputError(f"{role} is {found!r}; only {token!r} is supported.")
    if settings.get("never_split"):
        log.warning("%s: never_split is ignored, as it is by transformers 5.", folder)


def _vocabulary(folder: Path, ids: Mapping[str, int], added: Container[str]) -> list[str]:
    """The pieces in order. A whole `vocab.txt` is the fuller record, as it can hold duplicates."""
    if (folder / "vocab.txt").exists():
        lines = read_vocabulary(folder / "vocab.txt")
        # The tokenizers library strips the white space that ends a line.
        moved = [t for t, n in ids.items() if n < len(lines) and lines[n].rstrip() != t.rstrip()]
        size = max(ids.values(), default=-1) + 1
        if ids and (differing := moved or [t for t in lines[size:] if t not in added]):
            raise InputError(
                f"{folder}: vocab.txt and tokenizer.json disagree about {differing[0]!r}. "
                "Remove the one that the model was not trained with."
            )
        if len(lines) >= size:
            return lines
    tokens = {index: token for token, index in ids.items()}
    return [tokens.get(index, f"[gap{index}]") for index in range(max(tokens, default=-1) + 1)]


def _older_added_tokens(
    folder: Path, settings: Mapping[str, Any], vocabulary: list[str]
) -> dict[str, dict[str, Any]]:
    """Added tokens by content, from the three places where they were kept before tokenizer.json."""
    ids = optional_json(folder / "added_tokens.json")
    listed = settings.get("additional_special_tokens") or settings.get("extra_special_tokens") or ()
    special = [_content(t) for t in (listed.values() if isinstance(listed, dict) else listed)]
    ids |= {token: vocabulary.index(token) for token in special if token in vocabulary}
    tokens = [{"id": n, "content": t, "normalized": t not in special} for t, n in ids.items()]
    for index, token in (settings.get("added_tokens_decoder") or {}).items():
        tokens.append({"id": int(index), "normalized": not token.get("special")} | token)
    return {token["content"]: token for token in tokens}


def _append_token(token: Mapping[str, Any], vocabulary: list[str]) -> None:
    """Append an added token to the vocabulary, unless it is there already."""
    content, index = token["content"], token["id"]
    if token.get("single_word") or "\n" in content:
        raise InputError(f"The added token {content!r} is single_word, or has a line break.")
    if index == len(vocabulary):
        vocabulary.append(content)
    elif vocabulary[index : index + 1] != [content]:
        raise InputError(
            f"The added token {content!r} has id {index}, which does not fit a vocabulary "
            f"of {len(vocabulary)} entries."
        )


def _content(token: str | Mapping[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]
