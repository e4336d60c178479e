"""Whether a score is better when it is lower, or when it is higher."""

import re
from collections.abc import Mapping
from typing import Literal

Direction = Literal["min", "max"]  # as the `mode` of Keras's callbacks spells it

LOWER = "loss error mae mape mse rmse perplexity crossentropy distance divergence cer wer"
HIGHER = (
    "accuracy precision recall f1 match coverage agreement auc mcc "
    "pearson spearman correlation r2 ndcg mrr map"
)
BY_WORD: dict[str, Direction] = {}
BY_WORD |= dict.fromkeys(LOWER.split(), "min")
BY_WORD |= dict.fromkeys(HIGHER.split(), "max")


def direction_of(score: str, declared: Mapping[str, Direction]) -> Direction | None:
    """Return the direction that a task has `declared` for a score, or else the usual one.

    The last known word of the name decides, as in `mlm_loss` and `ndcg_at_10`. With none, the
    direction is not known.
    """
    if score in declared:
        return declared[score]
    for word in reversed(re.split(r"[\W_]", score.lower())):
        if word in BY_WORD:
            return BY_WORD[word]
    return None
