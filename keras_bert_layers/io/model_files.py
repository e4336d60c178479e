"""The names of a checkpoint's files in each format."""

import fnmatch
import glob
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place, matching
from keras_bert_layers.io.storage import optional_json, read_json, reading

NOTES_FILE = "keras_bert_layers.json"  # our own record, in a format that has no place for one
CARD = "README.md"
PROVENANCE = "keras_bert_layers_provenance.json"  # the facts on a run's card
GOOGLE_CONFIG = "bert_config.json"
KERASHUB_VOCABULARY = "assets/tokenizer/vocabulary.txt"
KERASHUB_FILES = ("metadata.json", "task.json", "preprocessor.json", KERASHUB_VOCABULARY)
HUGGINGFACE_WEIGHTS = ("model.safetensors", "tf_model.h5", "pytorch_model.bin")
SENTENCEPIECE_FILES = ("spm.model", "spiece.model")  # read only if there is no tokenizer.json
NAMING_A_FOLDER = ("tokenizer.json", *SENTENCEPIECE_FILES)  # given as a source
TOKENIZER_FILES = (
    *("vocab.txt", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("added_tokens.json", "vocab.json", "merges.txt", *SENTENCEPIECE_FILES),
)
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_NOTES = "keras_bert_layers_adapter.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
MODULES = "modules.json"
BODY_CONFIG = "sentence_bert_config.json"
_OLDER = ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
BODY_CONFIGS = (BODY_CONFIG, *(f"sentence_{name}_config.json" for name in _OLDER))
# Settings there that change how texts are read or the encoder is built, and must be empty.
UNSUPPORTED_FOR_BODY = (
    *("processing_kwargs", "query_length", "document_length", "query_expansion"),
    *("model_args", "model_kwargs", "config_args", "config_kwargs"),
    *("tokenizer_args", "processor_kwargs", "tokenizer_name_or_path"),
)
SETFIT = ("config_setfit.json", "model_head.pkl")
MODEL_CONFIG = "config_sentence_transformers.json"
CHAIN = re.compile("Transformer(, Pooling(, Dense){0,8}(, Normalize)?)?")

# The files that hold weights, in order of preference, and their format.
WEIGHTS: dict[tuple[str, ...], str] = {
    ("model.safetensors",): "huggingface",
    ("model.safetensors.index.json", "model-*-of-*.safetensors"): "huggingface",
    ("tf_model.h5",): "huggingface",
    ("tf_model.h5.index.json", "tf_model-*-of-*.h5"): "huggingface",
    ("model.weights.h5", "task.weights.h5"): "kerashub",
    ("*.ckpt*.index", "*.ckpt*.data-*"): "google",
    ("pytorch_model.bin",): "huggingface",
    ("pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"): "huggingface",
    **{(name,): "peft" for name in ADAPTER_WEIGHTS},
}
ALL_WEIGHTS = (*(name for group in WEIGHTS for name in group), "flax_model.msgpack")
WHOLE_WEIGHTS = tuple(name for name in ALL_WEIGHTS if name not in ADAPTER_WEIGHTS)
SETTINGS = (
    *("config.json", GOOGLE_CONFIG, NOTES_FILE, ADAPTER_CONFIG, ADAPTER_NOTES, *TOKENIZER_FILES),
    *(MODULES, *BODY_CONFIGS, MODEL_CONFIG, PROVENANCE),
    *(f"[0-9]_{module}/config.json" for module in ("Pooling", "Normalize", "Dense")),
    *(f"[0-9]_Dense/{name}" for name in HUGGINGFACE_WEIGHTS),
)
# Names that a user's own files could have. They are a model's only beside its format's weights.
COMPANIONS = {"kerashub": KERASHUB_FILES, "google": ("checkpoint", "*.ckpt*.meta")}
LFS_POINTER = b"version https://git-lfs"
_BODY = "0_*"  # older sentence-transformers models keep BERT in a folder of its own


def needed(files: list[str], weights: bool) -> list[str]:
    """Select the files that loading reads, from a folder's relative paths."""
    settings = _named_like(files, (*SETTINGS, *KERASHUB_FILES, *SETFIT))
    if _named_like(settings, ("tokenizer.json",)):
        settings = [file for file in settings if not file.endswith(SENTENCEPIECE_FILES)]
    if not weights:
        return settings
    chosen = weights_among(files) or _named_like(files, ("*.index", "*.data-*"))
    return [*settings, *chosen, *_named_like(files, ("checkpoint", CARD))]


def _named_like(files: list[str], patterns: tuple[str, ...]) -> list[str]:
    patterns += tuple(f"{_BODY}/{pattern}" for pattern in patterns)
    return [file for file in files if any(fnmatch.fnmatch(file, p) for p in patterns)]


def weights_among(files: list[str]) -> list[str]:
    """Select the files of the preferred copy of the weights, from a folder's relative paths."""
    folders = {posixpath.dirname(file) for file in files}
    for folder in ("", *fnmatch.filter(folders, _BODY)):
        names = [posixpath.basename(file) for file in files if posixpath.dirname(file) == folder]
        for patterns in WEIGHTS:
            if fnmatch.filter(names, patterns[0]):
                chosen = [name for pattern in patterns for name in fnmatch.filter(names, pattern)]
                return [posixpath.join(folder, name) for name in chosen]
    return []


def refuse_pointers(path: Path, weights: bool) -> None:
    """Raise if a file that loading would read is only a Git LFS pointer."""
    refuse_pointer(path)
    prefix = prefix_named(path)
    if prefix:
        for file in prefix.parent.glob(f"{glob.escape(prefix.name)}.*"):
            if file.suffix == ".index" or (weights and ".data-" in file.name):
                refuse_pointer(file)
    if path.is_dir():
        homes = [path, *path.glob("[0-9]_*/")]  # with sentence-transformers' modules
    elif prefix or path.name in NAMING_A_FOLDER:
        homes = [path.parent]
    else:
        return
    for home in homes:
        names = [file.name for file in home.glob("*")]
        read = [name for name in needed(names, weights=False) if name not in SETFIT]
        if weights and path.is_dir():
            read += weights_among(names)
        for name in (*read, KERASHUB_VOCABULARY):
            refuse_pointer(home / name)


def refuse_pointer(file: Path) -> None:
    with suppress(OSError):  # whoever reads the file will say that it cannot be read
        is_small = file.is_file() and file.stat().st_size < 1024
        if is_small and file.read_bytes().startswith(LFS_POINTER):
            raise InputError(f"{file} is a Git LFS pointer. In its repository, run: git lfs pull")


def model_files(folder: Place) -> list[Place]:
    """List the files in a folder that saving a model there would replace."""
    found = matching(folder, (*ALL_WEIGHTS, *SETTINGS))
    for group, form in WEIGHTS.items():
        if form in COMPANIONS and matching(folder, group):
            found += matching(folder, COMPANIONS[form])
    return found


def without_ending(name: str) -> str:
    """Remove the ending from the name of one of a TensorFlow checkpoint's files."""
    return re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", name)


def prefix_named(path: Path) -> Path | None:
    """Return a TensorFlow checkpoint's prefix, if the path is that prefix or one of its files."""
    prefix = without_ending(str(path))
    if Path(f"{prefix}.index").is_file():
        return Path(prefix)
    return None


def modules_of(folder: Path) -> list[tuple[str, Path]]:
    """List a sentence-transformers model's modules and their folders, without importing any."""
    with reading(folder / MODULES):
        modules = read_json(folder / MODULES, list)
        names = [_module_name(module["type"]) for module in modules]
        if not CHAIN.fullmatch(", ".join(names)):
            raise InputError(
                f"Its modules are {', '.join(names) or 'none'}; "
                "only Transformer, Pooling, Dense and Normalize are supported, in that order."
            )
        paths = [Path(module["path"]) for module in modules]
        for path in paths:
            if path.anchor or ".." in path.parts:
                raise InputError(f"The module at {path} is outside the model's folder.")
    return [(name, folder / path) for name, path in zip(names, paths, strict=True)]


def _module_name(class_path: str) -> str:
    """Shorten the name of one of sentence-transformers' own classes. Others keep their path."""
    if class_path.startswith("sentence_transformers."):
        return class_path.split(".")[-1]
    return class_path


def body_of(folder: Path) -> Path:
    """Return the folder of a sentence-transformers model's encoder."""
    return modules_of(folder)[0][1]


def body_settings(folder: Path) -> dict[str, Any]:
    """Read the settings of a sentence-transformers model's Transformer module."""
    for file in BODY_CONFIGS:
        path = body_of(folder) / file
        settings = optional_json(path)
        for name in UNSUPPORTED_FOR_BODY:
            if settings.get(name):
                raise InputError(
                    f"{path} has {name} {settings[name]!r}, which is not supported. "
                    "Remove it to run the model without."
                )
        if settings:
            return settings
    return {}


def kerashub_settings(record: Mapping[str, Any], expected: str) -> dict[str, Any]:
    """Return the config of a serialized KerasHub object, which must be of the expected class."""
    if record["class_name"] != expected:
        raise InputError(f"It has a {record['class_name']}; only {expected} is supported.")
    return record["config"]
