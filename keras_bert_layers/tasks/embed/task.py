"""Sentence embeddings, for search and for matching."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.names import MARKS, is_number
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.types import Report
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.objectives import Objective
from keras_bert_layers.layers.pooling import Finish
from keras_bert_layers.tasks.abilities import (
    AnswersUntrained,
    ChecksVersions,
    CutsVectors,
    Prompts,
    ReadsGraphLabels,
    Wraps,
    changed_options,
)
from keras_bert_layers.tasks.body import Body
from keras_bert_layers.tasks.classify.label_cells import numeral
from keras_bert_layers.tasks.classify.labels import encode_targets
from keras_bert_layers.tasks.classify.options import REGRESSION
from keras_bert_layers.tasks.embed import losses, scores
from keras_bert_layers.tasks.embed.options import EmbedOptions
from keras_bert_layers.tasks.embed.reading import NO_NEGATIVE, PairScores
from keras_bert_layers.tasks.embed.stored import STORED
from keras_bert_layers.tasks.inputs import Column
from keras_bert_layers.tasks.options import Options
from keras_bert_layers.tasks.own_body import OwnBody
from keras_bert_layers.tasks.task import DEFAULT, Axis, Output, Predict, Scored, Task, tokenized
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

TEXTS = ("text", "text_pair", "negative")
AS_IT_IS = "none"  # as a prompt's name
DOCUMENT_PROMPTS = ("document", "passage", "corpus")  # sentence-transformers' names, in its order


@dataclass(frozen=True, kw_only=True)
class Embed(
    EmbedOptions,
    Task,
    AnswersUntrained,
    CutsVectors,
    Prompts,
    ReadsGraphLabels,
    ChecksVersions,
    Wraps,
):
    """A target is a pair's score, or a single text's vector."""

    outputs: ClassVar = {"embedding": Output((Axis.ROW, Axis.FEATURE))}
    label = PairScores()
    stored = STORED
    pipeline_tag = "sentence-similarity"
    keeps_length = True
    pair_optional = True  # single texts learn given vectors

    def build(self, body: Body) -> Tensor:
        options = self.pooling, self.normalize, self.dense, self.truncate_dim
        return self._as_given(body.vectors(body.inputs, *options))

    def build_around(self, body: OwnBody) -> Tensor:
        if self.further_inputs:
            raise InputError(
                "An embedder reads each text of a pair, and each document, by itself. So it has "
                f"nowhere to get the input {first_few(list(self.further_inputs))} from."
            )
        vectors = body.output(body.inputs, ["size"], "an embedder")
        if self.normalize:
            vectors = Finish(True, None, name="wrapped_vectors", dtype="float32")(vectors)
        return self._as_given(vectors)

    def wants_logits(self) -> bool:
        return False

    def _as_given(self, vectors: Tensor) -> Tensor:
        """Check the options against the whole vectors, and cut those if that was asked for."""
        if self.default_prompt is not None and self.default_prompt not in self.prompts:
            raise InputError(
                f"The default prompt {self.default_prompt!r} is not among the prompts."
            )
        self.prefixes()  # raises if a prompt has no plain name
        losses.check_sizes(self.dimensions, vectors.shape[-1])
        if self.cut_to is None:
            return vectors
        losses.check_sizes([self.cut_to], vectors.shape[-1])
        start = Finish(False, self.cut_to, dtype="float32")(vectors)
        return Finish(self.normalize, None, dtype="float32")(start)

    def with_dimensions(self, dimensions: int) -> Self:
        return replace(self, cut_to=dimensions)

    def answers_as(self, trained: Task) -> bool:
        trained_sizes = trained.dimensions if isinstance(trained, Embed) else []
        return self.dimensions == trained_sizes

    def schema(self, labelled: bool) -> Schema:
        if labelled:
            return Schema(TEXTS[:2], TEXTS[2:], self.label, needs_label=False, documents=True)
        return Schema(documents=True)

    def suited_to(self, rows: Rows, flags: Options) -> Self:
        loss = "scores, for CoSENT" if "label" in rows else "in-batch negatives"
        log.info("%s: %d pairs, with %s.", rows.origin.name, len(rows), loss)
        for row in rows.first().records(*TEXTS, "label"):
            log.info("  %s", " + ".join(map(quote, row.values())))
        prompts = self.prompts | dict(flags.get("add_prompt", ()))
        sizes = sorted(set(flags.get("dimensions") or self.dimensions), reverse=True)
        if sizes:
            log.info("Matryoshka sizes, beside the whole: %s.", first_few(sizes, 20))
        return replace(
            self, pooling=flags.get("pooling", self.pooling), prompts=prompts, dimensions=sizes
        )

    def with_targets(self, rows: Rows) -> Rows:
        if "label" not in rows:
            return rows
        if "text_pair" not in rows:  # the labels are vectors
            return rows.adding(target=rows["label"])
        cells = [MARKS.get(text.strip().casefold(), text) for text in map(as_text, rows["label"])]
        for row, cell in enumerate(cells):
            if not is_number(numeral(cell)):
                raise rows.error(row, f"a pair's score is a number, not {quote(cell)}.")
        found = encode_targets(rows.adding(label=cells), REGRESSION, ())
        if min(found) == max(found):
            raise InputError(
                f"{rows.origin.name} has the same score on every row. If all are matches, give "
                f"{argument('label', 'none')}."
            )
        return rows.adding(target=found)

    def examples(self, rows: Rows, tokenizer: Tokenizer) -> Examples:
        if "text_pair" not in rows:
            return self._examples_of_texts(rows, tokenizer)
        given_scores = rows.get("target")
        columns = [rows[role] for role in TEXTS if role in rows]
        tokens = self._tokenize_columns(columns, tokenizer, scored=bool(given_scores))
        targets = {"texts": _numbered(columns)}
        if given_scores:
            targets["score"] = tf.constant(given_scores)
        joined = losses.end_to_end(tokens, targets)
        return replace(joined, compared=not any(rows.get("negative") or ()))

    def _examples_of_texts(self, rows: Rows, tokenizer: Tokenizer) -> Examples:
        """Single texts learn given vectors. Those with none have their prompts already."""
        targets = rows.get("target")
        if not targets:
            return tokenized(self, tokenizer, rows["text"], None, ())
        prefix = self.prefixes()[DEFAULT]
        vectors = Column("float32", np.shape(targets[0])).tensor("labels", targets)
        return tokenized(self, tokenizer, [prefix + text for text in rows["text"]], None, vectors)

    def _tokenize_columns(
        self, columns: Sequence[Sequence[str]], tokenizer: Tokenizer, scored: bool
    ) -> list[tf.RaggedTensor]:
        """Return the token ids of each column of texts, after that column's prompt."""
        first, later = self.prompt_names(scored)
        tokens = []
        truncated = 0
        for number, column in enumerate(columns):
            prompt = later if number else first
            prefix = self.prompts.get(prompt or "", "")
            examples = tokenized(self, tokenizer, [prefix + text for text in column], None, ())
            tokens.append(examples.token_ids)
            truncated += examples.truncated
        if truncated:
            total = sum(map(len, columns))
            message = "%d of %d texts were truncated to %d tokens."
            log.warning(message, truncated, total, self.max_length)
        return tokens

    def graph_targets(self, labels: tf.Tensor) -> tf.Tensor:
        return labels

    def objective(self) -> Objective:
        return losses.Similarity(self.similarity, self.normalize, self.dimensions)

    def prompt_names(self, scored: bool) -> tuple[str | None, str | None]:
        """Name a pair's two prompts. Scored texts are alike; others are query and document."""
        usual = self.default_prompt
        query = "query" if "query" in self.prompts else usual
        if scored:
            return usual or query, usual or query
        named = [name for name in DOCUMENT_PROMPTS if name in self.prompts]
        filled = [name for name in named if self.prompts[name]]
        return query, next(iter(filled or named), usual)

    def prompts_with_document(self) -> dict[str, str]:
        """Return the prompts, with the one that documents get under the name `document`.

        sentence-transformers gives every model an empty `document`, which would hide a `passage`.
        """
        _, name = self.prompt_names(scored=False)
        if name in DOCUMENT_PROMPTS and self.prompts[name]:
            return self.prompts | {"document": self.prompts[name]}
        return self.prompts

    def breaking_changes(self, old: Self) -> Iterator[str]:
        return changed_options(old, self, "normalize", "similarity", "default_prompt")

    def prefixes(self) -> dict[str, str]:
        """Each prompt has a signature of its own name."""
        for name, text in self.prompts.items():
            if not (re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII) and isinstance(text, str)):
                raise InputError(f"A prompt is a text with a plain name, not {name!r}: {text!r}.")
            if name in ("tokens", DEFAULT):
                raise InputError(
                    f"A prompt cannot be named {name}, as an export has that signature."
                )
        prompts = self.prompts
        if "document" in prompts:
            prompts = self.prompts_with_document()
        prefixes = {DEFAULT: prompts.get(self.default_prompt or "", "")}
        if prefixes[DEFAULT]:
            prefixes[AS_IT_IS] = ""
        return prefixes | prompts

    def example_prompt(self) -> str | None:
        if "query" in self.prefixes():
            return "query"
        if self.prompts:
            return self.default_prompt or AS_IT_IS
        return None

    def signatures(self) -> dict[str, tuple[str, ...]]:
        return dict.fromkeys(self.prefixes(), ("text",))

    def signature_for(self, prompt: str | None) -> str:
        """A model that has a prompt is never run without one, unless that is asked for."""
        choices = ", ".join(dict.fromkeys([*self.prompts, AS_IT_IS]))
        if prompt is None and any(self.prompts.values()) and not self.default_prompt:
            raise InputError(
                f"This model expects a prompt before some texts, and has no default. Give "
                f"{argument('prompt')}, as one of {choices}."
            )
        if prompt in self.prefixes().keys() - {DEFAULT}:
            return str(prompt)
        if prompt not in (None, AS_IT_IS):
            has = f"its prompts are {choices}" if self.prompts else "it has none"
            raise InputError(f"{argument('prompt', prompt)} is not one of this model's: {has}.")
        return DEFAULT

    def pair_embedder(self, predict: Predict, scored: bool = False) -> scores.PairEmbedder:
        """Return what embeds each side of a pair with its own prompt."""
        first, second = (
            predict.with_prompt(name or AS_IT_IS) for name in self.prompt_names(scored)
        )
        return scores.PairEmbedder(first, second, self.similarity)

    def score(self, rows: Rows, predict: Predict) -> Scored:
        if "target" not in rows:
            raise InputError(f"{rows.origin.name} has no scores to compare the similarities with.")
        return scores.score_pairs(rows, self.pair_embedder(predict, scored=True))

    def main_score(self, report: Report) -> str:
        return "spearman" if "spearman" in report else super().main_score(report)


def _numbered(columns: Sequence[Sequence[str]]) -> tf.Tensor:
    """Give each text a number that equal texts share, and 0 to no negative: (rows, columns)."""
    numbers = {NO_NEGATIVE: 0}
    by_column = []
    for column in columns:
        by_column.append([numbers.setdefault(text, len(numbers)) for text in column])
    return tf.constant(np.transpose(by_column), tf.int32)
