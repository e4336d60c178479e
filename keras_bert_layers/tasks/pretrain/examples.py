"""Pretraining batches. Each is drawn and masked afresh, as a pure function of seed and step."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.data.corpus import are_documents, write_documents
from keras_bert_layers.data.memory import as_list
from keras_bert_layers.data.opening import is_file
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.batching import WHOLE, Buckets, Dataset, Share, check_slots
from keras_bert_layers.fitting.python_ops import call_python
from keras_bert_layers.io.places import PathLike, Place, lasting_folder, place_of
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
from keras_bert_layers.tasks.task import Tensors

log = logging.getLogger(__name__)

DEFAULT_LENGTH = 128
# Steps are drawn together until they have this many slots. NumPy then works long enough without
# Python's lock for several threads to gain, and its arrays still fit in a core's cache.
BLOCK_SLOTS = 1 << 17

Arrays = dict[str, np.ndarray]


def examples(
    model: keras.Model,
    *,
    corpus: object = None,
    text: Sequence[object] | None = None,
    store: PathLike | Url | None = None,
    steps: int | None = None,
    max_length: int | None = None,
    mask_rate: float = MASK_RATE,
    whole_words: bool = False,
    encoding: str | None = None,
    column: str | int | None = None,
) -> Sampler | Records:
    """Return a Pretrainer's training data. `kbl.dataset` explains the keywords.

    Without `steps`, an epoch has about as many tokens as the corpus.
    """
    if (corpus is None) == (text is None):
        raise InputError(
            "Give either `corpus=`, which names files, or `text=`, a list of documents."
        )
    folder = lasting_folder() if store is None else place_of(store)
    files = find_corpus(_sources(corpus, text, encoding, column), folder)
    is_tokenized = files[0].is_dir()
    if not is_tokenized and is_record_file(files[0]):
        if column is not None:
            raise InputError(f"{argument('column')} is for tables, and these files are TFRecords.")
        records = Records(model, files, folder, steps)
        changed = {
            "mask_rate": mask_rate != MASK_RATE,
            "whole_words": whole_words,
            "encoding": bool(encoding),
            "max_length": max_length not in (None, records.max_length),
        }
        _refuse_unused(changed, "TFRecords are already cut and masked")
        log.info("Reading TFRecords, whose lengths, pairs and masks are fixed.")
        return records

    positions = model.encoder.config.max_positions
    max_length = max_length or min(DEFAULT_LENGTH, positions)
    if not 8 <= max_length <= positions:
        raise InputError(f"The maximum length must be from 8 to {positions}, not {max_length}.")
    if is_tokenized:
        keywords = {"store": store, "encoding": encoding, "column": column}
        given = {name: value is not None for name, value in keywords.items()}
        _refuse_unused(given, f"{files[0]} is tokenized already")
        tokens = Store(files)
        tokens.require(model.tokenizer)
    else:
        column = None if column is None else str(column)
        tokens = prepare(files, model.tokenizer, folder, encoding, column)
    counts = (f"{tokens.facts[name]:,} {name}" for name in ("documents", "sentences", "tokens"))
    log.info("The corpus has %s; %.2f%% are [UNK].", ", ".join(counts), 100 * tokens.unknown_rate)
    warn_of_unknown(model.tokenizer, tokens.unknown_rate)
    return Sampler(model, tokens, steps, max_length, mask_rate, whole_words)


def _sources(
    corpus: object, text: object, encoding: str | None, column: str | int | None
) -> Sequence[PathLike | Place]:
    """Return the corpus's files, folders and globs. Documents in memory are written to a file."""
    if is_file(corpus):
        sources = [corpus]
    else:
        sources = as_list(text if corpus is None else corpus)
    if corpus is not None and not are_documents(sources):
        return sources
    for name, value in {"encoding": encoding, "column": column}.items():
        if value:
            raise InputError(f"{argument(name)} is for files, and these documents are text.")
    return [write_documents(sources, lasting_folder() / "documents.jsonl")]


def _refuse_unused(given: Mapping[str, bool], reason: str) -> None:
    for name, is_given in given.items():
        if is_given:
            raise InputError(f"{reason}, so {argument(name)} has no use.")


class Sampler:
    """Draws rows from a tokenized corpus, and masks them."""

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
        tokenizer = model.tokenizer
        self.store = store
        self.steps = steps
        self.max_length = max_length
        self.mean_length = max_length
        self.nsp = model.nsp
        self.special = tokenizer.special
        self.segments = tokenizer.template.segments
        self.room = tokenizer.template.room(max_length, pair=model.nsp)
        self.masker = Masker(tokenizer, mask_rate, max_length, whole_words)
        self.whole_words = whole_words
        # The tokens that may be masked together with the one before them.
        self.joinable = np.full(len(tokenizer.vocabulary), whole_words)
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
            self.joinable &= ~chinese_tokens(tokenizer)

    @property
    def size(self) -> float:
        """How many rows the corpus would fill."""
        return self.store.size / self.max_length

    def noise(self, seed: int, step: int, first: int, rows: int) -> np.ndarray:
        """Return the uniform draws of some of a step's rows, and skip those of the rows before."""
        width = pairs.DRAWS + self.masker.draws
        bits = np.random.PCG64([seed, step]).advance(first * width)
        return np.random.Generator(bits).random((rows, width))

    def rows(self, text: Tokenized, noise: np.ndarray) -> tuple[Arrays, Arrays]:
        """Return inputs and targets of the full length, with a row for each row of noise."""
        if self.nsp:
            a, b, is_random = pairs.draw_pair(text, noise, self.room)
        else:
            a = b = pairs.draw_text(text, noise, self.room)
        slots = np.arange(self.max_length, dtype=np.int32)
        middle = (a.size + 2).astype(np.int32)  # after the first [SEP]
        end = middle
        if self.nsp:
            end = (middle + b.size + 1).astype(np.int32)
        in_second = slots >= middle[:, None]
        real = slots < end[:, None]

        # A code is twice the id, and one more for a token that continues a word.
        offset = np.where(in_second, (b.start - middle)[:, None], (a.start - 1)[:, None])
        codes = text.tokens.take(offset + slots, mode="clip")
        codes = np.where(real, codes, 2 * self.special.pad)
        row = np.arange(len(noise))
        codes[:, 0] = 2 * self.special.cls
        codes[row, middle - 1] = 2 * self.special.sep
        codes[row, end - 1] = 2 * self.special.sep
        ids = (codes >> 1).astype(np.int32)
        continues = None
        if self.whole_words:
            continues = (codes & 1 > 0) & self.joinable.take(ids)

        masked = self.masker(noise[:, pairs.DRAWS :], ids, continues)
        inputs = {
            "token_ids": masked.token_ids,
            "segment_ids": (in_second & real & self.segments).astype(np.int32),
            "padding_mask": real.astype(np.int32),
            "mask_positions": masked.positions,
        }
        targets = {"mlm_logits": masked.targets}
        if self.nsp:
            targets["nsp_logits"] = is_random.astype(np.int32)
        return inputs, targets

    def epoch(self, batch_size: int, seed: int | None, buckets: Buckets = None) -> Dataset:
        count = self.steps or -(-self.store.size // (batch_size * self.max_length))
        if seed is None:
            return self._load(_in_order(0).take(count), batch_size, 0, buckets)

        def with_first_key(
            first: tf.Tensor, step: tuple[tf.Tensor, tf.Tensor]
        ) -> tuple[tf.Tensor, tf.Tensor]:
            """An epoch's first key also orders its windows."""
            number, key = step
            first = tf.where(number == 0, key, first)
            return first, tf.stack([key, first, number])

        keys = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).take(count)
        steps = keys.enumerate().scan(np.int64(0), with_first_key)
        return self._load(steps, batch_size, seed, buckets)

    def stream(
        self, batch_size: int, seed: int, start: int, buckets: Buckets = None, share: Share = WHOLE
    ) -> Dataset:
        return self._load(_in_order(seed, start), batch_size, seed, buckets, share)

    def _load(
        self, steps: Dataset, batch_size: int, seed: int, buckets: Buckets, share: Share = WHOLE
    ) -> Dataset:
        """Make batches. Each step is its noise's key, the seed of its windows, and its number."""
        check_slots(batch_size, self.max_length)
        starts = share.starts(batch_size)
        per_replica = starts.step
        own_rows = starts.stop - starts.start
        per_window = -(-self.store.size // (self.store.windows * batch_size * self.max_length))
        structure = self.rows(self.store.window(seed, 0), self.noise(seed, 0, 0, 1))
        shapes = [(None, per_replica, *array.shape[1:]) for array in tf.nest.flatten(structure)]

        def window_of(step: list[int]) -> tuple[int, int]:
            _, order_seed, number = step
            if self.store.windows == 1:
                return order_seed, 0
            return order_seed, number // per_window

        def draw(block: np.ndarray) -> list[np.ndarray]:
            parts = []
            for window, alike in groupby(block.tolist(), window_of):
                noises = [self.noise(seed, key, starts.start, own_rows) for key, _, _ in alike]
                rows = self.rows(self.store.window(*window), np.concatenate(noises))
                parts.append(tf.nest.flatten(rows))
            joined = map(np.concatenate, zip(*parts, strict=True))
            return [array.reshape(-1, per_replica, *array.shape[1:]) for array in joined]

        def load(block: tf.Tensor) -> tuple[Tensors, Tensors]:
            flat = call_python(draw, [block], [tf.int32] * len(shapes))
            return tf.nest.pack_sequence_as(structure, [*map(tf.ensure_shape, flat, shapes)])

        blocks = steps.batch(max(BLOCK_SLOTS // (own_rows * self.max_length), 1))
        batches = blocks.map(load, tf.data.AUTOTUNE).unbatch()
        count = int(steps.cardinality())
        if count > 0:
            batches = batches.apply(tf.data.experimental.assert_cardinality(count))
        return for_fit(batches, per_replica, buckets, self.max_length)


def _in_order(seed: int, start: int = 0) -> Dataset:
    """Return endless steps, each of which has its number as its key."""
    return tf.data.Dataset.counter(start).map(lambda number: tf.stack([number, seed, number]))
