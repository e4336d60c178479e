"""From the contents of a checkpoint, in any format, to a model."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from keras_bert_layers.backend import ops
from keras_bert_layers.checkpoints.families import BERT, Family, Naming
from keras_bert_layers.checkpoints.tensors import FLOATS, StoredTensor
from keras_bert_layers.errors import InputError, first_few
from keras_bert_layers.io.storage import reading
from keras_bert_layers.layers.base import blank_weights
from keras_bert_layers.models.config import BertConfig
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.kinds import MODELS, head_named, stored_heads
from keras_bert_layers.models.task_model import OurModel, all_weights
from keras_bert_layers.tasks.options import Options
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.text.vocabulary import SPECIAL_TOKENS

log = logging.getLogger(__name__)

# Rows of an embedding matrix that no text reached stay alike. In four published BERTs they spread
# 0.1 to 0.3 times as widely as the rest; rows that are still as they were drawn, about 0.5 times.
UNTRAINED_SPREAD = 0.6
POOLER = ("pooler/kernel", "pooler/bias", "pooler/dense/kernel", "pooler/norm/scale")


@dataclass(frozen=True)
class Checkpoint:
    """What a format's reader found."""

    source: str
    form: str  # the format whose names its tensors have
    config: BertConfig
    tokenizer: Tokenizer | None
    tensors: Mapping[str, StoredTensor]
    task: str | None = None  # None for a bare encoder
    options: Options = field(default_factory=dict)
    family: Family = BERT
    saved_here: bool = False  # whether this package wrote its tokenizer beside its weights
    trained: frozenset[str] = frozenset()  # the encoder's tensors that have an optimizer's state

    @property
    def naming(self) -> Naming:
        return Naming(self.form, head_named(self.task), self.family)

    def head_names(self, task: str, *paths: str) -> list[str]:
        """Return what these weights would be called if the checkpoint were for that task."""
        return Naming(self.form, head_named(task), self.family).names(*paths)

    def holds(self, *paths: str) -> bool:
        """Whether there is a tensor of any of these weights."""
        return any(name in self.tensors for name in self.naming.names(*paths))


def assemble(checkpoint: Checkpoint) -> OurModel:
    """Build the model and fill every weight. Every tensor is used or reported."""
    # Before anything is allocated, check the config's sizes against the file's tensors.
    for path, shape in largest_matrices(checkpoint.config):
        _check_tensors(checkpoint, {path: shape})

    pooler = checkpoint.holds(*POOLER)
    _check_vocabulary(checkpoint)
    with reading(checkpoint.source), blank_weights():
        model = Encoder(checkpoint.config, checkpoint.tokenizer, pooler=pooler)
        if checkpoint.task:
            model = MODELS[checkpoint.task](model, **checkpoint.options)
    weights = all_weights(model)
    naming = checkpoint.naming
    _check_tensors(checkpoint, {path: weight.shape for path, weight in weights.items()})
    _check_unused(checkpoint, sorted(checkpoint.tensors.keys() - naming.names(*weights)))
    for path, weight in weights.items():
        value = naming.stored(path).join(lambda name: checkpoint.tensors[name].read())
        weight.assign(value.astype(np.float32, copy=False))
    return model


def require_finite(model: OurModel, source: str) -> None:
    broken = []
    for path, weight in all_weights(model).items():
        if not np.isfinite(ops.convert_to_numpy(weight)).all():
            broken.append(path)
    if broken:
        raise InputError(
            f"{source} has NaN or infinite values in {first_few(broken, 8)}. Its training "
            "diverged, or its file is damaged: use an earlier checkpoint, or another copy."
        )


def largest_matrices(config: BertConfig) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yield the matrices that decide how much memory an encoder takes, with their shapes."""
    width = config.hidden_size
    narrow = config.embedding_size or width
    yield "embedding/tokens", (config.vocab_size, narrow)
    yield "embedding/positions", (config.max_positions, narrow)
    if config.num_tasks:
        yield "embedding/tasks", (config.num_tasks, narrow)
    if config.design.relative == "disentangled":
        yield "relative/table", (config.relative_buckets or 0, width)
    if config.num_segments:
        yield "embedding/segments", (config.num_segments, narrow)
    for index in range(1 if config.design.repeated else config.num_layers):
        yield f"block_{index}/qkv/kernel", (width, 3 * width)
        yield f"block_{index}/ffn_in/kernel", (width, config.intermediate_size)


def require_bert(model: OurModel, form: str) -> None:
    """Refuse a model that is not BERT with WordPiece, for a format that holds nothing else."""
    family = model.encoder.config.family
    tokenizer = model.encoder.tokenizer
    if family != "bert":
        what = family
    elif tokenizer and not _is_berts(tokenizer):
        what = "this tokenizer"
    else:
        return
    raise InputError(
        f'The format "{form}" holds only BERT with WordPiece, not {what}. Use "huggingface" '
        'or "keras".'
    )


def _is_berts(tokenizer: Tokenizer) -> bool:
    if tokenizer.pipeline or tokenizer.template.two_separators:
        return False
    return tokenizer.special_tokens == SPECIAL_TOKENS


def _check_vocabulary(checkpoint: Checkpoint) -> None:
    """Refuse a vocabulary that leaves out many of the tokens that the model was trained with."""
    if checkpoint.tokenizer is None or checkpoint.saved_here:
        return
    entries = len(checkpoint.tokenizer.vocabulary)
    rows = checkpoint.config.vocab_size
    rounded_up = any(rows == entries + -entries % step for step in (8, 16, 32, 64, 128))
    if entries >= 0.9 * rows or rounded_up:
        return
    [name] = checkpoint.naming.names("embedding/tokens")
    matrix = checkpoint.tensors[name].read().astype(np.float32, copy=False)
    used_spread = matrix[:entries].std(axis=0).mean()
    spare_spread = matrix[entries:].std(axis=0).mean()
    if spare_spread > UNTRAINED_SPREAD * used_spread:
        raise InputError(
            f"{checkpoint.source} has {entries} entries in its vocabulary, and {rows} rows in its "
            "token table, so the vocabulary is cut off or another model's. Copy in the model's "
            "own. If the other rows are only padding, add an entry such as [unused7] for each."
        )


def _check_unused(checkpoint: Checkpoint, unused: Sequence[str]) -> None:
    """Refuse unused tensors that could change the model's answers, and warn of the rest."""
    source = checkpoint.source
    of_heads = _tensors_of_any_head(checkpoint)
    unknown = [name for name in unused if name not in of_heads and "pooler" not in name]
    # Layers outside the encoder may lie before or after a head that was trained on labels.
    if not _has_fine_tuned_head(checkpoint):
        [tokens] = checkpoint.naming.names("embedding/tokens")
        encoder_prefix = re.split("(?<=[./])", tokens)[0]
        unknown = [name for name in unknown if name.startswith(encoder_prefix)]
    if unknown:
        raise InputError(
            f"{source} has tensors that its config has no place for, and would answer differently "
            f"without them: {first_few(unknown, 8)}. Correct the config, or remove them."
        )
    if unused:
        log.warning("%s has tensors that are not used: %s.", source, first_few(unused, 8))


def _tensors_of_any_head(checkpoint: Checkpoint) -> set[str]:
    """Return what every task's head would be called in this checkpoint."""
    names = set()
    for task, head in stored_heads().items():
        paths = list(head.identifying_weights)
        for layer in head.optional:
            paths += [f"{layer}/kernel", f"{layer}/bias"]
        names.update(checkpoint.head_names(task, *paths))
    return names


def _has_fine_tuned_head(checkpoint: Checkpoint) -> bool:
    if checkpoint.task is None:
        return False
    task = MODELS[checkpoint.task].TASK
    return task.label is not None and bool(task.stored.identifying_weights)


def _check_tensors(checkpoint: Checkpoint, shapes: Mapping[str, Sequence[int]]) -> None:
    """Check that the checkpoint has a tensor of floats, of the right shape, for each weight."""
    source = checkpoint.source
    tensors = checkpoint.tensors
    wanted = {}
    for path, shape in shapes.items():
        stored = checkpoint.naming.stored(path)
        for name in stored.names:
            wanted[name] = stored.shape(shape)
    missing = [f"{name} {shape}" for name, shape in wanted.items() if name not in tensors]
    if missing:
        raise InputError(f"{source} lacks these tensors: {first_few(missing, 8)}.")
    for name, shape in wanted.items():
        found = tensors[name]
        if found.shape != shape:
            raise InputError(
                f"{source}: {name} has shape {found.shape}, but the config calls for {shape}."
            )
        if found.dtype not in FLOATS:
            raise InputError(
                f"{source}: {name} has type {found.dtype}. Quantised weights are not supported."
            )
