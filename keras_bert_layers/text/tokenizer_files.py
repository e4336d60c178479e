"""The arguments of a Tokenizer, from the files of a checkpoint in any format."""

import json
from pathlib import Path
from typing import Any

from keras_bert_layers.errors import InputError
from keras_bert_layers.io import archives, model_files
from keras_bert_layers.io.model_files import KERASHUB_VOCABULARY, MODULES, NOTES_FILE
from keras_bert_layers.io.storage import optional_json, read_json, reading
from keras_bert_layers.text import huggingface_tokenizer, pipelines
from keras_bert_layers.text.vocabulary import is_uncased, read_vocabulary

Settings = dict[str, Any]

FIXED_IN_KERASHUB = {"split": True, "suffix_indicator": "##", "oov_token": "[UNK]"}


def settings_at(path: Path) -> Settings | None:
    """Read a checkpoint's Tokenizer arguments, or return None if it has no tokenizer.

    `lowercase` is left open if no file states it.
    """
    if path.suffix == ".keras" and path.is_file():
        return _in_keras_file(path)
    in_folder = path.name in model_files.NAMING_A_FOLDER
    folder = path
    if in_folder or model_files.prefix_named(path):
        folder = path.parent
    if folder.is_file():
        return {"vocabulary": read_vocabulary(path)}
    ours = optional_json(folder / NOTES_FILE).get("tokenizer", {})
    if (folder / KERASHUB_VOCABULARY).exists():
        return _in_kerashub(folder) | ours
    if ours and (folder / "vocab.txt").exists():
        return {"vocabulary": read_vocabulary(folder / "vocab.txt")} | ours
    if not (folder / MODULES).exists():
        return huggingface_tokenizer.read(folder)
    settings = huggingface_tokenizer.read(model_files.body_of(folder))
    lowercases = model_files.body_settings(folder).get("do_lower_case")
    if lowercases and settings:
        return _lowercased(settings)
    return settings


def _lowercased(settings: Settings) -> Settings:
    """Add lower-casing, as sentence-transformers can to a cased tokenizer. Accents are kept."""
    text = settings.get("pipeline")
    if text:
        if pipelines.parse(text).lowercase:
            return settings
        return settings | {"pipeline": pipelines.lowercased(text)}
    uncased = settings.get("lowercase")
    if uncased is None:
        uncased = is_uncased(settings["vocabulary"])
    if uncased:
        return settings
    return settings | {"lowercase": True, "strip_accents": bool(settings.get("strip_accents"))}


def _in_keras_file(path: Path) -> Settings | None:
    with archives.checked(path) as archive, reading(path):
        config = json.loads(archive.read("config.json"))["config"]
        settings = config.get("encoder", config)["tokenizer"]
        if not settings:
            return settings
        return settings | {"vocabulary": settings["vocabulary"].split("\n")}


def _in_kerashub(folder: Path) -> Settings:
    preprocessor = optional_json(folder / "preprocessor.json")
    with reading(folder):
        theirs = model_files.kerashub_settings(
            read_json(folder / "tokenizer.json"), "BertTokenizer"
        )
        for key, value in FIXED_IN_KERASHUB.items():
            if theirs.get(key, value) != value:
                raise InputError(f"The tokenizer has {key} {theirs[key]!r}, not {value!r}.")
        typed = None
        if theirs.get("special_tokens_in_strings"):
            typed = theirs.get("special_tokens")
        return {
            "vocabulary": read_vocabulary(folder / KERASHUB_VOCABULARY),
            "lowercase": theirs.get("lowercase", False),
            "strip_accents": theirs.get("strip_accents", False),
            "split_chinese": theirs.get("split_on_cjk", True),
            "verbatim_tokens": typed or (),
            "max_length": preprocessor.get("config", {}).get("sequence_length", 512),
        }
