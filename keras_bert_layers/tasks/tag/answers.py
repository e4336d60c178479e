"""From texts to their entities, in the graph; and from those to plain values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras_bert_layers.backend import tf
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.spans import Entity
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.progress import progress
from keras_bert_layers.layers import crf
from keras_bert_layers.layers.pointer import MOST_FROM_TOKEN
from keras_bert_layers.layers.shapes import pad_to
from keras_bert_layers.layers.tags import marks_spans, parse_tag
from keras_bert_layers.tasks.spec import Options, Predict, Run, Tensors
from keras_bert_layers.tasks.tag import schemes
from keras_bert_layers.tasks.tag.model import Tagger, window_size
from keras_bert_layers.tasks.tag.words import BETWEEN, in_words, join_words, joined
from keras_bert_layers.text.code_points import excerpts, ragged
from keras_bert_layers.text.splitter import Tokens
from keras_bert_layers.text.template import Span, windows
from keras_bert_layers.text.vectors import count_at, following, indices, previous

FIELDS = ("type", "text", "start", "end", "score")
SIGNATURES = {"serving_default": ("text",), "words": ("words",)}


class Found(NamedTuple):
    """Entities in order: the flat indices of their first and last tokens, and so on."""

    first: tf.Tensor
    last: tf.Tensor
    type: tf.Tensor
    score: tf.Tensor


def answer(
    run: Run[Tagger], text: tf.Tensor | None = None, words: tf.Tensor | None = None
) -> Tensors:
    """An entity is made of units: words, or tokens if the head can see inside words."""
    if words is not None:
        text, numbers, spaced = joined(words)
    model, tokens = run.model, run.tokenizer.split(text, special_tokens=False)
    row, starts = tokens.ids.value_rowids(), tokens.starts.values
    fresh = row != previous(row, -1)
    by_token = model.inside_words or model.max_entity_length
    own = given = (
        fresh | (starts != previous(starts, -1)) if by_token else tokens.begins_word.values
    )
    if words is not None:
        sizes = tf.gather(numbers.row_lengths(), row)
        place = tf.gather(numbers.row_splits, row) + tf.minimum(starts, sizes - 1)
        word = tf.gather(numbers.values, place)
        given = tf.where(tf.gather(spaced, row), fresh | (word != previous(word, -1)), own)
    if model.max_entity_length:
        found = _from_spans(run, tokens, given)
    else:
        found = _from_tags(run, tokens, own | given, given)

    rows = tf.gather(row, found.first)
    start, end = tf.gather(starts, found.first), tf.gather(tokens.ends.values, found.last)
    columns = found.type, excerpts(text, rows, start, end), start, end, found.score
    count = count_at(rows, tf.size(text))
    width = run.results_width(count)

    def table(column: tf.Tensor) -> tf.Tensor:
        dense = tf.RaggedTensor.from_row_lengths(column, count, validate=False).to_tensor()
        return pad_to(dense[:, :width], (None, width), "" if column.dtype == tf.string else 0)

    tables = {f"{name}s": table(column) for name, column in zip(FIELDS, columns, strict=True)}
    return tables | {"count": tf.minimum(count, width), "truncated": count > width}


def _from_tags(run: Run[Tagger], tokens: Tokens, tagged: tf.Tensor, begins: tf.Tensor) -> Found:
    """A unit takes the tag of its first token. An entity's score is its units' mean."""

    def likeliest(outputs: Tensors) -> Tensors:
        scores = tf.nn.softmax(outputs["logits"])
        return {"label": tf.argmax(scores, -1, tf.int32), "score": tf.reduce_max(scores, -1)}

    model, first = run.model, indices(begins)
    if "crf" in model.head or model.valid_tags:
        moves = crf.even_scores(model.labels) if model.valid_tags else model.head["crf"].scores()
        chain = indices(tagged)
        logits = tf.gather(_for_each_token(run, tokens, dict)[0]["logits"], chain)
        rows = ragged(logits, tf.searchsorted(chain, tokens.ids.row_splits))
        decoded = crf.decode(rows, moves)
        label, score = (tf.gather(x, tf.searchsorted(chain, first)) for x in decoded)
    else:
        each = _for_each_token(run, tokens, likeliest)[0]
        label, score = tf.gather(each["label"], first), tf.gather(each["score"], first)

    spans, row = marks_spans(model.labels), tf.gather(tokens.ids.value_rowids(), first)
    tags = [parse_tag(name, spans) for name in model.labels]
    names = [tag.type for tag in tags]
    kind = tf.gather([names.index(name) if name else -1 for name in names], label)
    continues = (
        (kind == previous(kind, -1))
        & (row == previous(row, -1))
        & ~tf.gather([tag.opens for tag in tags], label)
        & (previous(tf.gather([int(tag.closes) for tag in tags], label), -1) == 0)
    )
    inside = indices(kind >= 0)
    entity = tf.cumsum(tf.cast(~tf.gather(continues, inside), tf.int32)) - 1
    begin, end = tf.math.segment_min(inside, entity), tf.math.segment_max(inside, entity)
    return Found(
        tf.gather(first, begin),
        tf.gather(tf.concat([first, [tf.size(begins)]], 0), end + 1) - 1,
        tf.gather(names, tf.gather(kind, begin)),
        tf.math.segment_mean(tf.gather(score, inside), entity),
    )


def _from_spans(run: Run[Tagger], tokens: Tokens, begins: tf.Tensor) -> Found:
    """Every span of whole units whose logit is positive."""
    types = len(run.model.labels)
    codes = run.model.max_entity_length * types

    def likeliest(outputs: Tensors) -> Tensors:
        rows, slots = tf.unstack(tf.shape(outputs["logits"])[:2])
        logits = tf.reshape(outputs["logits"], (rows, slots, codes))
        logit, code = tf.math.top_k(logits, min(MOST_FROM_TOKEN, codes))
        return {"logit": logit, "code": code}

    each, window_ends = _for_each_token(run, tokens, likeliest)
    # A token that is only white space covers nothing, though it may stand at its word's start.
    starts, solid = tokens.starts.values, tokens.ends.values > tokens.starts.values
    opens = begins & (solid | (starts == following(starts, -1)))
    places = tf.where((each["logit"] > 0) & opens[:, None])
    code, logit = tf.gather_nd(each["code"], places), tf.gather_nd(each["logit"], places)
    first = tf.cast(places[:, 0], tf.int32)
    after = tf.minimum(first + code // types + 1, tf.size(begins) + 1)
    whole = tf.gather(tf.concat([begins, [True, False]], 0), after)
    whole &= tf.gather(tf.concat([solid, [False]], 0), after - 1)
    kept = indices(whole & (after <= tf.gather(window_ends, first)))
    order = tf.gather(places[:, 0] * codes + tf.cast(code, tf.int64), kept)
    kept = tf.gather(kept, tf.math.top_k(-order, tf.size(order)).indices)
    columns = first, after - 1, tf.gather(run.model.labels, code % types), tf.sigmoid(logit)
    return Found(*(tf.gather(column, kept) for column in columns))


def _for_each_token(
    run: Run[Tagger], tokens: Tokens, shrink: Callable[[Tensors], Tensors]
) -> tuple[Tensors, tf.Tensor]:
    """Each token's outputs, from the window that it is most central in; and where that ends."""
    template = run.tokenizer.template
    size, overlap = window_size(run.model, template, run.max_length)
    text = Span.of(tokens.ids)
    pieces, owner = windows(text, size, overlap)
    outputs = run(template.pack(pieces), shrink)
    row, index = tokens.ids.value_rowids(), tf.range(tf.size(text.ids))
    first, after = (tf.searchsorted(owner, row, side) for side in ("left", "right"))
    number = tf.maximum(index - tf.gather(text.start, row) - overlap // 2, 0) // (size - overlap)
    chosen = pieces.rows(window := tf.minimum(first + number, after - 1))
    places = tf.stack([window, index - chosen.start + template.slot_after()], axis=1)
    return {k: tf.gather_nd(x, places) for k, x in outputs.items()}, chosen.start + chosen.length


def decode(row: Row, options: Options) -> Row:
    found = range(row["count"])
    return {"entities": [{name: row[f"{name}s"][i] for name in FIELDS} for i in found]}


def from_words(predict: Predict, options: Options, words: Sequence[Sequence[str]]) -> list[Row]:
    """Answers for sentences given as words: also `tags`, one for each word."""
    if any(isinstance(x, str) or not all(isinstance(word, str) for word in x) for x in words):
        raise InputError('words must hold a list for each sentence, as in [["in", "Oslo"]].')
    if "words" in predict.inputs:
        asked = ({"words": BETWEEN.join(w.replace(BETWEEN, " ") for w in x)} for x in words)
    else:  # an export of the first release
        asked = ({"text": join_words(sentence)[0]} for sentence in words)
    rows = list(progress("Predicting", predict.stream(asked), unit="rows", total=len(words)))
    labels = () if options.get("max_entity_length") else options["labels"]
    spans = marks_spans(labels)
    for row, sentence in zip(rows, words, strict=True):
        found = in_words(entities_of(row), sentence)
        tags = schemes.spell(outermost(found), len(sentence), labels if spans else ())
        row["tags"] = tags if spans else [tag[2:] or tag for tag in tags]
    return rows


def entities_of(row: Row) -> list[Entity]:
    return [Entity(e["type"], e["start"], e["end"]) for e in row["entities"]]


def outermost(entities: Sequence[Entity]) -> list[Entity]:
    """Those that tags can show: from the left, the longest that overlaps none before it."""
    kept: list[Entity] = []
    for entity in sorted(entities, key=lambda e: (e.start, -e.end)):
        kept += [] if kept and entity.start < kept[-1].end else [entity]
    return kept
