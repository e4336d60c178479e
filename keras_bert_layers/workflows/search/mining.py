"""Hard negatives: the irrelevant documents that an embedder ranks highest for a query."""

import logging
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from keras_bert_layers.backend import keras
from keras_bert_layers.data.opening import as_table
from keras_bert_layers.data.reading import read_rows
from keras_bert_layers.data.table import Reading
from keras_bert_layers.data.types import Report
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.jobs.results import guard_for, table_writer
from keras_bert_layers.tasks.embed.scores import PairEmbedder
from keras_bert_layers.tasks.embed.task import Embed
from keras_bert_layers.workflows.search.collection import Collection, collection_of
from keras_bert_layers.workflows.search.nearest import search

log = logging.getLogger(__name__)

MOST_NEGATIVES = 1000
SPARE = 20  # further candidates, as some may be copies of others


class MinedRow(TypedDict):
    query: str
    pos: list[str]
    neg: list[str]


def mine(
    model: keras.Model | PathLike,
    train: object,
    out: PathLike,
    *,
    negatives: int = 3,
    margin: float = 0.05,
    split: str | None = None,
    max_length: int | None = None,
    precision: str | None = None,
    text: str | int | None = None,
    text_pair: str | int | None = None,
    negative: str | int | None = None,
    label: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> Report:
    """Write a row of `query`, `pos` and `neg` for each query, to train an embedder or a reranker.

    Args:
        model: an Embedder, or the name or path of one or of its export.
        train: a folder of judgements, whose whole corpus is searched; or a file or table of pairs,
            whose second texts and negatives are.
        out: a `.jsonl`, `.csv` or `.parquet` file.
        negatives: the most to find for a query.
        margin: a negative must score below each of the query's positives, by this share of that
            score. Any nearer document may well be relevant too.
        split: the folder's judgements; by default `train`.
        max_length: the tokens that a text is cut to; by default the model's.
        precision: as in `kbl.predict`.
        text: the name or number of the queries' column; by default inferred.
        text_pair: that of the positives.
        negative: that of any negatives.
        label: "none", if a column that could hold scores does not.
        encoding: the files'; by default detected.
        overwrite: replace `out`, if it exists.

    Returns:
        The numbers of `queries`, `documents` and `negatives`; of the queries that are `short` of
        negatives; and of the texts that were `truncated`.

    Example:
        >>> pairs = {"query": ["Tea?", "Snow?"], "pos": ["Good tea.", "Snow in Oslo."]}
        >>> kbl.mine(kbl.Embedder(encoder), pairs, "mined.jsonl", negatives=1)["queries"]
        2
    """
    if not (type(negatives) is int and 1 <= negatives <= MOST_NEGATIVES and 0 <= margin < 1):
        raise InputError(
            f"{argument('negatives')} is from 1 to {MOST_NEGATIVES:,}, and {argument('margin')} "
            "from 0 to below 1."
        )
    write = table_writer(out, guard_for([train], [model], overwrite))
    predictor = Predictor.of(model, max_length=max_length, precision=precision)
    task = predictor.task
    if not isinstance(task, Embed):
        raise InputError("Mining searches by vectors, so its model must be an embedder.")
    columns = {"text": text, "text_pair": text_pair, "negative": negative, "label": label}
    reading = Reading.of(**columns, encoding=encoding, split=split)
    schema = task.schema(labelled=True)
    rows = read_rows(as_table(train, schema, reading), schema)
    if "label" in rows:
        raise InputError(
            f"{rows.origin.name} has scores, and mining takes only pairs that match. If all do, "
            f"give {argument('label', 'none')}."
        )
    predictor.require_readable(rows)

    collection = collection_of(rows, with_negatives=True)
    embedder = task.pair_embedder(predictor)
    mined = _mined_rows(embedder, collection, negatives, margin)
    write(mined, lambda: ("query", "pos", "neg"))
    counts = [len(row["neg"]) for row in mined]
    short = sum(count < negatives for count in counts)
    if short:
        message = "%d of %d queries have fewer than %d documents that score low enough; see %s."
        log.warning(message, short, len(mined), negatives, argument("margin"))
    return {
        "queries": len(mined),
        "documents": collection.size,
        "negatives": sum(counts),
        "short": short,
        "truncated": embedder.truncated,
    }


def _mined_rows(
    embedder: PairEmbedder, collection: Collection, negatives: int, margin: float
) -> list[MinedRow]:
    """Return a row for each distinct query that has a positive."""
    positives = _positives_by_text(collection)
    queries = list(collection.queries.values())
    vectors = embedder.first_vectors(queries)
    ceilings = _ceilings(embedder, vectors, [positives[query] for query in queries], margin)
    hits = search(embedder, collection, vectors, negatives + SPARE, ceilings)
    texts = collection.texts(key for own in hits for key in own.ids)
    mined: dict[str, MinedRow] = {}
    for query, own in zip(queries, hits, strict=True):
        if not positives[query]:
            continue
        found = dict.fromkeys(texts[key] for key in own.ids)
        unusable = {query, *positives[query]}
        usable = [text for text in found if text.strip() and text not in unusable]
        mined[query] = {"query": query, "pos": positives[query], "neg": usable[:negatives]}
    return list(mined.values())


def _positives_by_text(collection: Collection) -> dict[str, list[str]]:
    """Return the distinct positives by the text of their query, which two ids may share."""
    positives: dict[str, list[str]] = {}
    for key, query in collection.queries.items():
        positives.setdefault(query, []).extend(collection.positives(key))
    return {query: list(dict.fromkeys(texts)) for query, texts in positives.items()}


def _ceilings(
    embedder: PairEmbedder, queries: np.ndarray, positives: Sequence[Sequence[str]], margin: float
) -> np.ndarray:
    """Return the score that each query's negatives must stay below: a margin under a positive."""
    indices = []
    texts: list[str] = []
    for index, own in enumerate(positives):
        indices += [index] * len(own)
        texts += own
    truncated = embedder.truncated
    scores = embedder.similarities(queries, indices, texts)
    embedder.truncated = truncated  # the search counts these texts
    ceilings = np.full(len(queries), np.inf, "float32")
    np.minimum.at(ceilings, indices, scores - margin * abs(scores))
    return ceilings
