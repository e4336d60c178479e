"""SQuAD's exact match and F1 (Rajpurkar et al. 2016), by character for Chinese."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

from keras_bert_layers.metrics.classes import f1_report
from keras_bert_layers.text.sentences import CHINESE

_CHINESE = re.compile(f"[{CHINESE}]")


def answer_scores(predicted: str, answers: Sequence[str], chinese: bool) -> tuple[float, float]:
    """Compute exact match and F1, each against the reference answer that gives the best score."""
    guess = _units(predicted, chinese)
    references = [_units(answer, chinese) for answer in answers]
    references = [units for units in references if units]
    if not references:  # the question is unanswerable, so the right answer is empty
        references = [[]]
    if guess in references:
        return 1.0, 1.0
    return 0.0, max(_overlap_f1(guess, units) for units in references)


def _overlap_f1(guess: list[str], reference: list[str]) -> float:
    common = (Counter(guess) & Counter(reference)).total()
    return f1_report(common, len(guess), len(reference))["f1"]


def _units(text: str, chinese: bool) -> list[str]:
    """Normalise an answer, and split it into words or Chinese characters."""
    text = text.lower().translate(dict.fromkeys(map(ord, string.punctuation)))
    if chinese:
        text = "".join(c for c in text if not unicodedata.category(c).startswith("P"))
        return _CHINESE.sub(r" \g<0> ", text).split()
    return re.sub(r"\b(a|an|the)\b", " ", text).split()
