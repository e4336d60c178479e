import logging
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from keras_bert_layers.backend import Tensor, register, tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import BinaryCrossEntropy, CrossEntropy, SquaredError
from keras_bert_layers.layers.base import set_untracked
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.windows import PoolWindows, SplitWindows
from keras_bert_layers.models.encoder import Encoder, token_inputs
from keras_bert_layers.tasks import base
from keras_bert_layers.tasks.classify import long_texts as long
from keras_bert_layers.tasks.spec import Tensors

log = logging.getLogger(__name__)

LOSSES = {
    "multi-class": CrossEntropy,
    "multi-label": BinaryCrossEntropy,
    "regression": SquaredError,
}


def gives_odds(model: Any) -> bool:
    """Whether a model's one output is the logit of a probability."""
    return bool(model.sigmoid or model.logit)


@register
class Classifier(base.TaskModel):
    """Logits (batch, labels) from the pooled [CLS] state.

    Args:
        encoder: the body, whose weights are shared and not copied.
        labels: their names, or how many there are. Regression needs none.
        kind: "multi-class", "multi-label" or "regression". By default multi-class, or
            regression when there are fewer than two labels.
        pairs: whether every row must have a `text_pair`.
        dropout: before the last layer; by default the encoder's.
        max_length: the tokens that a row is cut to; by default the tokenizer's.
        sigmoid: for regression, whether `score` is the sigmoid of the output, as in some rerankers.
        logit: for regression, whether the output is a logit that `score` gives raw, as in other
            rerankers. With this or `sigmoid`, it trains by cross-entropy on labels from 0 to 1.
        long_texts: what is read of a longer text: its "start", its two "ends", or all of it, in
            "windows" whose logits are pooled.
        temperature: what answers divide the logits by, before they become scores.
        thresholds: for multi-label, the score from which each label is given; by default 0.5.
        **kwargs: as for `keras.Model`, such as `name`.

    Example:
        >>> model = kbl.Classifier(encoder, ["negative", "neutral", "positive"])
        >>> model(model.tokenizer(["Good tea.", "Bad tea."])).shape
        TensorShape([2, 3])
    """

    TASK = "classify"
    UNLESS_SET: ClassVar = {
        "sigmoid": False,
        "logit": False,
        "long_texts": "start",
        "temperature": 1.0,
        "thresholds": None,
    }
    OPTIONS = ("labels", "kind", "pairs", "dropout", *UNLESS_SET)

    def __init__(
        self,
        encoder: Encoder,
        labels: Sequence[Any] | int | None = None,
        *,
        kind: str | None = None,
        pairs: bool = False,
        dropout: float | None = None,
        max_length: int | None = None,
        sigmoid: bool = False,
        logit: bool = False,
        long_texts: str = "start",
        temperature: float = 1.0,
        thresholds: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        names = base.label_names(["score"] if labels is None else labels)
        kind = kind or ("multi-class" if len(names) > 1 else "regression")
        if kind not in LOSSES:
            raise InputError(f"kind must be one of {tuple(LOSSES)}, not {kind!r}.")
        if kind != "multi-label" and (kind == "regression") != (len(names) == 1):
            raise InputError(f"A {kind} model cannot have {len(names)} labels.")
        if (sigmoid or logit) and kind != "regression":
            raise InputError(f"{'sigmoid' if sigmoid else 'logit'} is for regression, not {kind}.")
        if long_texts not in long.WAYS:
            raise InputError(f"long_texts must be one of {long.WAYS}, not {long_texts!r}.")
        if not temperature > 0 or (temperature != 1 and kind == "regression"):
            raise InputError("temperature is a positive number, for a model that has classes.")
        if thresholds is not None:
            thresholds = [float(value) for value in thresholds]
            if kind != "multi-label" or len(thresholds) != len(names):
                raise InputError("thresholds are for multi-label, with one for each label.")

        inputs = rows = token_inputs()
        if long_texts == "windows":
            size, mask = self._length_for(encoder, max_length), inputs["padding_mask"]
            rows = {k: SplitWindows(size, name=f"{k}_windows")(x, mask) for k, x in inputs.items()}
        first = base.encode(encoder, rows, first_only=True)
        pooler, output = base.pooler_of(encoder), base.new_logits(encoder, len(names), "classifier")
        rate = encoder.config.dropout if dropout is None else dropout
        logits = output(Dropout(rate, dtype=base.policy(encoder))(pooler(first)))
        if long_texts == "windows":
            logits = PoolWindows(size, kind == "regression", dtype="float32")(logits, mask)

        base.announce_new(encoder, "classifier", logging.INFO)
        head = {"pooler": pooler, "classifier": output}
        options = {"labels": names, "kind": kind, "pairs": pairs, "dropout": dropout}
        options |= {"sigmoid": sigmoid, "logit": logit, "long_texts": long_texts}
        options |= {"temperature": float(temperature), "thresholds": thresholds}
        super().__init__(encoder, head, options, max_length, (inputs, logits), **kwargs)

    def _encode(self, text: Any, text_pair: Any) -> tuple[Tensors, Tensor]:
        way = self.long_texts
        inputs, owner, cut = long.read(self.tokenizer, text, text_pair, self.max_length, way)
        return long.end_to_end(inputs, owner, tf.size(cut)) if way == "windows" else inputs, cut

    def _before_training(self) -> None:
        if self.trainable_weights and (self.temperature != 1 or self.thresholds):
            log.warning(
                "Training changes the weights, so the temperature and thresholds are dropped."
            )
            set_untracked(self, temperature=1.0, thresholds=None)

    def _start_from(self, targets: Iterable[Any]) -> None:
        layer = self.head["classifier"]
        if self.kind == "multi-label" and layer.trainable and not layer.get_weights()[1].any():
            present, rows = np.zeros(len(self.labels)), 0
            for batch in targets:
                present, rows = present + np.sum(batch, axis=0), rows + len(batch)
            self._start_at(present, rows)

    def _start_at(self, present: np.ndarray, rows: int) -> None:
        """From a bias of zero, rare labels collapse to "never". So start at each one's log-odds."""
        share = (present + 0.5) / (rows + 1)
        self.head["classifier"].bias.assign(np.log(share / (1 - share)).astype(np.float32))

    def rate_factor(self) -> float:
        return 3.0 if self.kind == "multi-label" else 1.0
