"""Pretraining batches. Each is drawn and masked afresh, as a pure function of seed and step."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.data.corpus import are_documents, write_documents
from keras_bert_layers.data.memory import as_list
from keras_bert_layers.data.opening import is_file
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.batching import WHOLE, Buckets, Dataset, Share, check_slots
from keras_bert_layers.fitting.python_ops import call_python
from keras_bert_layers.io.places import PathLike, lasting_folder, place_of
from keras_bert_layers.io.remote import Url
from keras_bert_layers.tasks.lost_text import warn_of_unknown
from keras_bert_layers.tasks.pretrain import pairs
from keras_bert_layers.tasks.pretrain.encoding import chinese_tokens
from keras_bert_layers.tasks.pretrain.masking import Masker
from keras_bert_layers.tasks.pretrain.options import MASK_RATE
from keras_bert_layers.tasks.pretrain.records import Records, for_fit, is_record_file
from keras_bert_layers.tasks.pretrain.shards import Tokenized
from keras_bert_layers.tasks.pretrain.store import Store, find_corpus
from keras_bert_layers.tasks.pretrain.tokenizing import prepare

log = logging.getLogger(__name__)

DEFAULT_LENGTH = 128
# Steps are drawn together until they have this many slots. NumPy then works long enough without
# Python's lock for several threads to gain, and its arrays still fit in a core's cache.
BLOCK_SLOTS = 1 << 17


def examples(
    model: keras.Model,
    *,
    corpus: Any = None,
    text: Sequence[Any] | None = None,
    store: PathLike | Url | None = None,
    steps: int | None = None,
    max_length: int | None = None,
    mask_rate: float = MASK_RATE,
    whole_words: bool = False,
    encoding: str | None = None,
    column: str | int | None = None,
) -> Sampler | Records:
    """Without `steps`, an epoch has about as many tokens as the corpus."""
    if (corpus is None) == (text is None):
        raise InputError(
            "Give either `corpus=`, which names files, or `text=`, a list of documents."
        )
    folder = lasting_folder() if store is None else place_of(store)
    sources = [corpus] if is_file(corpus) else as_list(text if corpus is None else corpus)
    if corpus is None or are_documents(sources):
        if stray := (encoding and "encoding") or (column and "column"):
            raise InputError(f"{argument(stray)} is for files, and these documents are text.")
        sources = [write_documents(sources, lasting_folder() / "documents.jsonl")]
    files = find_corpus(sources, folder)
    if not (tokenized := files[0].is_dir()) and is_record_file(files[0]):
        if column is not None:
            raise InputError(f"{argument('column')} is for tables, and these files are TFRecords.")
        changes = {"mask_rate": mask_rate != MASK_RATE, "whole_words": whole_words}
        changes["encoding"] = bool(encoding)
        records = Records(model, files, folder, steps)
        changes["max_length"] = max_length not in (None, records.max_length)
        if stray := next((name for name, changed in changes.items() if changed), None):
            raise InputError(
                f"TFRecords are already cut and masked, so {argument(stray)} has no use."
            )
        log.info("Reading TFRecords, whose lengths, pairs and masks are fixed.")
        return records
    positions = model.encoder.config.max_positions
    max_length = max_length or min(DEFAULT_LENGTH, positions)
    if not 8 <= max_length <= positions:
        raise InputError(f"The maximum length must be from 8 to {positions}, not {max_length}.")
    if not tokenized:
        column = None if column is None else str(column)
        tokens = prepare(files, model.tokenizer, folder, encoding, column)
    else:
        given = {"store": store, "encoding": encoding, "column": column}
        if stray := next((name for name, value in given.items() if value is not None), None):
            raise InputError(f"{files[0]} is tokenized already, so {argument(stray)} has no use.")
        (tokens := Store(files)).require(model.tokenizer)
    found = (f"{tokens.facts[name]:,} {name}" for name in ("documents", "sentences", "tokens"))
    log.info("The corpus has %s; %.2f%% are [UNK].", ", ".join(found), 100 * tokens.unknown_rate)
    warn_of_unknown(model.tokenizer, tokens.unknown_rate)
    return Sampler(model, tokens, steps, max_length, mask_rate, whole_words)


class Sampler:
    def __init__(
        self,
        model: keras.Model,
        store: Store,
        steps: int | None,
        max_length: int,
        mask_rate: float,
        whole_words: bool,
    ) -> None:
        if model.nsp:
            pairs.check_pairs_possible(store)
        self.store, self.steps, self.max_length, self.nsp = store, steps, max_length, model.nsp
        self.mean_length = max_length
        self.special, self.segments = model.tokenizer.special, model.tokenizer.template.segments
        self.room = model.tokenizer.template.room(max_length, pair=model.nsp)
        self.masker = Masker(model.tokenizer, mask_rate, max_length, whole_words)
        # The tokens that may be masked together with the one before them.
        self.joinable = np.full(len(model.tokenizer.vocabulary), whole_words)
        self.whole_words = whole_words
        if whole_words and store.unsegmented:
            if 2 * store.facts["chinese"] > store.size:
                raise InputError(
                    "The Chinese text has no spaces between words, so it has no whole words to "
                    f"mask. Segment it, as in 我们 喜欢 图书馆, or leave out "
                    f"{argument('whole_words', True)}."
                )
            log.warning(
                "The Chinese text has no spaces between words, so whole-word masking will take "
                "single characters. Segment it first, as in 我们 喜欢 图书馆."
            )
            self.joinable &= ~chinese_tokens(model.tokenizer)

    @property
    def size(self) -> float:
        """How many rows the corpus would fill."""
        return self.store.size / self.max_length

    def noise(self, seed: int, step: int, first: int, rows: int) -> np.ndarray:
        """The uniform draws of some of a step's rows. Those of the rows before are skipped."""
        width = pairs.DRAWS + self.masker.draws
        bits = np.random.PCG64([seed, step]).advance(first * width)
        return np.random.Generator(bits).random((rows, width))

    def rows(self, text: Tokenized, noise: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
        """Inputs and targets of the full length, a row for each row of noise."""
        if self.nsp:
            a, b, labels = pairs.draw_pair(text, noise, self.room)
        else:
            a = b = pairs.draw_text(text, noise, self.room)
        slots, row = np.arange(self.max_length, dtype=np.int32), np.arange(len(noise))
        middle = (a.size + 2).astype(np.int32)  # after the first [SEP]
        end = (middle + b.size + 1).astype(np.int32) if self.nsp else middle
        second, real = slots >= middle[:, None], slots < end[:, None]
        offset = np.where(second, (b.start - middle)[:, None], (a.start - 1)[:, None])
        codes = text.tokens.take(offset + slots, mode="clip")
        codes = np.where(real, codes, 2 * self.special.pad)
        codes[:, 0] = 2 * self.special.cls
        codes[row, middle - 1] = codes[row, end - 1] = 2 * self.special.sep

        ids = (codes >> 1).astype(np.int32)
        continues = (codes & 1 > 0) & self.joinable.take(ids) if self.whole_words else None
        masked = self.masker(noise[:, pairs.DRAWS :], ids, continues)
        x = {
            "token_ids": masked.token_ids,
            "segment_ids": np.int32(second & real & self.segments),
            "padding_mask": np.int32(real),
            "mask_positions": masked.positions,
        }
        nsp = {"nsp_logits": np.int32(labels)} if self.nsp else {}
        return x, {"mlm_logits": masked.targets} | nsp

    def epoch(self, batch_size: int, seed: int | None, buckets: Buckets = None) -> Dataset:
        count = self.steps or -(-self.store.size // (batch_size * self.max_length))
        if seed is None:
            return self._load(_in_order(0).take(count), batch_size, 0, buckets)

        def place(first: tf.Tensor, step: tuple[tf.Tensor, tf.Tensor]) -> tuple[Any, Any]:
            """A pass's first key also orders its windows."""
            at, key = step
            first = tf.where(at == 0, key, first)
            return first, tf.stack([key, first, at])

        keys = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).take(count)
        steps = keys.enumerate().scan(np.int64(0), place)
        return self._load(steps, batch_size, seed, buckets)

    def stream(
        self, batch_size: int, seed: int, start: int, buckets: Buckets = None, share: Share = WHOLE
    ) -> Dataset:
        return self._load(_in_order(seed, start), batch_size, seed, buckets, share)

    def _load(
        self, steps: Dataset, batch_size: int, seed: int, buckets: Buckets, share: Share = WHOLE
    ) -> Dataset:
        """A step is the key of its noise, the seed of the windows' order, and its own number."""
        check_slots(batch_size, self.max_length)
        starts = share.starts(batch_size)
        each, own = starts.step, starts.stop - starts.start
        per_window = -(-self.store.size // (self.store.windows * batch_size * self.max_length))
        structure = self.rows(self.store.window(seed, 0), self.noise(seed, 0, 0, 1))
        shapes = [(None, each, *x.shape[1:]) for x in tf.nest.flatten(structure)]

        def window_of(step: list[int]) -> tuple[int, int]:
            return step[1], step[2] // per_window if self.store.windows > 1 else 0

        def draw(block: np.ndarray) -> list[np.ndarray]:
            parts = []
            for window, alike in groupby(block.tolist(), window_of):
                noise = np.concatenate([self.noise(seed, x[0], starts.start, own) for x in alike])
                parts.append(tf.nest.flatten(self.rows(self.store.window(*window), noise)))
            joined = map(np.concatenate, zip(*parts, strict=True))
            return [x.reshape(-1, each, *x.shape[1:]) for x in joined]

        def load(block: tf.Tensor) -> Any:
            flat = call_python(draw, [block], [tf.int32] * len(shapes))
            return tf.nest.pack_sequence_as(structure, [*map(tf.ensure_shape, flat, shapes)])

        blocks = steps.batch(max(BLOCK_SLOTS // (own * self.max_length), 1))
        batches = blocks.map(load, tf.data.AUTOTUNE).unbatch()
        if (count := int(steps.cardinality())) > 0:
            batches = batches.apply(tf.data.experimental.assert_cardinality(count))
        return for_fit(batches, each, buckets, self.max_length)


def _in_order(seed: int, start: int = 0) -> Dataset:
    return tf.data.Dataset.counter(start).map(lambda at: tf.stack([at, seed, at]))
