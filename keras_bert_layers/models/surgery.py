"""New models from old ones: another precision, or a larger vocabulary."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras, layers_within, ops, outside_all_scopes
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.base import blank_weights
from keras_bert_layers.models.compiling import on_tpu
from keras_bert_layers.models.encoder import Encoder, policy
from keras_bert_layers.models.task_model import OurModel, TaskModel, all_weights
from keras_bert_layers.text.tokenizer import as_strings


def rebuild(
    model: OurModel,
    weights: Mapping[str, np.ndarray] | None = None,
    options: Mapping[str, Any] | None = None,
    **encoder_changes: Any,
) -> OurModel:
    """A copy of a model, with other `Encoder` arguments, options of its task, or values of weights.

    An adapter is merged, and the whole copy can then be trained.
    """
    old, sources = model.encoder, all_weights(model)
    settings = {
        "config": old.config,
        "tokenizer": old.tokenizer,
        "pooler": any(path.startswith("pooler/") for path in sources),
        "dtype": policy(old).name,
        "unpad": old.blocks[0].unpad,
        "remat": old.remat,
        "name": old.name,
    }
    with blank_weights():
        new = Encoder(**settings | encoder_changes)
        if isinstance(model, TaskModel):
            stored = model.get_config().items()  # which has a subclass's own arguments too
            own = {k: v for k, v in stored if k not in ("format_version", "encoder")}
            new = type(model)(new, **{**own, **(options or {})})
    sources |= weights or {}
    for name, variable in all_weights(new).items():
        variable.assign(ops.convert_to_numpy(sources[name]))
    named = {id(variable) for variable in all_weights(new).values()}
    adapters = {id(x) for path, x in old.named_weights().items() if "/adapter/" in path}
    plain = [weight for weight in model.weights if id(weight) not in adapters]
    for source, variable in zip(plain, new.weights, strict=True):
        if id(variable) not in named:  # a subclass's own
            variable.assign(ops.convert_to_numpy(source))
    if not old.has_lora:
        for source, layer in zip(layers_within(model), layers_within(new), strict=True):
            layer.trainable = source.trainable  # parents come before their parts
    new.encoder.source, new.encoder.revision = old.source, old.revision
    new.encoder.provenance = old.provenance
    new.encoder.open_casing = old.open_casing
    if isinstance(model, TaskModel):
        new.take_openness_of(model)
    return new


def on_host(model: keras.Model, copy: keras.Model | None = None) -> keras.Model:
    """The model; or for one on a TPU, a copy to answer with. An earlier `copy` gets its weights.

    A TPU's variables are packed, and cannot enter the functions that answer.
    """
    if copy is model or (copy is None and not on_tpu(model)):
        return model
    ours = isinstance(model, OurModel)
    if copy is None:
        copy = outside_all_scopes(rebuild if ours else keras.models.clone_model, model)
    sources, variables = (all_weights(x).values() if ours else x.weights for x in (model, copy))
    for source, variable in zip(sources, variables, strict=True):
        variable.assign(ops.convert_to_numpy(source))
    return copy


def add_words(model: OurModel, words: Iterable[str] | str) -> OurModel:
    """Grow a model's vocabulary, so that each of some words is one token.

    The token table and the masked-LM bias grow together, and their old rows stay. A new row starts
    as the mean of the rows of the pieces that the word had.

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
    tokenizer, config = model.tokenizer, model.encoder.config
    entries, whole = [], list(tokenizer.added_tokens)
    for word in [words] if isinstance(words, str) else words:
        parts = tokenizer.splitter.words(as_strings([word])).numpy()
        if not len(parts) or "\n" in word:
            raise InputError(f"{word!r} cannot be a token: it is empty, or has a line break.")
        entries.append(parts[0].decode() if len(parts) == 1 else word.strip())
        found_whole = *tokenizer.special_tokens, *tokenizer.verbatim_tokens, *whole
        if len(parts) > 1 and entries[-1] not in found_whole:
            whole.append(entries[-1])
    entries = [entry for entry in dict.fromkeys(entries) if entry not in tokenizer.ids]
    pieces = tokenizer.split(entries, special_tokens=False).ids.to_list()

    grown = {}
    for name, weight in model.named_weights().items():
        if name in ("embedding/tokens", "mlm/bias"):
            old = ops.convert_to_numpy(weight)
            new = [old[ids].mean(0, keepdims=True) for ids in pieces]
            grown[name] = np.concatenate([old, *new])
    spare = [f"[spare{row}]" for row in range(len(tokenizer.vocabulary), config.vocab_size)]
    config = replace(config, vocab_size=config.vocab_size + len(entries))
    vocabulary = [*tokenizer.vocabulary, *spare, *entries]
    tokenizer = tokenizer.replace(vocabulary=vocabulary, added_tokens=whole)
    return rebuild(model, grown, config=config, tokenizer=tokenizer)
