"""Reading the tokenizer files of a Hugging Face folder."""

import json
import logging
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.storage import optional_json, read_json, reading
from keras_bert_layers.text import pipelines, sentencepiece_files
from keras_bert_layers.text.pipelines import Json, Layout
from keras_bert_layers.text.vocabulary import SPECIAL_TOKENS, read_vocabulary

log = logging.getLogger(__name__)

NAMES = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "split_chinese": "tokenize_chinese_chars",
}
ROLES = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
# BERT's tokenizer under its several names, and the classes that only run `tokenizer.json`.
WITH_SEGMENTS = ("Bert", "Electra", "MobileBert")
GENERIC = ("PreTrained", "TokenizersBackend")
BERTS = (*WITH_SEGMENTS, "DistilBert")
# A model's class where the files name none, and a class's special tokens where they name none.
KINDS = {"albert": "Albert", "deberta-v2": "DebertaV2", "mpnet": "MPNet"}
USUAL_TOKENS = dict.fromkeys((*BERTS, "DebertaV2"), SPECIAL_TOKENS) | {
    "Albert": ("<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"),
    "MPNet": ("<pad>", "[UNK]", "<s>", "</s>", "<mask>"),
}
FLAGS = ("single_word", "lstrip", "rstrip", "normalized")  # of an added token
UNLIMITED = 1 << 20  # transformers writes 1e30

# What makes a `tokenizer.json` BERT's.
STAGES: dict[str, dict[str, object]] = {
    "model": {
        "type": "WordPiece",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    },
    "normalizer": {"type": "BertNormalizer", "clean_text": True},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
}
NORMALIZER_NAMES = {
    "lowercase": "lowercase",
    "strip_accents": "strip_accents",
    "split_chinese": "handle_chinese_chars",
}


def read(folder: Path) -> dict[str, object] | None:
    """Read the arguments of a folder's Tokenizer, or return None if it has none."""
    settings = optional_json(folder / "special_tokens_map.json")
    settings |= optional_json(folder / "tokenizer_config.json")
    model = optional_json(folder / "config.json")
    content: Json = optional_json(folder / "tokenizer.json")
    with reading(folder):
        length = _max_length(settings, model)
        if not content and (folder / "merges.txt").exists():
            content = _from_merges(folder)
        _refuse_left_truncation(settings, content)
        name = settings.get("tokenizer_class") or model.get("tokenizer_class")
        if content and model.get("model_type") == "modernbert":  # whose class transformers ignores
            name = "TokenizersBackend"
        kind = kind_of(name) if name else KINDS.get(model.get("model_type", ""), "")
    source = folder / "tokenizer.json"
    if kind in sentencepiece_files.FILES:
        if not content:
            source = folder / sentencepiece_files.FILES[kind]
        content = _rebuilt(source, content, kind, settings) or content
    with reading(source):
        if pipelines.is_pipeline(content):
            return _of_pipeline(content, kind, settings, model) | {"max_length": length}
    if not (content or (folder / "vocab.txt").exists()):
        return None
    # Chinese ALBERT and DeBERTa have BERT's vocabulary, and often name no class.
    if not name and kind != "MPNet":
        kind = "Bert"
    with reading(folder / "tokenizer_config.json"):
        if kind not in (*BERTS, "MPNet", *GENERIC):
            raise InputError(f"The tokenizer is a {name}; with this vocabulary it must be BERT's.")
        _check_settings(settings, folder)
    return _of_wordpiece(folder, content, kind, settings, model) | {"max_length": length}


def kind_of(class_name: str) -> str:
    return class_name.removesuffix("Fast").removesuffix("Tokenizer")


def _max_length(settings: Json, model: Json) -> int:
    length = settings.get("model_max_length") or settings.get("max_len") or UNLIMITED
    if length < UNLIMITED:
        return int(length)
    return int(model.get("max_position_embeddings", 512))


def _from_merges(folder: Path) -> Json:
    """Build a `tokenizer.json` from a folder's `vocab.json` and `merges.txt`."""
    lines = read_vocabulary(folder / "merges.txt")
    merges = [line for line in lines if not line.startswith("#ver")]
    ids = read_json(folder / "vocab.json")
    if optional_json(folder / "added_tokens.json").keys() - ids:
        raise InputError("Added tokens beside merges.txt need a tokenizer.json.")
    return pipelines.of_merges(ids, merges)


def _refuse_left_truncation(settings: Json, content: Json) -> None:
    side = settings.get("truncation_side") or (content.get("truncation") or {}).get("direction")
    if str(side).lower() == "left":
        raise InputError(
            "Its truncation_side is left, but a long text can only lose its end. To accept "
            'that, set "truncation_side": "right" in tokenizer_config.json.'
        )


def _of_wordpiece(
    folder: Path, content: Json, kind: str, settings: Json, model: Json
) -> dict[str, object]:
    """Return the arguments of a WordPiece Tokenizer."""
    with reading(folder / "tokenizer.json"):
        layout = _wordpiece_layout(content, kind)
        ids, json_options = _wordpiece_stages(content)
        json_added = {token["content"]: token for token in content.get("added_tokens") or ()}
    vocabulary = _vocabulary(folder, ids, json_added)

    with reading(folder):
        added = _older_added_tokens(folder, settings, vocabulary) | json_added
        unknown = content.get("model", {}).get("unk_token")
        special = _special_tokens(kind, settings, {*vocabulary, *added}, layout, unknown)
        if layout:
            two_separators = layout.two_separators
            has_segments = layout.segments
        else:
            two_separators = kind == "MPNet"
            has_segments = not two_separators
        extra = [token for token in added.values() if token["content"] not in special]
        absent = [added[token] for token in special if token in added and token not in vocabulary]
        for token in sorted([*extra, *absent], key=lambda token: token["id"]):
            _append_token(token, vocabulary)
        options = {ours: settings[theirs] for ours, theirs in NAMES.items() if theirs in settings}
        if not all(isinstance(value, bool | None) for value in options.values()):
            raise InputError(f"{', '.join(NAMES.values())} must be true, false or null.")
        if kind in GENERIC:  # these classes run tokenizer.json as it is
            options = options | json_options
        else:
            options = json_options | options
        return options | {
            "vocabulary": vocabulary,
            "special_tokens": special,
            "two_separators": two_separators,
            "segments": has_segments and _has_segments(kind, settings, model),
            "added_tokens": [token["content"] for token in extra if token["normalized"]],
            "verbatim_tokens": [token["content"] for token in extra if not token["normalized"]],
        }


def _special_tokens(
    kind: str, settings: Json, known: Container[str], layout: Layout | None, unknown: str | None
) -> list[str]:
    """Choose the token for each role. `layout` and `unknown` are what `tokenizer.json` uses."""
    used = {"unk_token": unknown}
    if layout:
        used |= {"cls_token": layout.cls, "sep_token": layout.sep}
    styles: Sequence[Sequence[str]]
    if kind in USUAL_TOKENS:
        styles = [USUAL_TOKENS[kind]]
    elif layout and layout.two_separators:
        styles = [pipelines.SPECIAL_TOKENS, SPECIAL_TOKENS]
    else:
        styles = [SPECIAL_TOKENS, pipelines.SPECIAL_TOKENS]
    tokens = []
    for role, *usual in zip(ROLES, *styles, strict=True):
        in_use = used.get(role)
        fallback = next((token for token in usual if token in known), usual[0])
        token = _content(settings.get(role) or in_use or fallback)
        if in_use not in (None, token):
            raise InputError(f"{role} is {token!r}, but tokenizer.json uses {in_use!r}.")
        if token not in known and token not in usual:
            raise InputError(f"{role} is {token!r}, which the vocabulary lacks.")
        tokens.append(token)
    return tokens


def _has_segments(kind: str, settings: Json, model: Json) -> bool:
    """Whether a pair's second text is in segment 1, as transformers 5 decides it."""
    if model.get("model_type") == "distilbert":  # which never reads them
        return True
    names = settings.get("model_input_names")
    if names:
        given = "token_type_ids" in names
    elif kind == "Albert":
        # ALBERT was trained with segments, unless in transformers 5, which gives it none.
        given = int(str(model.get("transformers_version") or 0).partition(".")[0]) < 5
    else:
        given = kind in (*WITH_SEGMENTS, "DebertaV2", "")
    return given and model.get("type_vocab_size") != 1


def _of_pipeline(content: Json, kind: str, settings: Json, model: Json) -> dict[str, object]:
    """Return the arguments of a byte-level BPE or Unigram Tokenizer."""
    adds_space = None if kind in GENERIC else settings.get("add_prefix_space")
    if adds_space is not None and "merges" in content["model"]:
        content["pre_tokenizer"]["add_prefix_space"] = adds_space
    text = json.dumps({**content, "truncation": None, "padding": None}, ensure_ascii=False)
    parsed = pipelines.parse(text)
    owner = kind if kind in sentencepiece_files.FILES else ""  # not a WordPiece class
    special = _special_tokens(owner, settings, parsed.vocabulary, parsed.layout, parsed.unknown)
    extra = [t["content"] for t in content.get("added_tokens") or () if t["content"] not in special]
    return {
        "vocabulary": parsed.vocabulary,
        "pipeline": text,
        "special_tokens": special,
        "segments": not parsed.layout.segments or _has_segments(kind, settings, model),
        "added_tokens": [token for token in extra if token in parsed.normalized],
        "verbatim_tokens": [token for token in extra if token not in parsed.normalized],
    }


def _rebuilt(source: Path, content: Json, kind: str, settings: Json) -> Json | None:
    """Build the `tokenizer.json` that DeBERTa's or ALBERT's class makes of a Unigram model."""
    with reading(source):
        if isinstance(content.get("model", {}).get("vocab"), list):
            pieces = sentencepiece_files.in_json(content)
        elif not content and source.exists():
            pieces = sentencepiece_files.in_model(source)
        else:
            return None
    with reading(source.parent / "tokenizer_config.json"):
        stages = sentencepiece_files.stages(kind, settings, pieces.character_map)
        vocabulary = [piece for piece, _ in pieces.scored]
        older = _older_added_tokens(source.parent, settings, vocabulary)
        in_file = {token["content"]: token for token in pieces.added}
        if settings.get("added_tokens_decoder"):
            added = in_file | older
        else:
            added = older | in_file
        ids = {piece: index for index, piece in enumerate(vocabulary)}
        ids |= {name: token["id"] for name, token in added.items()}
        stated = [settings.get(r) or t for r, t in zip(ROLES, USUAL_TOKENS[kind], strict=True)]
        for token in stated:  # DeBERTa's model lacks [MASK], which is given the next id
            name = _content(token)
            flags = token if isinstance(token, dict) else {}
            index = ids.setdefault(name, max(ids.values()) + 1)
            added.setdefault(name, {"id": index, "content": name} | flags)
        special = [_content(token) for token in stated]
        _, unk, cls, sep, _ = special
        if unk not in vocabulary:
            raise InputError(f"unk_token is {unk!r}, which is no piece of {source.name}.")
        records = _added_records(added, special)
        processor = {"type": "BertProcessing", "sep": [sep, ids[sep]], "cls": [cls, ids[cls]]}
        if kind == "Albert" and content.get("post_processor"):
            processor = content["post_processor"]
        return {
            "version": "1.0",
            "added_tokens": records,
            **stages,
            "post_processor": processor,
            "model": {"type": "Unigram", "unk_id": ids[unk], "vocab": pieces.scored},
        }


def _added_records(added: Mapping[str, Json], special: Container[str]) -> list[dict[str, object]]:
    """List added tokens in order of id, with every field that `tokenizer.json` has for them."""
    records = []
    for name, token in sorted(added.items(), key=lambda item: item[1]["id"]):
        is_special = name in special or token.get("special", not token.get("normalized"))
        flags = {flag: bool(token.get(flag)) for flag in FLAGS}
        records.append({"id": token["id"], "content": name, "special": is_special, **flags})
    return records


def _wordpiece_layout(content: Json, kind: str) -> Layout | None:
    """Read the layout that a `tokenizer.json` states. None leaves it to the tokenizer's class."""
    processor = content.get("post_processor")
    if not processor:
        return None
    layout = pipelines.layout_of(processor)
    fits_class = layout.two_separators if kind == "MPNet" else layout.segments
    if kind not in GENERIC and not fits_class:
        raise InputError(f"Its post_processor does not lay out a row as a {kind}Tokenizer does.")
    return layout


def _wordpiece_stages(content: Json) -> tuple[dict[str, int], dict[str, object]]:
    """Read the ids and the Tokenizer's options in a `tokenizer.json`, which must be BERT's."""
    if not content:
        return {}, {}
    for stage, required in STAGES.items():
        settings = content[stage] or {"type": None}
        for key, value in required.items():
            if settings.get(key, value) != value:
                raise InputError(f"Its {stage} has {key} {settings[key]!r}, not {value!r}.")
    ids = content["model"]["vocab"]
    stated = content["normalizer"]
    if not all(type(index) is int and 0 <= index < 2 * len(ids) for index in ids.values()):
        raise InputError(f"Its ids do not fit a vocabulary of {len(ids)} entries.")
    return ids, {ours: stated[key] for ours, key in NORMALIZER_NAMES.items() if key in stated}


def _check_settings(settings: Json, folder: Path) -> None:
    if settings.get("do_basic_tokenize") is False:
        raise InputError("do_basic_tokenize is false, which is not supported.")
    if settings.get("never_split"):
        log.warning("%s: never_split is ignored, as it is by transformers 5.", folder)


def _vocabulary(folder: Path, ids: Mapping[str, int], added: Container[str]) -> list[str]:
    """List the pieces in order. A whole `vocab.txt` is preferred, as it can hold duplicates."""
    if (folder / "vocab.txt").exists():
        lines = read_vocabulary(folder / "vocab.txt")
        # The tokenizers library strips the white space that ends a line.
        moved = [t for t, n in ids.items() if n < len(lines) and lines[n].rstrip() != t.rstrip()]
        size = max(ids.values(), default=-1) + 1
        differing = moved or [token for token in lines[size:] if token not in added]
        if ids and differing:
            raise InputError(
                f"{folder}: vocab.txt and tokenizer.json disagree about {differing[0]!r}. "
                "Remove the one that the model was not trained with."
            )
        if len(lines) >= size:
            return lines
    tokens = {index: token for token, index in ids.items()}
    return [tokens.get(index, f"[gap{index}]") for index in range(max(tokens, default=-1) + 1)]


def _older_added_tokens(folder: Path, settings: Json, vocabulary: list[str]) -> dict[str, Json]:
    """Collect added tokens, by content, from the three places that predate `tokenizer.json`."""
    ids = optional_json(folder / "added_tokens.json")
    listed = settings.get("additional_special_tokens") or settings.get("extra_special_tokens") or ()
    if isinstance(listed, dict):
        listed = listed.values()
    special = [_content(token) for token in listed]
    ids |= {token: vocabulary.index(token) for token in special if token in vocabulary}
    special += [_content(settings[role]) for role in ROLES if settings.get(role)]
    tokens = [{"id": n, "content": t, "normalized": t not in special} for t, n in ids.items()]
    for index, token in (settings.get("added_tokens_decoder") or {}).items():
        tokens.append({"id": int(index), "normalized": not token.get("special")} | token)
    return {token["content"]: token for token in tokens}


def _append_token(token: Json, vocabulary: list[str]) -> None:
    """Append an added token to the vocabulary, unless it is there already."""
    content = token["content"]
    index = token["id"]
    if token.get("single_word") or "\n" in content:
        raise InputError(f"The added token {content!r} is single_word, or has a line break.")
    if index == len(vocabulary):
        vocabulary.append(content)
    elif vocabulary[index : index + 1] != [content]:
        raise InputError(
            f"The added token {content!r} has id {index}, which does not fit a vocabulary "
            f"of {len(vocabulary)} entries."
        )


def _content(token: str | Json) -> str:
    if isinstance(token, str):
        return token
    return token["content"]
