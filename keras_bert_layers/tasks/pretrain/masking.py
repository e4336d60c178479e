"""Choosing and hiding tokens for the masked language model."""

import math
from dataclasses import dataclass

import numpy as np

from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.tasks.pretrain.pairs import below
from keras_bert_layers.text.tokenizer import Tokenizer

POSITION_BITS = 20
NEVER = 1 << 60  # a key or a position that sorts last
EXTRA_SLOTS = 4  # as a whole word may overshoot the quota


@dataclass(frozen=True)
class Masked:
    token_ids: np.ndarray  # (rows, length)
    positions: np.ndarray  # (rows, slots)
    targets: np.ndarray  # (rows, slots), IGNORED where a slot is unused


class Masker:
    """Chooses `rate` of the tokens. Of those, 80% become [MASK], 10% random, and 10% stay."""

    def __init__(self, tokenizer: Tokenizer, rate: float, length: int, whole_words: bool) -> None:
        if not 0 < rate < 1:
            raise InputError(f"The masking rate must be between 0 and 1, not {rate}.")
        self.rate = rate
        self.special = tokenizer.special
        self.ordinary = np.setdiff1d(np.arange(len(tokenizer.vocabulary)), self.special)
        self.allowed = np.isin(np.arange(len(tokenizer.vocabulary)), self.ordinary)
        slots = math.ceil(rate * length)
        if whole_words:
            slots += EXTRA_SLOTS
        self.slots = min(slots, length)
        self.draws = length + 2 * self.slots  # the columns of noise that a row needs

    def __call__(self, noise: np.ndarray, ids: np.ndarray, continues: np.ndarray | None) -> Masked:
        """Mask (rows, length) ids. A token that `continues` is chosen with the one before it."""
        fate, pick, order = np.split(noise, [self.slots, 2 * self.slots], axis=1)
        positions, used = self._choose(order[:, : ids.shape[1]], self.allowed.take(ids), continues)
        originals = np.take_along_axis(ids, positions, 1)
        other = self.ordinary.take(below(pick, len(self.ordinary)))
        hidden = np.where(fate < 0.8, self.special.mask, other)
        rows, slots = np.nonzero(used & (fate < 0.9))
        masked = ids.astype(np.int32)
        masked[rows, positions[rows, slots]] = hidden[rows, slots]
        targets = np.where(used, originals, IGNORED)
        return Masked(masked, positions.astype(np.int32), targets.astype(np.int32))

    def _choose(
        self, noise: np.ndarray, allowed: np.ndarray, continues: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take words in a random order for as long as that brings a row nearer to its quota.

        Returns the positions, (rows, slots) and in order, and which slots are used.
        """
        keys = self._first_keys(noise, allowed, continues)
        count = np.arange(self.slots + 1)

        # For each of those tokens, how many are taken before its word, and how many with it.
        opens_word = np.diff(keys >> POSITION_BITS, prepend=-1) != 0
        before = np.maximum.accumulate(np.where(opens_word, count, 0), axis=1)[:, :-1]
        ends = np.where(opens_word[:, 1:], count[1:], self.slots + 1)
        after = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]

        quota = self.rate * np.count_nonzero(allowed, axis=1, keepdims=True)
        nearer = ((before + after) / 2 <= quota) | (before == 0)
        keys = keys[:, :-1]
        used = nearer & (after <= self.slots) & (keys != NEVER)  # the first few
        positions = np.where(used, keys & ((1 << POSITION_BITS) - 1), NEVER)
        return np.sort(positions) * used, used

    def _first_keys(
        self, noise: np.ndarray, allowed: np.ndarray, continues: np.ndarray | None
    ) -> np.ndarray:
        """Return the keys of each row's first `slots + 1` tokens, in a random order of its words.

        A key has a draw in its high bits and a position in its low ones: sorting beats `argsort`.
        """
        position = np.arange(allowed.shape[1])
        if continues is not None:  # a word's tokens all have the draw of its first
            first = np.maximum.accumulate(np.where(continues, 0, position), axis=1)
            noise = np.take_along_axis(noise, first, 1)
        keys = np.where(allowed, (below(noise, 1 << 40) << POSITION_BITS) | position, NEVER)
        lacking = max(self.slots + 1 - len(position), 0)
        keys = np.pad(np.sort(keys), ((0, 0), (0, lacking)), constant_values=NEVER)
        return keys[:, : self.slots + 1]
