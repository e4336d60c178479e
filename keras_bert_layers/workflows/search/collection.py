"""A search's data: documents, queries, and judgements of which documents answer which."""

import logging
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.source import Origin, SkippedRows
from keras_bert_layers.data.table import Record, Table
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place
from keras_bert_layers.tasks.classify.reading import ClassLabels
from keras_bert_layers.tasks.embed.reading import PairScores

logger = logging.getLogger(__name__)

DRAWN = 4  # negatives for a query that has none, if a classifier is to learn from it


class Judgement(NamedTuple):
    """How relevant a document is to a query, by their ids. A grade above 0 is relevant."""

    line: int
    query: str
    document: str
    grade: int


@dataclass(frozen=True, kw_only=True)
class Collection:
    """A corpus, and the queries that have judgements. The corpus is read anew for each use.

    Attributes:
        origin: that of the judgements.
        queries: their texts by id.
        grades: for each query, its judged documents' relevance. Above 0 is relevant.
        lines: the line of each query's first judgement.
        judged: the texts of the judged documents, less any that the corpus lacks.
        documents: yields every document's id and text.
        size: the number of documents.
        files: those of the corpus, the queries and the judgements.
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

    def texts(self, ids: Iterable[str]) -> dict[str, str]:
        """Return some documents' texts by id, from one pass over the corpus."""
        asked = set(ids)
        return {key: text for key, text in self.documents() if key in asked}

    def positives(self, query: str) -> list[str]:
        """Return the distinct texts of a query's relevant documents, less any that are empty."""
        relevant = [key for key, grade in self.grades[query].items() if grade > 0]
        texts = dict.fromkeys(self.judged.get(key, "") for key in relevant)
        return [text for text in texts if text.strip()]

    def present_grades(self, query: str) -> dict[str, int]:
        """Return a query's grades for the documents that the corpus has."""
        return {key: grade for key, grade in self.grades[query].items() if key in self.judged}

    @property
    def missing(self) -> set[str]:
        """The ids of the judged documents that the corpus lacks."""
        return set[str]().union(*self.grades.values()) - self.judged.keys()


@dataclass(frozen=True, kw_only=True)
class JudgedRows(Rows):
    """The judged pairs of a collection, which carry the whole of it for a search."""

    scored_whole = True

    collection: Collection

    def without(self, marked: Sequence[bool]) -> Self:
        """Drop the marked rows, and all the other judgements of their queries."""
        dropped = {text for text, is_marked in zip(self["text"], marked, strict=True) if is_marked}
        rows = super().without([text in dropped for text in self["text"]])
        dropped |= self._unanswered_with(dropped)
        collection = self.collection
        queries = {key: text for key, text in collection.queries.items() if text not in dropped}
        grades = {key: collection.grades[key] for key in queries}
        return replace(rows, collection=replace(collection, queries=queries, grades=grades))

    def _unanswered_with(self, dropped: set[str]) -> set[str]:
        """Return the unanswered queries that are to be dropped with these.

        A query with no relevant document has no row, and a search scores it 0. So that each part
        of a split gets its share of them, they are tied to evenly spaced queries that have rows.
        """
        with_rows = sorted(set(self["text"]))
        if not with_rows:
            return set()
        without_rows = sorted(set(self.collection.queries.values()).difference(with_rows))
        found = set()
        for index, text in enumerate(without_rows):
            partner = with_rows[index * len(with_rows) // len(without_rows)]
            if partner in dropped:
                found.add(text)
        return found


class JudgedTable(Table):
    """A collection's judged pairs, as an embedder or a reranker learns from them."""

    def __init__(self, collection: Collection, schema: Schema, training: bool) -> None:
        reads_pairs = isinstance(schema.label, ClassLabels | PairScores)
        if not reads_pairs or "text_pair" not in schema.all_inputs:
            raise InputError(
                f"{collection.origin.name} holds judgements, which train and score an embedder, or "
                "a classifier of pairs. For any other use, name the corpus or the queries."
            )
        names = ["text", "text_pair"]
        if isinstance(schema.label, ClassLabels):
            names.append("label")
            rows = _labelled_pairs(collection, draws_negatives=training)
        else:
            if any(min(grades.values()) <= 0 for grades in collection.grades.values()):
                names.append("negative")
            lists = _lists_by_query(collection, warns=training)
            rows = ((line, cells[: len(names)]) for line, cells in lists)
        roles = {role: column for column, role in enumerate(names)}
        super().__init__(collection.origin, names, rows, roles)
        self.collection = collection
        self.files = collection.files

    def finish(self, rows: Rows) -> JudgedRows:
        values = {field.name: getattr(rows, field.name) for field in fields(rows)}
        return JudgedRows(**values, collection=self.collection)


def collection_of(rows: Rows, with_negatives: bool = False) -> Collection:
    """Return the rows' own collection; or else make one of their second texts, each its own id."""
    if isinstance(rows, JudgedRows):
        return rows.collection
    grade_by_role = {"text_pair": 1}
    if with_negatives and "negative" in rows:
        grade_by_role["negative"] = 0
    grades: dict[str, dict[str, int]] = {}
    lines: dict[str, int] = {}
    texts = {}
    for role, grade in grade_by_role.items():
        for line, query, text in zip(rows.lines, rows["text"], rows[role], strict=True):
            if text:
                own = grades.setdefault(query, {})
                own[text] = max(grade, own.get(text, 0))
                texts[text] = text
                lines.setdefault(query, line)
    return Collection(
        origin=rows.origin,
        queries={query: query for query in grades},
        grades=grades,
        lines=lines,
        judged=texts,
        documents=texts.items,
        size=len(texts),
    )


def _lists_by_query(collection: Collection, warns: bool) -> Iterator[Record]:
    """Yield each query with its positives and its negatives."""
    skipped = SkippedRows(collection.origin)
    for query, grades in collection.grades.items():
        line = collection.lines[query]
        positives = collection.positives(query)
        if not positives:
            skipped.add("no document with a text is relevant", line, query)
            continue
        judged = dict.fromkeys(collection.judged.get(key, "") for key in grades)
        negatives = [text for text in judged if text.strip() and text not in positives]
        yield line, [collection.queries[query], positives, negatives]
    if warns:  # otherwise a search still scores those queries
        skipped.warn()


def _labelled_pairs(collection: Collection, draws_negatives: bool) -> Iterator[Record]:
    """Yield each judged pair. Its label is its grade divided by the highest grade."""
    top = max(max(grades.values()) for grades in collection.grades.values())
    lacking = [query for query, grades in collection.grades.items() if min(grades.values()) > 0]
    drawn = {}
    if lacking and draws_negatives:
        drawn = _random_negatives(collection, lacking)
    for query in collection.grades:
        line = collection.lines[query]
        asked = collection.queries[query]
        for key, grade in collection.present_grades(query).items():
            yield line, [asked, collection.judged[key], f"{max(grade, 0) / top:g}"]
        for text in drawn.get(query, ()):
            yield line, [asked, text, "0"]


def _random_negatives(collection: Collection, queries: Sequence[str]) -> dict[str, list[str]]:
    logger.warning(
        "%s: %d queries have no document that is judged irrelevant, so each gets up to %d at "
        "random. A reranker learns far more from those that `kbl mine` finds.",
        *(collection.origin.name, len(queries), DRAWN),
    )
    rng = random.Random(0)
    count = min(DRAWN, collection.size)
    chosen = {query: rng.sample(range(collection.size), count) for query in queries}
    needed = set[int]().union(*chosen.values())
    documents = enumerate(collection.documents())
    texts = {index: text for index, (_, text) in documents if index in needed}
    negatives = {}
    for query, indices in chosen.items():
        unusable = {collection.queries[query], "", *collection.positives(query)}
        negatives[query] = [texts[index] for index in indices if texts[index] not in unusable]
    return negatives
