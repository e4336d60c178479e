"""Hugging Face folders: `config.json`, the weights and the tokenizer's files."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.numpy

from keras_bert_layers.checkpoints.assembly import POOLER, Checkpoint
from keras_bert_layers.checkpoints.families import Family, Naming, family_of
from keras_bert_layers.checkpoints.families.spec import Settings
from keras_bert_layers.checkpoints.formats import (
    huggingface_tokenizer,
    huggingface_weights,
    sentence_transformers,
)
from keras_bert_layers.checkpoints.heads import promised_by, with_head
from keras_bert_layers.checkpoints.notes import SECTION, Notes, option_names
from keras_bert_layers.checkpoints.tensors import StoredTensor
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.model_files import CARD, GOOGLE_CONFIG, MODEL_CONFIG, MODULES, modules_of
from keras_bert_layers.io.storage import optional_json, read_json, reading, write_json
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.kinds import MODELS, head_named, head_of
from keras_bert_layers.models.task_model import OurModel, all_weights
from keras_bert_layers.tasks.options import Options
from keras_bert_layers.tasks.stored_head import StoredHead
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

FORM = "huggingface"
# What sentence-transformers adds to the config of a cross-encoder: the older key, and the newer.
CROSS_ENCODER = ("sbert_ce_default_activation_function", "sentence_transformers")
SIGMOID = "torch.nn.modules.activation.Sigmoid"
IDENTITY = "torch.nn.modules.linear.Identity"
# A label of natural language inference, which is a relation between two texts.
ENTAILMENT = re.compile(r"(?<![a-z])entail(ment|ed|s)?(?![a-z])", re.IGNORECASE)
PROBLEM_TYPES = {
    "multi-class": "single_label_classification",
    "multi-label": "multi_label_classification",
    "regression": "regression",
}


def read(folder: Path, source: str, tokenizer: Tokenizer | None) -> Checkpoint:
    path = folder / "config.json"
    if not path.exists() and (folder / GOOGLE_CONFIG).exists():
        path = folder / GOOGLE_CONFIG
    settings = read_json(path)
    family = family_of(settings)
    tensors = huggingface_weights.read(folder, family, settings)
    if tokenizer is None and family.position_offset:
        log.warning("%s has no tokenizer.json. A sentencepiece.bpe.model is not read.", source)
    return described(path, source, settings, tensors, tokenizer, family)


def described(
    path: Path,
    source: str,
    settings: dict[str, Any],
    tensors: Mapping[str, StoredTensor],
    tokenizer: Tokenizer | None,
    family: Family,
) -> Checkpoint:
    """Make a Checkpoint of some tensors, with the task and options of the config at `path`."""
    folder = path.parent
    notes = Notes.parse(settings.get(SECTION, {}), path)
    with reading(path):
        if family.position_offset:
            family = replace(family, position_offset=_position_offset(settings, tokenizer))
        config = family.parse(settings, path)
        if "dropout" in option_names(notes.task):  # the config's rate is that head's own
            config = replace(config, head_dropout=notes.config.get("head_dropout"))
        embeds = (folder / MODULES).exists() and "Pooling" in dict(modules_of(folder))
        head_settings = {} if embeds else settings
        promised, implied = promised_by(head_settings, family)
        settings |= cross_encoder_settings(folder)
        stated = _stated_options(settings, family)
    ours = SECTION in settings and (folder / "tokenizer.json").exists()
    body = Checkpoint(source, FORM, config, tokenizer, tensors, family=family, saved_here=ours)
    checkpoint = with_head(body, notes, promised, stated)
    options = dict(checkpoint.options)
    known = option_names(checkpoint.task)
    if "sigmoid" in known and len(options["labels"]) == 1 and stated["kind"] != "multi-label":
        with reading(path):
            options |= {"kind": "regression", "sigmoid": _has_sigmoid(settings, options)}
        if not (options["sigmoid"] or stated["kind"]):  # a cross-encoder that gives its logit raw
            options["logit"] = True
    if "pairs" in head_named(checkpoint.task).shown_by_config and "pairs" not in options:
        options["pairs"] = any(map(ENTAILMENT.search, map(str, options["labels"])))
    if "allow_no_answer" in known and "allow_no_answer" not in options:
        options["allow_no_answer"] = _names_squad_2(folder / CARD) or None
    if promised:
        _warn_of_missing_layers(checkpoint, head_named(promised), implied)
    if checkpoint.task and config.rotary_base and tokenizer and not options.get("max_length"):
        # A trained head reads as much as in transformers, and not just what a new one would.
        usual = MODELS[checkpoint.task].TASK.default_length
        options["max_length"] = min(tokenizer.max_length, config.max_positions, usual)
    return replace(checkpoint, options=options)


def _warn_of_missing_layers(checkpoint: Checkpoint, head: StoredHead, implied: Options) -> None:
    """Warn if the config's class has an optional layer, such as NSP's, that the file lacks."""
    for layer in head.optional:
        if implied.get(layer) and checkpoint.options.get(layer) is False:
            name = checkpoint.naming.head.names[FORM][layer]
            log.warning("%s lacks %s, so it loads without that head.", checkpoint.source, name)


def further_files(folder: Path) -> list[str]:
    """List more files to download with the weights: the model card, if it can set an option."""
    check_config(folder)
    settings = optional_json(folder / "config.json")
    with reading(folder / "config.json"):
        task, _ = promised_by(settings, family_of(settings))
    if "allow_no_answer" in option_names(task):
        return [CARD]
    return []


def check_config(folder: Path) -> None:
    """Refuse a folder whose transformers config describes no family of ours."""
    settings = optional_json(folder / "config.json")
    if "model_type" in settings:
        family_of(settings).parse(settings, folder / "config.json")


def family_holding(encoder: Encoder) -> Family:
    """Return the family that an encoder is saved as. Raises if its config cannot describe it."""
    family = family_of({"model_type": encoder.config.family})
    if family.position_offset and encoder.tokenizer:
        pad = encoder.tokenizer.special.pad
        if family.fixed.get("pad_token_id", pad) != pad:
            raise InputError(
                f"In transformers, {family.class_prefix} needs the padding token to have the id "
                f"{family.fixed['pad_token_id']}, not {pad}. Only a .keras file holds this model."
            )
        family = replace(family, position_offset=pad + 1)
    family.settings_of(encoder.config)
    return family


def settings_for(model: OurModel) -> dict[str, Any]:
    """Build a model's `config.json`."""
    encoder = model.encoder
    head = head_of(model)
    notes = Notes.of(model)
    options = notes.options
    family = family_holding(encoder)
    architecture = family.class_prefix + _class_suffix(head, options, family)

    settings: dict[str, object] = {"model_type": family.model_type, "architectures": [architecture]}
    settings |= family.settings_of(encoder.config)
    tags_tokens = "dropout" in head.in_config and model.task.outputs_per_token
    if tags_tokens and not encoder.config.design.tagger_head_dropout:
        settings.pop(family.head_dropout, None)  # or it would be read back as the tagger's own
    settings |= _head_settings(options, head, family)
    unstated = {name: value for name, value in options.items() if name not in head.in_config}
    hidden = {}
    if "dropout" in options and encoder.config.head_dropout is not None:
        hidden["head_dropout"] = encoder.config.head_dropout
    settings[SECTION] = Notes(notes.task, unstated, hidden).record()
    if encoder.tokenizer:
        settings["pad_token_id"] = encoder.tokenizer.special.pad
    if family.position_offset:
        settings["pad_token_id"] = family.position_offset - 1  # their positions count on from it
    return settings


def _class_suffix(head: StoredHead, options: Options, family: Family) -> str:
    """Choose transformers' class for a head, or the bare "Model" if it has none that fits."""
    only_ours = options.keys() & head.own_weights.keys()
    only_ours |= {name for name, value in head.own_values.items() if options.get(name) == value}
    classes = [name for name, implied in head.classes.items() if implied.items() <= options.items()]
    if classes and not only_ours and family.has_class(classes[0]):
        return classes[0]
    return "Model"


def write(model: OurModel, folder: Path) -> None:
    encoder = model.encoder
    head = head_of(model)
    settings = settings_for(model)
    family = family_holding(encoder)
    if encoder.tokenizer:
        huggingface_tokenizer.write(encoder.tokenizer, folder, family.tokenizer_class)
    write_json(folder / "config.json", settings)

    # Each class gets just the weights that it has: `BertModel` a pooler, but no prefix.
    naming = Naming(FORM, head, family)
    has_pooler = not head.classes and naming.names(*POOLER)
    every = all_weights(model)
    used = model.named_weights()
    weights = {path: weight for path, weight in every.items() if has_pooler or path in used}
    weights = {k: v for k, v in weights.items() if naming.names(k) or not k.startswith("pooler/")}
    if len(weights) < len(every):
        log.info("%s has no pooler, so the encoder's is left out.", *settings["architectures"])
    prefix = "" if head.classes else f"{family.prefix}."
    tensors = {name.removeprefix(prefix): x for name, x in naming.tensors(weights)}
    if head.sentence_modules:
        tensors = sentence_transformers.write(model, tensors, folder)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def _position_offset(settings: Settings, tokenizer: Tokenizer | None) -> int:
    """Return the row of a text's first position in RoBERTa's position embedding matrix.

    transformers gives the row `pad_token_id` to each token with that id, and counts the others on
    from there. Some checkpoints have `<s>` under that id, so it takes that row itself.
    """
    given = settings.get("pad_token_id")
    if given is None:
        given = 1
    special = tokenizer.special if tokenizer else None
    if special and given == special.pad:
        return given + 1
    # Our earlier releases wrote 1, whichever token had that id.
    if given == 1 and (SECTION in settings or not special or given not in special):
        return 2
    if special and given == special.cls:
        return given
    raise InputError(
        f"Its pad_token_id, {given!r}, decides its positions, and is not the id of its tokenizer's "
        "padding or first token. Use the config and tokenizer that the model was trained with."
    )


def _names_squad_2(card: Path) -> bool:
    """Whether a model card lists SQuAD 2.0, which has questions with no answer."""
    if not card.is_file():
        return False
    text = card.read_text("utf-8-sig", "replace")
    if "squad_v2" not in text:
        return False
    from huggingface_hub import ModelCard

    try:
        data = ModelCard(text, ignore_metadata_errors=True).data
    except Exception as error:  # the YAML library's own types come through
        cause = str(error).partition("\n")[0]
        raise InputError(f"{card} has front matter that cannot be read: {cause}.") from error
    return "squad_v2" in str([data.get("datasets"), data.get("tags")])


def cross_encoder_settings(folder: Path) -> dict[str, object]:
    """Read a cross-encoder's settings, which newer sentence-transformers keeps in its own file."""
    path = folder / MODEL_CONFIG
    settings = optional_json(path)
    if settings.get("model_type") != "CrossEncoder":
        return {}
    prompts = settings.get("prompts") or {}
    prompt = prompts.get(settings.get("default_prompt_name"))
    if prompt:
        raise InputError(
            f"A cross-encoder's default prompt is not supported. Remove default_prompt_name from "
            f"{path}, and put {prompt!r} before each first text."
        )
    return {CROSS_ENCODER[1]: settings}


def _has_sigmoid(settings: Settings, options: Options) -> bool:
    """Whether a single output goes through a sigmoid. It does unless the config says otherwise."""
    if settings.get("problem_type") == "regression" and not settings.keys() & CROSS_ENCODER:
        return options.get("sigmoid", False)
    older, newer = (settings.get(key) for key in CROSS_ENCODER)
    name = (newer or {}).get("activation_fn") or older or SIGMOID
    if name.rpartition(".")[2] not in ("Sigmoid", "Identity"):
        raise InputError(f"The activation {name} is neither Sigmoid nor Identity.")
    return name.endswith("Sigmoid")


def _stated_options(settings: Settings, family: Family) -> dict[str, object]:
    """Read the head's options that transformers' config has a place for."""
    names = {int(index): name for index, name in (settings.get("id2label") or {}).items()}
    if sorted(names) != list(range(len(names))):
        raise InputError(f"id2label must number its labels from 0, not as {sorted(names)}.")
    kinds = {theirs: ours for ours, theirs in PROBLEM_TYPES.items()}
    problem = settings.get("problem_type")
    if problem is not None and problem not in kinds:
        raise InputError(f"problem_type {problem!r} is not one of {', '.join(kinds)}.")
    pairs = any(key in settings for key in CROSS_ENCODER)
    return {
        "labels": [names[index] for index in sorted(names)] or None,
        "kind": kinds.get(problem or ""),
        "dropout": settings.get(family.head_dropout),
        "pairs": pairs or None,
    }


def _head_settings(options: Options, head: StoredHead, family: Family) -> dict[str, object]:
    """Turn a head's options into transformers' settings. This reverses `_stated_options`."""
    settings: dict[str, object] = {}
    stated = {name: options[name] for name in head.in_config}
    labels = stated.get("labels")
    kind = stated.get("kind")
    if labels:
        settings["id2label"] = dict(enumerate(labels))
        settings["label2id"] = {label: index for index, label in enumerate(labels)}
        if stated.get("dropout") is not None:
            settings[family.head_dropout] = stated["dropout"]
    # transformers applies a sigmoid to a lone output, unless it is called a regression.
    if kind and not options.get("sigmoid"):
        settings["problem_type"] = PROBLEM_TYPES[kind]
    if kind == "regression" and options.get("pairs"):
        activation = SIGMOID if options.get("sigmoid") else IDENTITY
        settings[CROSS_ENCODER[1]] = {"activation_fn": activation}
    return settings
