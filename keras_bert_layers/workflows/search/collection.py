"""A search's data: documents, queries, and judgements of which documents answer which."""

import logging
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from keras_bert_layers.data.source import Origin, SkippedRows
from keras_bert_layers.data.table import Record, Schema, Table
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place

logger = logging.getLogger(__name__)

DRAWN = 4  # negatives for a query that has none, if a classifier is to learn from it


@dataclass(frozen=True)
class Collection:
    """Only the queries that have judgements are in it. The corpus is read anew for each use.

    Attributes:
        origin: the judgements.
        queries: their texts by id.
        grades: for each query, its judged documents' relevance. Above 0 is relevant.
        lines: of each query's first judgement.
        judged: the texts of the judged documents, less any that the corpus lacks.
        documents: gives every document's id and text.
        own_documents: the queries that are also in the corpus, under the same id.
        spaced_id: an id with white space in it, if there is one.
    """

    origin: Origin
    queries: Mapping[str, str]
    grades: Mapping[str, Mapping[str, int]]
    lines: Mapping[str, int]
    judged: Mapping[str, str]
    documents: Callable[[], Iterable[tuple[str, str]]]
    size: int
    files: Sequence[Place] = ()
    own_documents: frozenset[str] = frozenset()
    spaced_id: str | None = None

    @classmethod
    def of_pairs(cls, origin: Origin, rows: Iterable[tuple[int, str, str, int]]) -> Self:
        """From lines, queries, documents and grades. Each text is its own id."""
        grades, lines, texts = dict[str, dict[str, int]](), dict[str, int](), {}
        for line, query, document, grade in rows:
            own = grades.setdefault(query, {})
            own[document], texts[document] = max(grade, own.get(document, 0)), document
            lines.setdefault(query, line)
        return cls(origin, {x: x for x in grades}, grades, lines, texts, texts.items, len(texts))

    def texts(self, ids: Iterable[str]) -> dict[str, str]:
        schema = set(ids)
        return {key: text for key, text in self.documents() if key in schema}

    def positives(self, query: str) -> list[str]:
        """The texts of a query's relevant documents, less any that are empty."""
        texts = (self.judged.get(key, "") for key, grade in self.grades[query].items() if grade > 0)
        return [text for text in dict.fromkeys(texts) if text.strip()]

    @property
    def missing(self) -> set[str]:
        """The ids of the judged documents that the corpus lacks."""
        return {key for grades in self.grades.values() for key in grades} - self.judged.keys()

    @property
    def has_negatives(self) -> bool:
        return any(min(grades.values()) <= 0 for grades in self.grades.values())

    def table(self, schema: Schema, use: str) -> Table:
        """The judged pairs, as an embedder or a reranker learns from them.

        If its `use` is to train, a reranker gets random negatives for each query that has none.
        """
        if schema.label not in ("scores", "classes") or "text_pair" not in schema.all_inputs:
            raise InputError(
                f"{self.origin.name} holds judgements, which train and score an embedder, or a "
                "classifier of pairs. For any other use, name the corpus or the queries."
            )
        if schema.label == "classes":
            names, rows = ["text", "text_pair", "label"], self._labelled_pairs(use == "train")
        else:
            names = ["text", "text_pair", *["negative"] * self.has_negatives]
            rows = ((line, cells[: len(names)]) for line, cells in self._lists(use == "train"))
        table = Table(self.origin, names, rows, {role: n for n, role in enumerate(names)})
        table.collection = self
        return table

    def _lists(self, warn: bool) -> Iterator[Record]:
        skipped = SkippedRows(self.origin)
        for query, grades in self.grades.items():
            if not (positives := self.positives(query)):
                skipped.add("no document with a text is relevant", self.lines[query], query)
                continue
            others = dict.fromkeys(self.judged.get(key, "") for key in grades)
            negatives = [text for text in others if text.strip() and text not in positives]
            yield self.lines[query], [self.queries[query], positives, negatives]
        if warn:  # a search still scores them
            skipped.warn()

    def _labelled_pairs(self, draw: bool) -> Iterator[Record]:
        """A label is the grade over the highest grade."""
        top = max(max(grades.values()) for grades in self.grades.values())
        lacking = [query for query, grades in self.grades.items() if min(grades.values()) > 0]
        drawn = self._drawn(lacking) if lacking and draw else {}
        for query, grades in self.grades.items():
            present = {key: grade for key, grade in grades.items() if key in self.judged}
            found: list[Any] = [(self.judged[key], max(x, 0) / top) for key, x in present.items()]
            for text, label in found + [(text, 0) for text in drawn.get(query, ())]:
                yield self.lines[query], [self.queries[query], text, f"{label:g}"]

    def _drawn(self, queries: Sequence[str]) -> dict[str, list[str]]:
        logger.warning(
            "%s: %d queries have no document that is judged irrelevant, so each gets up to %d at "
            "random. A reranker learns far more from those that `kbl mine` finds.",
            *(self.origin.name, len(queries), DRAWN),
        )
        rng = random.Random(0)
        chosen = {query: rng.sample(range(self.size), min(DRAWN, self.size)) for query in queries}
        schema = set[int]().union(*chosen.values())
        texts = {n: text for n, (_, text) in enumerate(self.documents()) if n in schema}
        known = {query: {self.queries[query], "", *self.positives(query)} for query in queries}
        return {x: [texts[n] for n in chosen[x] if texts[n] not in known[x]] for x in queries}
