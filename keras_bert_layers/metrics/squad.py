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
    """Exact match and F1, each against the reference answer that suits it best."""
    guess = _units(predicted, chinese)
    references = [units for answer in answers if (units := _units(answer, chinese))] or [[]]
    if guess in references:
        return 1.0, 1.0
    shared = [((Counter(guess) & Counter(units)).total(), len(units)) for units in references]
    return 0.0, max(f1_report(common, len(guess), size)["f1"] for common, size in shared)


def _units(text: str, chinese: bool) -> list[str]:
    text = text.lower().translate(dict.fromkeys(map(ord, string.punctuation)))
    if chinese:
        text = "".join(c for c in text if not unicodedata.category(c).startswith("P"))
        return _CHINESE.sub(r" \g<0> ", text).split()
    return re.sub(r"\b(a|an|the)\b", " ", text).split()
