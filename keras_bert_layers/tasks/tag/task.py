"""Tagging: named entities, parts of speech and other labels on words."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np

from keras_bert_layers.backend import Tensor
from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.types import Answer, FoundEntity, Report, Row
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.losses import CrossEntropy
from keras_bert_layers.fitting.objectives import Objective, OutputLosses
from keras_bert_layers.layers import crf, pointer
from keras_bert_layers.layers.joints import AsLongAs
from keras_bert_layers.metrics.agreement import Agreement
from keras_bert_layers.tasks import frequencies
from keras_bert_layers.tasks.abilities import (
    ChecksVersions,
    NamedLabels,
    TakesWords,
    WeighsClasses,
    Wraps,
    changed_labels,
)
from keras_bert_layers.tasks.body import Body, Layers
from keras_bert_layers.tasks.options import Need, Options
from keras_bert_layers.tasks.own_body import OwnBody
from keras_bert_layers.tasks.tag import answers, examples, labels, schemes, scores
from keras_bert_layers.tasks.tag.alignment import needs_of
from keras_bert_layers.tasks.tag.losses import Likelihood, Ranking
from keras_bert_layers.tasks.tag.reading import EntityLabels
from keras_bert_layers.tasks.tag.stored import STORED
from keras_bert_layers.tasks.tag.tag_set import TagSet
from keras_bert_layers.tasks.tag.words import BETWEEN, Annotated, in_words, join_words
from keras_bert_layers.tasks.task import (
    DEFAULT,
    Axis,
    Output,
    Predict,
    Prepared,
    Scored,
    Setup,
    Task,
    TensorRow,
    Tensors,
)
from keras_bert_layers.text.tokenizer import Tokenizer

FIRST_SPAN_LOGIT = -8.0  # the log-odds of 1 in 3,000: few spans are an entity of a given type


@dataclass(frozen=True, kw_only=True)
class Tag(TagSet, Task, NamedLabels, WeighsClasses, TakesWords, ChecksVersions, Wraps):
    """A target is an `Annotated` text."""

    outputs: ClassVar = {"logits": Output((Axis.ROW, Axis.TOKEN, Axis.LABEL))}
    label = EntityLabels()
    stored = STORED
    pipeline_tag = "token-classification"
    lists = tuple(f"{name}s" for name in answers.FIELDS)
    rate_factor = 5 / 3

    def build(self, body: Body) -> Tensor:
        self.require_consistent()
        states = body.for_tokens(body.states())
        states = body.dropout(self.dropout, per_token=True)(states)
        if self.head == "spans":
            return self._spans(body, states)
        return self._with_any_crf(body, body.logits(len(self.labels), "classifier")(states))

    def build_around(self, body: OwnBody) -> Tensor:
        self.require_consistent()
        if self.head == "spans":
            raise InputError('A wrapped model gives each token a tag: use head="tokens" or "crf".')
        count = len(self.labels)
        logits = body.output(body.inputs, ["length", count], f"a tagger with {count} tags")
        if logits.shape[1]:  # the user's inputs have a fixed length, and ours do not
            logits = AsLongAs(name="wrapped_logits")(logits, body.inputs["padding_mask"])
        return self._with_any_crf(body, logits)

    def _with_any_crf(self, body: Body | OwnBody, logits: Tensor) -> Tensor:
        if self.head != "crf":
            return logits
        return body.add(crf.Transitions(self.labels, name="crf", dtype="float32"))(logits)

    def _spans(self, body: Body, states: Tensor) -> Tensor:
        """Build the span head. A bias hardly moves in a short run, so its logits start low.

        From zero, the run would go to pushing all spans down. An entity must then rise by as much,
        for which BERT's usual matrix is too small, so these keep the variance of their inputs.
        """
        types = len(self.labels)
        longest = self.max_entity_length or 0
        if not (types and 1 <= longest <= body.config.max_positions):
            raise InputError("The span head needs a type, and a max_entity_length that fits.")

        def edge(name: str) -> Tensor:
            scores = body.logits(types, name, body.config.hidden_size**-0.5)(states)
            if name not in body.given:
                body.head[name].bias.assign(np.full(types, FIRST_SPAN_LOGIT / 2, "float32"))
            return scores

        starts = edge("classifier")
        pairs = body.logits(2 * pointer.SIZE, "span_pairs")(states)
        spans = pointer.SpanScores(longest, name="spans", dtype="float32")
        return spans(pairs, starts, edge("span_ends"), body.inputs["padding_mask"])

    def schema(self, labelled: bool) -> Schema:
        further = tuple(self.further_inputs)
        label = self.label if labelled else None
        return Schema(("text", *further), label=label, raw=further, words=True)

    def suited_to(self, rows: Rows, flags: Options) -> Self:
        head = flags.get("head")
        if self.labels and head not in (None, self.head):
            raise InputError(f"This model's head is {self.head}, and not {head}.")
        task = replace(self, head=head or self.head)
        texts = labels.annotated(rows, task, strict=False)
        return replace(task, labels=labels.labels_for(task, rows, texts))

    def has_head_for(self, rows: Rows, flags: Options) -> bool:
        same_head = flags.get("head") in (None, self.head)
        return same_head and not self._types_in(rows).isdisjoint(self.types)

    def absent_labels(self, rows: Rows) -> list[str]:
        found = self._types_in(rows)
        return [kind for kind in self.types if kind not in found]

    def _types_in(self, rows: Rows) -> set[str]:
        texts = labels.annotated(rows, self, strict=False)
        types: set[str] = set()
        for text in texts:
            types.update(entity.type for entity in text.entities)
        return types

    def needs(self, rows: Rows, tokenizer: Tokenizer, new: bool) -> list[Need]:
        return needs_of(self, tokenizer, labels.annotated(rows, self))

    def with_targets(self, rows: Rows) -> Rows:
        texts = labels.annotated(rows, self)
        return rows.adding(text=[row.text for row in texts], target=texts)

    def classes_in(self, target: Annotated) -> set[str]:
        return {entity.type for entity in target.entities}

    def examples(self, rows: Rows, tokenizer: Tokenizer) -> Examples:
        return examples.in_windows(self, rows, tokenizer)

    def classes_per_target(self) -> Literal["one"] | None:
        return "one" if self.head == "tokens" else None

    def objective(self) -> Objective:
        if self.head == "tokens":
            return OutputLosses(CrossEntropy())
        if self.head == "crf":
            return Likelihood()
        return Ranking()

    def start(self, head: Layers, targets: frequencies.Targets) -> None:
        if self.head != "spans":
            bias_for = partial(frequencies.log_frequencies, axes=2)
            frequencies.start_bias(head.get("classifier"), bias_for, targets)
            return
        edges = head["classifier"], head["span_ends"]
        for edge in edges:
            is_new = np.all(edge.get_weights()[1] == FIRST_SPAN_LOGIT / 2)
            if not (edge.trainable and is_new):
                return
        odds = frequencies.span_log_odds(targets, len(self.labels), self.max_entity_length or 0)
        if odds is None:
            return
        for edge in edges:
            edge.bias.assign((odds / 2).astype(np.float32))

    def signatures(self) -> dict[str, tuple[str, ...]]:
        return {DEFAULT: ("text", *self.further_inputs), "words": ("words", *self.further_inputs)}

    def request(self, asked: Row, signatures: Collection[str]) -> Row:
        if "words" not in asked:
            return asked
        request = asked.copy()
        words = request.pop("words")
        if "words" in signatures:
            request["words"] = BETWEEN.join(word.replace(BETWEEN, " ") for word in words)
        else:  # an export of the first release
            request["text"] = join_words(words)[0]
        return request

    def prepare(self, setup: Setup, texts: Tensors) -> Prepared:
        return answers.prepare(self, setup, answers.split(setup, texts))

    def finish(self, setup: Setup, outputs: Tensors, prepared: Prepared) -> Tensors:
        return answers.finish(self, setup, outputs, prepared.kept)

    def decode(self, answer: TensorRow, asked: Row) -> Answer:
        """A sentence that was given as words also gets `tags`, one for each."""
        entities: list[FoundEntity] = [
            {
                "type": answer["types"][index],
                "text": answer["texts"][index],
                "start": answer["starts"][index],
                "end": answer["ends"][index],
                "score": answer["scores"][index],
            }
            for index in range(answer["count"])
        ]
        decoded: Answer = {"entities": entities}
        words = asked.get("words")
        if words is not None:
            decoded["tags"] = self._tags(answers.entities_of(decoded), words)
        return decoded

    def _tags(self, entities: Sequence[Entity], words: Sequence[str]) -> list[str]:
        """Return a tag for each word, in the model's own scheme."""
        shown = answers.outermost(in_words(entities, words))
        if not self.marks_entities:
            return [tag[2:] or tag for tag in schemes.spell(shown, len(words))]  # without `B-`
        scheme = () if self.head == "spans" else self.labels
        return schemes.spell(shown, len(words), scheme)

    def score(self, rows: Rows, predict: Predict) -> Scored:
        return scores.score(self, rows, predict)

    def main_score(self, report: Report) -> str:
        return "f1" if self.marks_entities else "accuracy"

    def breaking_changes(self, old: Self) -> Iterator[str]:
        return changed_labels(old.labels, self.labels)

    def width_may_change(self, output: str) -> bool:
        return True

    def agreement(self) -> Agreement:
        return Agreement("entity F1", scores.shared_entities, 0.95)
