"""PEFT's folders: a LoRA adapter and a head, beside the name of the model that they change."""

import re
from collections.abc import Callable
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from keras_bert_layers.backend import ops
from keras_bert_layers.checkpoints.assembly import Checkpoint
from keras_bert_layers.checkpoints.families import Family, Naming
from keras_bert_layers.checkpoints.families.spec import Settings
from keras_bert_layers.checkpoints.formats import (
    huggingface,
    huggingface_tokenizer,
    huggingface_weights,
    sentence_transformers,
)
from keras_bert_layers.checkpoints.formats.peft_head import (
    Adapter,
    GivenHead,
    settings_over,
)
from keras_bert_layers.checkpoints.heads import promised_by
from keras_bert_layers.checkpoints.notes import SECTION
from keras_bert_layers.checkpoints.tensors import StoredTensor
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.io.model_files import ADAPTER_CONFIG, ADAPTER_NOTES, ADAPTER_WEIGHTS
from keras_bert_layers.io.storage import (
    check_version,
    optional_json,
    read_json,
    reading,
    write_json,
)
from keras_bert_layers.models.fingerprint import base_digest, in_body
from keras_bert_layers.models.kinds import head_named, head_of
from keras_bert_layers.models.task_model import OurModel, all_weights
from keras_bert_layers.text.tokenizer import Tokenizer

Arrays = dict[str, np.ndarray]
Load = Callable[[str, str | None], OurModel]  # from a base's name and revision

FORMAT_VERSION = 1  # of our notes
PREFIX = "base_model.model."
# With any other setting, such as use_dora, an adapter may be more than a sum of products.
PLAIN_SETTINGS = (
    *("task_type", "peft_type", "peft_version", "auto_mapping", "inference_mode", "revision"),
    *("base_model_name_or_path", "r", "lora_alpha", "lora_dropout", "bias", "use_rslora"),
    *("target_modules", "exclude_modules", "modules_to_save", "layers_to_transform"),
    *("layers_pattern", "rank_pattern", "alpha_pattern", "init_lora_weights", "eva_config"),
    *("megatron_core", "qalora_group_size", "ensure_weight_tying"),
)
# The other ways to start an adapter, such as PiSSA, also change its base.
PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_COPY = re.compile(r"\.(modules_to_save|original_module)\.")
_FIRST_FACTOR = re.compile(r"(.*)\.lora_(A\.weight|embedding_A)")


def read(
    folder: Path, source: str, tokenizer: Tokenizer | None, load: Load, given: GivenHead
) -> Checkpoint:
    """Read an adapter, merged into its base. The head is the adapter's, or else the base's."""
    config = _config(folder / ADAPTER_CONFIG)
    notes = optional_json(folder / ADAPTER_NOTES)
    check_version(notes, FORMAT_VERSION, folder / ADAPTER_NOTES)
    base = _base(config, source, notes.get("base"), load)
    family = huggingface.family_holding(base.encoder).as_modules()
    path = next(folder / name for name in ADAPTER_WEIGHTS if (folder / name).exists())
    with reading(path):
        adapter = _adapter(path, source, family, config)
    if notes.get("config"):
        settings = notes["config"]
        start: OurModel = base.encoder
    else:
        settings, start = settings_over(base, adapter, given)
        settings[family.config_names["vocab_size"]] = _table_rows(base, adapter, tokenizer)

    task = promised_by(settings, family)[0] or settings.get(SECTION, {}).get("task")
    naming = Naming(huggingface.FORM, head_named(task), family)
    weights = all_weights(start)
    arrays = dict(naming.tensors({k: x for k, x in weights.items() if naming.names(k)}))
    with reading(path):
        _apply(adapter, arrays, tied="mlm/bias" in naming.head.identifying_weights)
    tensors = {k: StoredTensor(x.shape, x.dtype.name, x.view) for k, x in arrays.items()}
    tokenizer = tokenizer or base.encoder.tokenizer
    return huggingface.described(
        folder / ADAPTER_CONFIG, source, settings, tensors, tokenizer, family
    )


def _config(path: Path) -> dict[str, Any]:
    config = read_json(path)
    with reading(path):
        kind = config["peft_type"]
        if kind != "LORA":
            raise InputError(f"Its peft_type is {kind}; only LORA is supported.")
        alphas = config.get("lora_alpha", 8), *(config.get("alpha_pattern") or {}).values()
        for alpha in alphas:
            if not (type(alpha) in (int, float) and np.isfinite(alpha)):
                raise InputError(f"An alpha must be a number, not {alpha!r}.")
        unsupported = [name for name, x in config.items() if x and name not in PLAIN_SETTINGS]
        if config.get("init_lora_weights", True) not in PLAIN_STARTS:
            unsupported.append("init_lora_weights")
        if unsupported:
            raise InputError(
                f"Its {unsupported[0]} is {config[unsupported[0]]!r}, which is not supported. "
                "Merge it in PEFT, with merge_and_unload, and load the result."
            )
    return config


def _base(config: Settings, source: str, digest: str | None, load: Load) -> OurModel:
    """Load an adapter's base model, and check it against the digest of its weights, if any."""
    name = config.get("base_model_name_or_path")
    cure = f"Name the model that it was trained on as base_model_name_or_path in {ADAPTER_CONFIG}."
    if not (name and isinstance(name, str)):
        raise InputError(f"{source} is an adapter that does not name its base. {cure}")
    if "://" in name and name.partition("://")[0] != source.partition("://")[0]:
        raise InputError(
            f"{source} names a base at {name}, in a store that you did not name. Copy that model "
            f"here, or the adapter there. {cure}"
        )
    try:
        base = load(name, config.get("revision"))
    except InputError as error:
        raise InputError(
            f"The base of the adapter {source} cannot be loaded. {error} {cure}"
        ) from error
    if digest not in (None, base_digest(base.encoder)):
        raise InputError(f"{source} was trained on other weights than those of {name}. {cure}")
    return base


def _adapter(path: Path, source: str, family: Family, config: Settings) -> Adapter:
    """Read an adapter's file: its whole tensors, and the product of each pair of LoRA factors."""

    def standard(name: str) -> str:
        return huggingface_weights.standard_name(name.replace(".base_layer.", "."), family, {})

    stored = {k.removeprefix(PREFIX): x for k, x in huggingface_weights.contents(path)}
    # With trained biases, PEFT also writes those of a head under two further names.
    stored = {k: x for k, x in stored.items() if not _COPY.search(k)}
    values = {name: x.read().astype(np.float32) for name, x in stored.items()}
    changes = {}
    for match in filter(None, map(_FIRST_FACTOR.fullmatch, stored)):
        module, factor = match.groups()
        down = values.pop(match[0])
        up = values.pop(f"{module}.lora_{factor.replace('A', 'B')}")
        change = _scale(config, module, len(down)) * up @ down
        if "embedding" in factor:
            change = change.T
        changes[standard(f"{module}.weight")] = change
    whole = {standard(name): x for name, x in values.items()}
    prefix = f"{family.prefix}."
    bare = any(standard(x).startswith(prefix) and not x.startswith(prefix) for x in stored)
    return Adapter(path.parent, source, family, config, whole, changes, bare)


def _table_rows(base: OurModel, adapter: Adapter, tokenizer: Tokenizer | None) -> int:
    """Count the embedding matrix's rows. PEFT saves it whole if it was resized for added words."""
    [table] = Naming(huggingface.FORM, family=adapter.family).names("embedding/tokens")
    before = base.encoder.config.vocab_size
    if table not in adapter.whole:
        return before
    rows = len(adapter.whole[table])
    if rows > before and tokenizer is None:
        raise InputError(
            f"{adapter.source} has a token table of {rows} rows, where its base has {before}, but "
            "no tokenizer that names the added tokens. Save the tokenizer that it was trained "
            "with in that folder."
        )
    return rows


def _apply(adapter: Adapter, arrays: Arrays, tied: bool) -> None:
    """Replace the tensors that the adapter holds whole, and add its changes."""
    family = adapter.family
    decoder = next(iter(family.ties), "")
    table = family.ties.get(decoder, "")
    whole = dict(adapter.whole)
    seen_by_head = whole.pop(decoder, arrays.get(table))
    arrays |= {name: x for name, x in whole.items() if name not in family.ties}
    arrays |= {family.ties[name]: x for name, x in whole.items() if name in family.ties}
    for name, change in adapter.changes.items():
        if name not in arrays or arrays[name].shape != change.shape:
            found = f"it is {arrays[name].shape}" if name in arrays else "there is none"
            raise InputError(f"It changes a {name} of {change.shape}, and in its base {found}.")
        arrays[name] = arrays[name] + change
    if tied and not np.array_equal(np.asarray(seen_by_head), arrays[table]):
        raise InputError(
            "It unties the masked-LM head from the token table, which is not supported."
        )


def _scale(config: Settings, module: str, rank: int) -> float:
    """Return the factor by which LoRA scales a module's update."""
    alpha = config.get("lora_alpha", 8)
    for pattern, own_alpha in (config.get("alpha_pattern") or {}).items():
        if re.fullmatch(rf"(.*\.)?({pattern})", module):
            alpha = own_alpha
            break
    if config.get("use_rslora"):
        return alpha / rank**0.5
    return alpha / rank


def write(model: OurModel, folder: Path) -> None:
    encoder = model.encoder
    settings = huggingface.settings_for(model)
    family = huggingface.family_holding(encoder).as_modules()
    adapter = encoder.blocks[0].adapter
    naming = Naming(huggingface.FORM, head_of(model), family)
    head = _head_tensors(model, naming)
    if naming.head.sentence_modules:
        head = sentence_transformers.write(model, head, folder)
    pairs = _pairs(model, naming)
    prefix = "" if naming.head.classes else f"{family.prefix}."
    tensors = {PREFIX + k.removeprefix(prefix): x for k, x in (pairs | head).items()}
    safetensors.numpy.save_file(tensors, folder / ADAPTER_WEIGHTS[0], {"format": "pt"})

    modules = (name.removeprefix(prefix).rpartition(".")[0] for name in head)
    [architecture] = settings["architectures"]
    task, _ = promised_by(settings, family)
    task_type = head_named(task).peft_type if naming.head.classes else "FEATURE_EXTRACTION"
    source = encoder.source or ""
    if Path(source).exists():
        source = str(Path(source).absolute())
    config = {
        "peft_type": "LORA",
        "task_type": task_type,
        "auto_mapping": {"base_model_class": architecture, "parent_library": "transformers"},
        "base_model_name_or_path": source,
        "revision": encoder.revision,
        "r": adapter.rank,
        "lora_alpha": adapter.alpha,
        "target_modules": sorted({name.split(".")[-3] for name in pairs}),
        "modules_to_save": sorted({re.sub(r"^classifier\..*", "classifier", x) for x in modules}),
    }
    write_json(folder / ADAPTER_CONFIG, config)
    notes = {"format_version": FORMAT_VERSION, "base": base_digest(encoder), "config": settings}
    write_json(folder / ADAPTER_NOTES, notes)
    if encoder.tokenizer:
        huggingface_tokenizer.write(encoder.tokenizer, folder, family.tokenizer_class)


def _head_tensors(model: OurModel, naming: Naming) -> Arrays:
    """Collect the tensors outside the encoder's body, which PEFT saves whole."""
    trained = {k: x for k, x in model.named_weights().items() if not in_body(k)}
    head = dict(naming.tensors({k: x for k, x in trained.items() if naming.names(k)}))
    if "mlm/bias" in trained:  # PEFT keeps whole modules, and this bias is the decoder's
        decoder = next(iter(naming.family.ties))
        head[decoder] = ops.convert_to_numpy(model.encoder.embedding.tokens)
        head[decoder.replace(".weight", ".bias")] = head.pop(*naming.names("mlm/bias"))
    return head


def _pairs(model: OurModel, naming: Naming) -> Arrays:
    """Collect the LoRA factors, A and B, of each adapted module."""
    pairs = {}
    for block in model.encoder.blocks:
        adapter = block.adapter
        names = naming.names(f"{block.name}/qkv/kernel")
        modules = [name.removesuffix(".weight") for name in compress(names, adapter.adapted)]
        down, up = (ops.convert_to_numpy(weight) for weight in (adapter.down, adapter.up))
        for number, module in enumerate(modules):
            own = slice(number * adapter.rank, (number + 1) * adapter.rank)
            pairs[f"{module}.lora_A.weight"] = np.ascontiguousarray(down[:, own].T)
            pairs[f"{module}.lora_B.weight"] = np.ascontiguousarray(up[own].T)
    return pairs


class NoBase(InputError):
    """An adapter cannot be saved alone, because no checkpoint has its base's weights."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Save it in another format, which merges the adapter.")
        self.cause = cause


def require_base(model: OurModel, load: Load) -> None:
    """Check that the model has an adapter, and that its base can still be loaded unchanged."""
    encoder = model.encoder
    if not encoder.has_lora:
        raise InputError(
            'The format "peft" is for a model that trains an adapter, by enable_lora or '
            f"{argument('lora')}. Loading an adapter merges it into its base."
        )
    if not encoder.provenance:
        raise NoBase("This adapter's encoder was not loaded from a checkpoint.")
    try:
        base = load(encoder.provenance.source, encoder.revision)
    except InputError as error:
        raise NoBase(f"This adapter's base cannot be loaded. {error}") from error
    if base_digest(base.encoder) != base_digest(encoder):
        raise NoBase(f"The weights under this adapter are no longer those of {encoder.source}.")
