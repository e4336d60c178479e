"""The `tf.data` pipeline of any task."""

import logging
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_bert_layers import tasks
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


def dataset(
    model: Any,
    *,
    batch_size: int = 32,
    shuffle: bool = True,
    seed: int = 0,
    buckets: Sequence[int] | None = None,
    **columns: Any,
) -> tf.data.Dataset:
    """Batches for `model.fit` and `model.evaluate`, each padded to its longest row.

    The columns depend on the model:

    - Classifier: `text`, `labels`, and perhaps `text_pair` and `class_weights`.
    - Tagger: `words` and `tags`, a list of each for every sentence.
    - QuestionAnswerer: `question`, `context` and `answers`, each `(text, start)` or None.
    - Pretrainer: `corpus` (files, folders or globs), `steps` and `store`, the folder to tokenize
      into; perhaps `max_length`, `mask_rate` and `whole_words`.

    Args:
        batch_size: the global one, which a strategy divides among its replicas.
        buckets: pad to these lengths and to full batches, as XLA and TPUs need.
    """
    if not isinstance(model, tasks.TaskModel) or model.default_loss()[0] is None:
        raise InputError(f"There is no training data for a {type(model).__name__}.")
    check_batch_size(batch_size, model.distribute_strategy)
    return examples_for(model, columns).once(batch_size, seed if shuffle else None, buckets)


def examples_for(model: Any, columns: dict[str, Any]) -> Any:
    examples = tasks.module(model.TASK, "examples").examples(model, **columns)
    if isinstance(examples, Examples):
        if examples.truncated:
            counts = f"{examples.truncated:,} of {len(examples):,}"
            log.warning("%s rows were truncated to %d tokens.", counts, model.max_length)
        ids = examples.token_ids.values
        unknown = int(tf.math.count_nonzero(ids == model.tokenizer.special.unk))
        warn_of_unknown(model.tokenizer, unknown / max(len(ids) - 2 * len(examples), 1))
    return examples


def check_batch_size(batch_size: int, strategy: tf.distribute.Strategy) -> None:
    replicas = strategy.num_replicas_in_sync
    if batch_size < 1 or batch_size % replicas:
        raise InputError(
            f"A batch size of {batch_size} cannot be divided among {replicas} replicas. "
            f"Use a multiple of {replicas}."
        )


def warn_of_unknown(tokenizer: Tokenizer, rate: float) -> None:
    if rate > 0.01:
        hint = "Is it meant for this language?"
        if not tokenizer.lowercase and "A" not in tokenizer.ids:
            hint = "It has no capitals: try --lowercase, or kbl.load(..., lowercase=True)."
        log.warning("%.1f%% of the tokens are [UNK] in this vocabulary. %s", 100 * rate, hint)
