"""New models from old ones: another precision, or a larger vocabulary."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from keras_bert_layers.backend import Tensor, keras, layers_within, ops, outside_all_scopes
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.base import blank_weights
from keras_bert_layers.models.compiling import on_tpu
from keras_bert_layers.models.encoder import Encoder, policy
from keras_bert_layers.models.task_model import (
    OurModel,
    TaskModel,
    all_weights,
    is_ours,
    keywords_in,
)
from keras_bert_layers.models.wrapping.wrapped import is_wrapped, refuse_wrapped
from keras_bert_layers.tasks.options import Options
from keras_bert_layers.text.tokenizer import Tokenizer, as_strings


def rebuild(
    model: OurModel,
    weights: Mapping[str, np.ndarray] | None = None,
    options: Options | None = None,
    **encoder_changes: object,
) -> OurModel:
    """Copy a model, with other `Encoder` arguments, options of its task, or values of weights.

    An adapter is merged, and the whole copy can then be trained.
    """
    old = model.encoder
    sources = all_weights(model)
    settings: Options = {
        "config": old.config,
        "tokenizer": old.tokenizer,
        "pooler": any(path.startswith("pooler/") for path in sources),
        "dtype": policy(old).name,
        "unpad": old.blocks[0].unpad,
        "remat": old.remat,
        "name": old.name,
        **encoder_changes,
    }
    with blank_weights():
        new = Encoder(**settings)
        if isinstance(model, TaskModel):
            # The config has a subclass's own arguments too.
            keywords = {**keywords_in(model.get_config()), **(options or {})}
            new = type(model)(new, **keywords)

    sources |= weights or {}
    for path, variable in all_weights(new).items():
        variable.assign(ops.convert_to_numpy(sources[path]))
    _copy_unnamed_weights(model, new)
    if not old.has_lora:
        for source, layer in zip(layers_within(model), layers_within(new), strict=True):
            layer.trainable = source.trainable  # parents come before their parts

    new.encoder.source = old.source
    new.encoder.revision = old.revision
    new.encoder.provenance = old.provenance
    new.encoder.open_casing = old.open_casing
    if isinstance(model, TaskModel):
        new.take_openness_of(model)
    return new


def _copy_unnamed_weights(old: OurModel, new: OurModel) -> None:
    """Copy the weights that a user's subclass has added, which have no paths."""
    named = {id(variable) for variable in all_weights(new).values()}
    adapters = {id(x) for path, x in old.encoder.named_weights().items() if "/adapter/" in path}
    sources = [weight for weight in old.weights if id(weight) not in adapters]
    for source, variable in zip(sources, new.weights, strict=True):
        if id(variable) not in named:
            variable.assign(ops.convert_to_numpy(source))


def on_host(model: keras.Model, copy: keras.Model | None = None) -> keras.Model:
    """Return the model, or for one on a TPU a copy to answer with. An earlier `copy` is reused.

    A TPU's variables are packed, and cannot enter the functions that answer.
    """
    if copy is model or (copy is None and not on_tpu(model)):
        return model
    if copy is None:
        copy = outside_all_scopes(_cloned, model)
    for source, variable in zip(_weights_of(model), _weights_of(copy), strict=True):
        variable.assign(ops.convert_to_numpy(source))
    return copy


def _cloned(model: keras.Model) -> keras.Model:
    if is_ours(model):
        return rebuild(model)
    if is_wrapped(model):
        return type(model)(model.encoder.cloned(), **model.options())
    return keras.models.clone_model(model)


def _weights_of(model: keras.Model) -> Iterable[Tensor]:
    if is_ours(model):
        return all_weights(model).values()
    return model.weights


def add_words(model: OurModel, words: Iterable[str] | str) -> OurModel:
    """Grow a model's vocabulary, so that each of some words is one token.

    The embedding matrix and the masked-LM bias grow together, and their old rows stay. A new row
    starts as the mean of the rows of the pieces that the word had.

    Args:
        model: an Encoder or a task model, with a tokenizer.
        words: a word, or a list of them. Those already known are skipped. One that the tokenizer
            would split, such as `covid-19` or `[E1]`, is found whole anywhere in a text, as with
            transformers' `add_tokens`.

    Returns:
        A copy of the model.

    Example:
        >>> kbl.add_words(encoder, ["oolong"]).tokenizer.vocabulary[-1]
        'oolong'
    """
    refuse_wrapped(model, "cannot be built again with more words. Add them before you build it")
    tokenizer = model.tokenizer
    config = model.encoder.config
    entries, added_tokens = _entries_for(tokenizer, [words] if isinstance(words, str) else words)
    pieces = tokenizer.split(entries, special_tokens=False).ids.to_list()

    grown = {}
    for path, weight in model.named_weights().items():
        if path in ("embedding/tokens", "mlm/bias"):
            old = ops.convert_to_numpy(weight)
            new = [old[ids].mean(0, keepdims=True) for ids in pieces]
            grown[path] = np.concatenate([old, *new])
    spare = [f"[spare{row}]" for row in range(len(tokenizer.vocabulary), config.vocab_size)]
    config = replace(config, vocab_size=config.vocab_size + len(entries))
    vocabulary = [*tokenizer.vocabulary, *spare, *entries]
    tokenizer = tokenizer.replace(vocabulary=vocabulary, added_tokens=added_tokens)
    return rebuild(model, grown, config=config, tokenizer=tokenizer)


def _entries_for(tokenizer: Tokenizer, words: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the vocabulary's new entries, and all the tokens that must now be found whole."""
    entries = []
    added_tokens = list(tokenizer.added_tokens)
    for word in words:
        parts = tokenizer.splitter.words(as_strings([word])).numpy()
        if not len(parts) or "\n" in word:
            raise InputError(f"{word!r} cannot be a token: it is empty, or has a line break.")
        if len(parts) == 1:
            entries.append(parts[0].decode())
            continue
        entry = word.strip()
        entries.append(entry)
        if entry not in (*tokenizer.special_tokens, *tokenizer.verbatim_tokens, *added_tokens):
            added_tokens.append(entry)
    unknown = [entry for entry in dict.fromkeys(entries) if entry not in tokenizer.ids]
    return unknown, added_tokens
