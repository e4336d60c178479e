"""Hard negatives: the irrelevant documents that an embedder ranks highest for a query."""

import logging
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import read_rows
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.jobs.results import guard_for, table_writer
from keras_bert_layers.tasks.embed.scores import collection_of
from keras_bert_layers.tasks.embed.task import Embed

log = logging.getLogger(__name__)

MOST_NEGATIVES = 1000
SPARE = 20  # further candidates, as some may be copies of others


def mine(
    model: keras.Model | PathLike,
    train: Any,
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
) -> Row:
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
    if not isinstance(task := predictor.task, Embed):
        raise InputError("Mining searches by vectors, so its model must be an embedder.")
    columns = {"text": text, "text_pair": text_pair, "negative": negative, "label": label}
    reading = Reading.of(**columns, encoding=encoding, split=split)
    rows = read_rows(train, task.schema(labelled=True), reading)
    if "label" in rows:
        raise InputError(
            f"{rows.origin.name} has scores, and mining takes only pairs that match. If all do, "
            f"give {argument('label', 'none')}."
        )
    predictor.require_readable(rows)
    collection, searcher = collection_of(rows, negatives=True), task.searcher(predictor)
    positives = dict[str, dict[str, None]]()  # by text, which two queries may share
    for key, query in collection.queries.items():
        positives.setdefault(query, {}).update(dict.fromkeys(collection.positives(key)))
    asked = [*collection.queries.values()]
    vectors = searcher.queries(asked)
    cut = searcher.truncated
    owners = [number for number, query in enumerate(asked) for _ in positives[query]]
    scores = searcher.paired(vectors, owners, [x for query in asked for x in positives[query]])
    ceilings, searcher.truncated = np.full(len(asked), np.inf, "float32"), cut
    np.minimum.at(ceilings, owners, scores - margin * abs(scores))
    hits = searcher.search(collection, vectors, negatives + SPARE, ceilings)

    texts, mined = collection.texts(key for own in hits for key in own.ids), dict[str, Row]()
    for query, own in zip(asked, hits, strict=True):
        found = dict.fromkeys(texts[key] for key in own.ids)
        usable = [x for x in found if x.strip() and x != query and x not in positives[query]]
        if positives[query]:
            mined[query] = {"query": query, "pos": [*positives[query]], "neg": usable[:negatives]}
    counts = [len(row["neg"]) for row in mined.values()]
    write(mined.values(), lambda: ("query", "pos", "neg"))
    if short := sum(count < negatives for count in counts):
        message = "%d of %d queries have fewer than %d documents that score low enough; see %s."
        log.warning(message, short, len(mined), negatives, argument("margin"))
    sizes = {"queries": len(mined), "documents": collection.size, "negatives": sum(counts)}
    return sizes | {"short": short, "truncated": searcher.truncated}
