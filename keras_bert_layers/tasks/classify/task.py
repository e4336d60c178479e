"""Classification and regression, of texts and of pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, ClassVar, Literal, Self

import numpy as np

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.data.reading import refuse_unasked_pairs
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Answer, Report, Row
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import CHUNK, Examples
from keras_bert_layers.fitting.losses import IGNORED, BinaryCrossEntropy, CrossEntropy, SquaredError
from keras_bert_layers.fitting.objectives import Objective, OutputLosses
from keras_bert_layers.layers import windows
from keras_bert_layers.metrics.agreement import RANKS, Agreement, same
from keras_bert_layers.metrics.positive import named_positive
from keras_bert_layers.tasks import frequencies
from keras_bert_layers.tasks.abilities import (
    Abstains,
    Calibrates,
    ChecksVersions,
    NamedLabels,
    ReadsGraphLabels,
    WeighsClasses,
    Wraps,
    changed_labels,
    changed_options,
)
from keras_bert_layers.tasks.body import Body, Layers
from keras_bert_layers.tasks.classify import (
    abstaining,
    calibration,
    graph_labels,
    kept_head,
    long_texts,
)
from keras_bert_layers.tasks.classify import labels as label_rules
from keras_bert_layers.tasks.classify.label_cells import named
from keras_bert_layers.tasks.classify.options import (
    MULTI_CLASS,
    MULTI_LABEL,
    REGRESSION,
    ClassifyOptions,
)
from keras_bert_layers.tasks.classify.reading import ClassLabels
from keras_bert_layers.tasks.classify.scores import score, score_abstaining
from keras_bert_layers.tasks.classify.stored import STORED
from keras_bert_layers.tasks.options import FITTED, Need, Options
from keras_bert_layers.tasks.own_body import OwnBody
from keras_bert_layers.tasks.task import (
    Axis,
    Output,
    Predict,
    Prepared,
    Scored,
    Setup,
    Task,
    TensorRow,
    Tensors,
    Texts,
    answers_to,
    text_or_pairs,
    tokenized,
)
from keras_bert_layers.text.tokenizer import Tokenizer, as_strings

MOST_CUT = 0.1  # of a new model's training rows. With more, it reads windows
NO_TARGET = {MULTI_CLASS: 0, MULTI_LABEL: (), REGRESSION: 0.0}  # stands in for a missing one
LOGIT = "logit"  # an output of the signatures, which `kbl.predict` leaves out


@dataclass(frozen=True, kw_only=True)
class Classify(
    ClassifyOptions,
    Task,
    NamedLabels,
    WeighsClasses,
    ReadsGraphLabels,
    ChecksVersions,
    Calibrates,
    Abstains,
    Wraps,
):
    """A target is a class's index, a list of labels' indices, or a score."""

    outputs: ClassVar = {"logits": Output((Axis.ROW, Axis.LABEL))}
    stored = STORED
    pipeline_tag = "text-classification"
    label = ClassLabels()
    dataset_keywords = ("class_weights",)

    @property
    def rate_factor(self) -> float:  # type: ignore[override]
        return 3.0 if self.kind == MULTI_LABEL else 1.0

    def build(self, body: Body) -> Tensor:
        return self._for_whole_texts(partial(self.logits, body), body.inputs)

    def build_around(self, body: OwnBody) -> Tensor:
        count = len(self.labels)
        task = "regression" if self.kind == REGRESSION else f"a classifier with {count} labels"
        return self._for_whole_texts(partial(body.output, axes=[count], task=task), body.inputs)

    def wants_logits(self) -> bool:
        return self.kind != REGRESSION or self.is_logit

    def _for_whole_texts(self, logits_of: Callable[[Tensors], Tensor], inputs: Tensors) -> Tensor:
        """Return each text's logits, which for a long one may be pooled from its windows."""
        self.require_consistent()
        if self.long_texts != "windows":
            return logits_of(inputs)
        assert self.max_length
        mask = inputs["padding_mask"]
        by_window = {}
        for name, x in inputs.items():
            kind = windows.RepeatForWindows if name in self.further_inputs else windows.SplitWindows
            by_window[name] = kind(self.max_length, name=f"{name}_windows", autocast=False)(x, mask)
        pool = windows.PoolWindows(self.max_length, self.kind == REGRESSION, dtype="float32")
        return pool(logits_of(by_window), mask)

    def logits(self, body: Body, inputs: Tensors) -> Tensor:
        """Return the logits of each row of tokens, which is a text or one of its windows."""
        summary = body.dropout(self.dropout)(body.for_texts(inputs))
        return body.logits(len(self.labels), "classifier")(summary)

    def suited_to(self, rows: Rows, flags: Options) -> Self:
        """A trained model's new labels follow its old ones."""
        kind = flags.get("kind")
        rows = named(rows, self.labels, self.kind == MULTI_LABEL)
        if not self.kind:
            kind, names = label_rules.infer_targets(rows, kind)
        elif kind in (None, self.kind):
            kind = self.kind
            names = (*self.labels, *kept_head.new_labels(rows, kind, self.labels))
        else:
            raise InputError(f"This model is {self.kind}, and not {kind}.")
        return replace(
            self,
            kind=kind,
            labels=list(names) or ["score"],
            pairs="text_pair" in rows,
            long_texts=flags.get("long_texts", self.long_texts),
            # Thresholds are one for each label, and the others are as stale once training begins.
            **self.defaults_of(FITTED),
        )

    def has_head_for(self, rows: Rows, flags: Options) -> bool:
        pairs = "text_pair" in rows
        if flags.get("kind") not in (None, self.kind) or (self.pairs and not pairs):
            return False
        rows = named(rows, self.labels, self.kind == MULTI_LABEL, strict=False)
        if self.kind == REGRESSION:
            return kept_head.fits_scores(rows, self.is_logit, flags.get("kind"))
        return kept_head.fits_classes(rows, self.kind, self.labels, flags.get("kind"))

    def absent_labels(self, rows: Rows) -> list[str]:
        if self.kind == REGRESSION:
            return []
        rows = named(rows, self.labels, self.kind == MULTI_LABEL, strict=False)
        return kept_head.absent_labels(rows, self.kind, self.labels)

    def needs(self, rows: Rows, tokenizer: Tokenizer, new: bool) -> list[Need]:
        found = []
        if "text_pair" in rows:
            found.append(Need("pairs", True, "The rows are pairs"))
        if new and self.long_texts == "start":
            length = self.max_length or tokenizer.max_length
            texts = [self.prefix + text for text in rows["text"]]
            cut = long_texts.count_cut(tokenizer, texts, rows.get("text_pair"), length)
            if cut > MOST_CUT * len(rows):
                reason = f"{cut:,} of {len(rows):,} rows have over {length} tokens"
                found.append(Need("long_texts", "windows", reason))
        return found

    def with_targets(self, rows: Rows) -> Rows:
        refuse_unasked_pairs(rows.origin, self.schema(True), rows.guessed)
        cells = named(rows, self.labels, self.kind == MULTI_LABEL)
        if self.is_logit:
            cells = kept_head.with_numbers_for_marks(cells)
        return rows.adding(target=label_rules.encode_targets(cells, self.kind, self.labels))

    def for_scoring(self, rows: Rows) -> Rows:
        """If the model can abstain, a row with a label that it lacks is one to decline."""
        if self.abstain_below is None:
            return self.with_targets(rows)
        return self._with_rows_to_decline(rows)

    def classes_in(self, target: Any) -> Sequence[int]:
        if self.kind == REGRESSION:
            return ()
        return target if self.kind == MULTI_LABEL else [target]

    def _with_rows_to_decline(self, rows: Rows) -> Rows:
        cells = named(rows, self.labels, strict=False)
        known = label_rules.rows_with_known_labels(cells, self.labels)
        targets = dict(zip(known, self.with_targets(rows.take(known))["target"], strict=True))
        return rows.adding(target=[targets.get(row, IGNORED) for row in range(len(rows))])

    def examples(self, rows: Rows, tokenizer: Tokenizer) -> Examples:
        blank = NO_TARGET[self.kind]
        targets: list[Any] = [blank if target is None else target for target in rows["target"]]
        if self.is_logit and not 0 <= min(targets) <= max(targets) <= 1:
            raise InputError(
                f"This model's output is a logit, so its labels must be from 0 to 1, and these are "
                f"from {min(targets):g} to {max(targets):g}. Scale them, or train a new head."
            )
        if self.kind == MULTI_LABEL:
            values = self._multi_hot(targets)
        else:
            values = tf.constant(targets)
        at_once = 64 if self.long_texts == "windows" else CHUNK  # each is padded to its longest
        return tokenized(self, tokenizer, rows["text"], rows.get("text_pair"), values, at_once)

    def _multi_hot(self, targets: Sequence[Sequence[int]]) -> Callable[[Tensor], Tensor]:
        """Return what makes a batch's rows of 0 and 1. Those of all rows may not fit in memory."""
        flat = np.fromiter(chain.from_iterable(targets), np.int64)
        present = tf.RaggedTensor.from_row_lengths(flat, [len(row) for row in targets])

        def of_batch(rows: Tensor) -> Tensor:
            taken = tf.gather(present, rows)
            shape = tf.size(rows, tf.int64), len(self.labels)
            places = tf.stack([taken.value_rowids(), taken.values], axis=1)
            return tf.scatter_nd(places, tf.ones_like(taken.values, tf.float32), shape)

        return of_batch

    def graph_targets(self, labels: tf.Tensor) -> tf.Tensor:
        return graph_labels.targets_of(self, labels)

    def classes_per_target(self) -> Literal["one", "several"] | None:
        if self.kind == REGRESSION:
            return None
        return "several" if self.kind == MULTI_LABEL else "one"

    def objective(self) -> Objective:
        if self.kind == MULTI_CLASS:
            return OutputLosses(CrossEntropy())
        if self.kind == MULTI_LABEL or self.is_logit:
            return OutputLosses(BinaryCrossEntropy())
        return OutputLosses(SquaredError())

    def start(self, head: Layers, targets: frequencies.Targets) -> None:
        """Two classes start from zero, as a start at their frequencies scored a little lower."""
        if self.kind == MULTI_CLASS and len(self.labels) == 2:
            return
        bias_for: frequencies.Bias
        if self.kind == MULTI_CLASS:
            bias_for = frequencies.log_frequencies
        elif self.kind == MULTI_LABEL or self.is_logit:
            bias_for = frequencies.log_odds
        else:
            bias_for = frequencies.means
        frequencies.start_bias(head.get("classifier"), bias_for, targets)

    def encode(
        self, tokenizer: Tokenizer, text: Texts, text_pair: Texts | None
    ) -> tuple[Tensors, Tensor]:
        length = self.max_length or tokenizer.max_length
        inputs, owners, truncated = long_texts.read(
            tokenizer, self._prefixed(text), text_pair, length, self.long_texts
        )
        if self.long_texts == "windows":
            inputs = long_texts.end_to_end(inputs, owners, tf.size(truncated))
        return inputs, truncated

    @property
    def prefix(self) -> str:
        """What is put before every text. Only a subclass has one."""
        return ""

    def _prefixed(self, text: Texts) -> Texts:
        if not self.prefix:
            return text
        return tf.strings.join([self.prefix, as_strings(text)])

    def signatures(self) -> dict[str, tuple[str, ...]]:
        return text_or_pairs(self.pairs, self.further_inputs)

    def prepare(self, setup: Setup, texts: Tensors) -> Prepared:
        if self.long_texts == "windows" and setup.max_length > (self.max_length or 0):
            raise InputError(f"This model's windows have at most {self.max_length} tokens.")
        text = self._prefixed(texts["text"])
        inputs, owners, truncated = long_texts.read(
            setup.tokenizer, text, texts.get("text_pair"), setup.max_length, self.long_texts
        )
        return Prepared(inputs, truncated, owners=owners)

    def finish(self, setup: Setup, outputs: Tensors, prepared: Prepared) -> Tensors:
        logits = outputs["logits"]
        if self.long_texts == "windows":
            rows = tf.size(prepared.truncated)
            logits = windows.pool(logits, prepared.owners, rows, self.kind == REGRESSION)
        if self.temperature != 1:
            logits = logits / self.temperature
        return self._answer(logits) | self._log_odds(logits)

    def _log_odds(self, logits: Tensor) -> Tensors:
        """Beside the probability that a pair matches, give log-odds, which do not tie near 1."""
        classifies_pairs = self.pairs and self.kind != REGRESSION
        if not (self.sigmoid or classifies_pairs):
            return {}
        if len(self.labels) == 1:
            return {LOGIT: logits[:, 0]}
        positive = named_positive(self.labels)
        if positive is None:
            return {}
        return {LOGIT: logits[:, positive] - logits[:, 1 - positive]}

    def _answer(self, logits: Tensor) -> Tensors:
        names = self.labels
        if self.kind == REGRESSION:
            score = logits[:, 0]
            return {"score": tf.sigmoid(score) if self.sigmoid else score}
        if self.kind == MULTI_CLASS:
            scores = tf.nn.softmax(logits)
            label = tf.gather(names, tf.argmax(scores, axis=1))
            answer = {"label": label, "score": tf.reduce_max(scores, axis=1), "scores": scores}
            return answer | self._abstention(logits, answer["score"])
        scores = tf.sigmoid(logits)
        given = tf.where(scores >= (self.thresholds or 0.5), scores, -1.0)
        best, order = tf.math.top_k(given, len(names))
        return {
            "labels": tf.where(best >= 0, tf.gather(names, order), ""),
            "count": tf.math.count_nonzero(best >= 0, axis=1, dtype=tf.int32),
            "scores": scores,
        }

    def _abstention(self, logits: Tensor, score: Tensor) -> Tensors:
        if self.abstain_below is None:
            return {}
        confidence = self.confidence(logits)
        if confidence is None:
            return {"abstained": score < self.abstain_below}
        return {"confidence": confidence, "abstained": confidence < self.abstain_below}

    def confidence(self, logits: Tensor) -> Tensor | None:
        """Return what decides whether to abstain, if that is not the answer's own score."""
        return None

    def decode(self, answer: TensorRow, asked: Row) -> Answer:
        if self.kind == REGRESSION:
            return {"score": answer["score"]}
        scores = dict(zip(self.labels, answer["scores"], strict=True))
        if self.kind == MULTI_LABEL:
            return {"labels": answer["labels"][: answer["count"]], "scores": scores}
        decoded: Answer = {"label": answer["label"], "score": answer["score"]}
        if "confidence" in answer:
            decoded["confidence"] = answer["confidence"]
        if "abstained" in answer:
            decoded["abstained"] = answer["abstained"]
        decoded["scores"] = scores
        return decoded

    def score(self, rows: Rows, predict: Predict) -> Scored:
        answers = answers_to(rows.records(*self.input_roles), predict)
        if self.abstain_below is not None:
            return score_abstaining(rows, list(answers), self.labels)
        raw_logit = self.logit and not self.sigmoid
        return score(rows, answers, self.kind, self.labels, raw_logit)

    def main_score(self, report: Report) -> str:
        if self.kind == MULTI_LABEL:
            return "f1"
        return super().main_score(report)

    def has_classes(self) -> bool:
        return self.kind != REGRESSION

    def is_calibrated(self) -> bool:
        return self.temperature != 1 or self.thresholds is not None

    def calibrated(self, rows: Rows, predict: Predict) -> Self:
        return calibration.calibrated(self, rows, predict)

    def ready_to_abstain(self, dev: Rows, precision: float) -> Self | None:
        if self.kind != MULTI_CLASS:
            return None
        abstaining.require_enough_rows(dev, precision)
        return replace(self, abstain_below=0.0)

    def abstaining(self, dev: Rows, predict: Predict, precision: float) -> Self:
        return abstaining.abstaining(self, dev, predict, precision)

    def breaking_changes(self, old: Self) -> Iterator[str]:
        yield from changed_options(old, self, "kind", "sigmoid")
        if old.kind != REGRESSION:
            yield from changed_labels(old.labels, self.labels)

    def width_may_change(self, output: str) -> bool:
        return True

    def agreement(self) -> Agreement:
        if self.kind == REGRESSION:
            return RANKS
        return same("same labels", _labels_in, 0.97)


def _labels_in(answer: Answer) -> set[str]:
    if "labels" in answer:
        return set(answer["labels"])
    return {answer["label"]}
