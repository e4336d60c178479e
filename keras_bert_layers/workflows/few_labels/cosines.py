"""A cosine head's layer, and its first weights: from its labels' names, and then from examples.

Every vector here is a row of length 1, or of zeros for a label that nothing is known about.
"""

import re
from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import Tensor, ops, register
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.layers.heads import Linear
from keras_bert_layers.layers.pooling import unit
from keras_bert_layers.text.sentences import HAS_CHINESE

NAME_WORTH = 8.0  # in examples
UNUSUAL = 2.0  # standard deviations above unrelated texts, from which a label is given
# Texts about nothing in particular, whose cosines with a name show what "unrelated" looks like.
UNRELATED = (
    "I went there on Tuesday and came back the next day.",
    "The second one is on the left, next to the other.",
    "We will know more once it has been looked at.",
    "That is how they have always done it.",
    "Can you tell me which one you meant?",
    "It was about three or four, if I remember correctly.",
    "She said that he had already left.",
    "Here is the rest of it.",
)
UNRELATED_CHINESE = (
    "我星期二去了那里，第二天就回来了。",
    "第二个在左边，就在另一个旁边。",
    "等看过以后我们就知道了。",
    "他们一直都是这么做的。",
    "你能告诉我你说的是哪一个吗？",
    "如果我没记错，大概是三四个。",
    "她说他已经走了。",
    "剩下的都在这里。",
)


@register
class Cosines(Linear):
    """Logits: a multiple of the cosine between a vector and each label's column, plus a bias."""

    SCALE = 20.0

    def call(self, x: Tensor) -> Tensor:
        labels = unit(ops.transpose(self.kernel))
        return self.SCALE * ops.matmul(unit(x), ops.transpose(labels)) + self.bias


def wording(name: str, description: str) -> str:
    """Return a label's description, or else its name as words. A mere number gives no text."""
    if description.strip():
        return description.strip()
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).replace("_", " ").strip()
    is_number = re.fullmatch(r"(?i)(label|class)?[\s+-]*\d[\d\s.,]*", words)
    return "" if is_number else words


def unrelated_to(wordings: Sequence[str]) -> Sequence[str]:
    """Return texts about nothing in particular, in the labels' language."""
    return UNRELATED_CHINESE if any(map(HAS_CHINESE, wordings)) else UNRELATED


def bias_for_several(names: np.ndarray, unrelated: np.ndarray) -> np.ndarray:
    """Return multi-label biases that give a label to a text unusually close to its name."""
    cosines = unrelated @ names.T
    return -Cosines.SCALE * (cosines.mean(0) + UNUSUAL * np.sqrt(cosines.var(0).mean()))


def none_logit(
    vectors: np.ndarray, marks: np.ndarray, labels: np.ndarray, bias: np.ndarray
) -> float:
    """Return the logit halfway from the examples' centre to the examples, for their labels."""
    logits = Cosines.SCALE * vectors @ labels.T + bias
    at_centre = np.broadcast_to(logits.mean(0), logits.shape)
    return float(np.average((logits + at_centre) / 2, weights=marks))


def require_names(labels: Sequence[str], names: np.ndarray) -> None:
    """Refuse to answer from names alone if some of them gave no vector."""
    blank = [quote(x) for x, vector in zip(labels, names, strict=True) if not vector.any()]
    if blank:
        raise InputError(
            f"This classifier has seen no examples, and each of these says nothing about a class: "
            f"{first_few(blank)}. It is a number, or the model cannot read it or tell it from "
            f"another. Name or describe them in {argument('labels')}, in a language of the "
            "model's, or train it first."
        )


def from_examples(
    names: np.ndarray, vectors: np.ndarray, marks: np.ndarray, shares: np.ndarray, several: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's vector and bias. A name counts as much as `NAME_WORTH` examples.

    All names have much in common, and so have all texts. Only what sets a label apart is kept.

    Args:
        marks: (examples, labels), with 1 where an example has a label.
        shares: of all the training rows, those that have each label.
    """
    centre = vectors.mean(0)
    known = np.count_nonzero(names, axis=1) > 0
    apart = names
    if known.sum() > 1:
        apart = names - names[known].mean(0)
    labels = NAME_WORTH * apart * known[:, None] + marks.T @ (vectors - centre)
    labels /= np.maximum(np.linalg.norm(labels, axis=1, keepdims=True), 1e-12)
    prior = np.log(shares / (1 - shares) if several else shares)
    return labels, prior - Cosines.SCALE * labels @ centre
