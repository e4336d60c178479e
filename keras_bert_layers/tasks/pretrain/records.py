"""The TFRecords of Google's `create_pretraining_data.py`: pairs already drawn and masked."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import (
    WHOLE,
    Buckets,
    Dataset,
    Share,
    check_slots,
    padded,
    ready_for_fit,
)
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.fitting.python_ops import call_python
from keras_bert_layers.io.places import Place
from keras_bert_layers.tasks.pretrain.record_index import BLOCK, WINDOW, RecordIndex
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.tf_io.records import first_example

INPUTS = {"token_ids": "input_ids", "segment_ids": "segment_ids", "padding_mask": "input_mask"}
MASKS = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
FEATURES = (*INPUTS.values(), *MASKS, "next_sentence_labels")


def is_record_file(path: Place) -> bool:
    """Whether a file holds such records. Any other TFRecord file is a table of texts."""
    example = first_example(path)
    if example is None:
        return False
    features = example.features.feature
    return "input_ids" in features and ("text" not in features or MASKS[0] in features)


def for_fit(batches: Dataset, batch_size: int, buckets: Buckets, max_length: int) -> Dataset:
    """Cut batches, in which every row has the full length, to their longest row or its bucket."""

    def trim(inputs: Tensors, targets: Tensors) -> tuple[Tensors, Tensors]:
        longest = tf.reduce_max(tf.reduce_sum(inputs["padding_mask"], axis=1))
        return inputs | {name: inputs[name][:, :longest] for name in INPUTS}, targets

    per_token = dict.fromkeys(batches.element_spec[1], False)
    return ready_for_fit(padded(batches.map(trim), batch_size, buckets, max_length, per_token))


class Records:
    """Batches from some TFRecord files, which must all have rows of one length."""

    def __init__(
        self, model: keras.Model, files: Sequence[Place], folder: Place, steps: int | None
    ) -> None:
        self.nsp = model.nsp
        self.steps = steps
        self.sizes = _sizes(model, files[0])
        for path in files[1:]:
            if _sizes(model, path) != self.sizes:
                raise InputError(f"{path} was made with other lengths than {files[0]}.")
        self.max_length = self.sizes["input_ids"]
        self.mean_length = self.max_length
        self.index = RecordIndex(files, folder)
        self.size = self.index.size

    def epoch(self, batch_size: int, seed: int | None, buckets: Buckets = None) -> Dataset:
        rows = self.steps * batch_size if self.steps else self.index.size
        if seed is None:
            rows = min(rows, self.index.size)
        starts = tf.data.Dataset.range(0, rows, batch_size)

        def parts_of_epoch(key: tf.Tensor) -> Dataset:
            return starts.map(lambda start: (key, start, tf.minimum(start + batch_size, rows)))

        keys = tf.data.Dataset.random(seed or 0, rerandomize_each_iteration=True).take(1)
        parts = keys.flat_map(parts_of_epoch)
        parts = parts.apply(tf.data.experimental.assert_cardinality(len(starts)))
        return self._load(parts, seed is not None, min(batch_size, rows), batch_size, buckets)

    def stream(
        self, batch_size: int, seed: int, start: int, buckets: Buckets = None, share: Share = WHOLE
    ) -> Dataset:
        starts = share.starts(batch_size)

        def part(number: tf.Tensor) -> tuple[int, tf.Tensor, tf.Tensor]:
            step = number // len(starts)
            replica = number % len(starts)
            first = step * batch_size + starts.start + replica * starts.step
            return seed, first, first + starts.step

        parts = tf.data.Dataset.counter(start * len(starts)).map(part)
        return self._load(parts, True, batch_size, starts.step, buckets)

    def _load(
        self, parts: Dataset, shuffled: bool, most: int, rows: int, buckets: Buckets
    ) -> Dataset:
        """`parts` has a seed for each batch, and the bounds of its records in that seed's order."""
        check_slots(most, self.max_length)
        spec = {}
        for name, size in self.sizes.items():
            dtype = tf.float32 if name == "masked_lm_weights" else tf.int64
            spec[name] = tf.io.FixedLenFeature([size], dtype)

        def read(seed: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
            records = self.index.read(int(seed) if shuffled else None, int(start), int(stop))
            return np.array(records, object)

        def parse(records: tf.Tensor) -> tuple[Tensors, Tensors]:
            parsed = tf.io.parse_example(tf.ensure_shape(records, [None]), spec)
            features = {name: tf.cast(values, tf.int32) for name, values in parsed.items()}
            inputs = {ours: features[theirs] for ours, theirs in INPUTS.items()}
            inputs["mask_positions"] = features["masked_lm_positions"]
            used = features["masked_lm_weights"] > 0
            targets = {"mlm_logits": tf.where(used, features["masked_lm_ids"], IGNORED)}
            if self.nsp:
                targets["nsp_logits"] = features["next_sentence_labels"][:, 0]
            return inputs, targets

        records = parts.map(lambda *part: call_python(read, part, tf.string))
        ahead = records.prefetch(max(BLOCK * WINDOW // rows, 1))  # while the next window is read
        return for_fit(ahead.map(parse, tf.data.AUTOTUNE), rows, buckets, self.max_length)


def _sizes(model: keras.Model, path: Place) -> dict[str, int]:
    """Return the length of each feature in a file's first record, which must suit the model."""
    example = first_example(path)
    if example is None:
        raise InputError(f"{path} is not a TFRecord file, or is corrupt.")
    features = example.features.feature
    missing = [name for name in FEATURES if name not in features]
    if missing:
        raise InputError(f"{path}, record 1: it lacks the features {', '.join(missing)}.")
    ids = features["input_ids"].int64_list.value
    config = model.encoder.config
    if ids[0] != model.tokenizer.special.cls or max(ids) >= config.vocab_size:
        raise InputError(f"{path}, record 1: it was made with another vocabulary than the model's.")
    if len(ids) > config.max_positions:
        raise InputError(
            f"{path} has rows of {len(ids)} tokens; the model takes {config.max_positions}."
        )
    return {
        name: len(features[name].int64_list.value or features[name].float_list.value)
        for name in FEATURES
    }
