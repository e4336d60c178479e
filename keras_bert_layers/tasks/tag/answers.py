"""From texts to their entities, in the graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from keras_bert_layers.backend import tf
from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.data.names import Row
from keras_bert_layers.layers import crf
from keras_bert_layers.layers.pointer import MOST_FROM_TOKEN
from keras_bert_layers.layers.shapes import pad_to
from keras_bert_layers.layers.tags import marks_spans, parse_tag
from keras_bert_layers.tasks.reply_size import within_limit
from keras_bert_layers.tasks.tag.tag_set import TagSet
from keras_bert_layers.tasks.tag.words import joined
from keras_bert_layers.tasks.task import Prepared, Setup, Tensors
from keras_bert_layers.text.code_points import excerpts, ragged
from keras_bert_layers.text.splitter import Tokens, visible
from keras_bert_layers.text.template import Span, windows
from keras_bert_layers.text.vectors import count_at, following, indices, previous

FIELDS = ("type", "text", "start", "end", "score")


class Found(NamedTuple):
    """Entities in order: the flat indices of their first and last tokens, and so on."""

    first: tf.Tensor
    last: tf.Tensor
    type: tf.Tensor
    score: tf.Tensor


class Cut(NamedTuple):
    """Texts as tokens in windows. An entity is made of units: words, or tokens.

    Attributes:
        solid: for each token, whether it is more than white space.
        tagged: for each token, whether the model gives it a tag.
        begins: for each token, whether it begins a unit.
        places: for each token, the window in which it is most central, and its slot there.
        window_ends: for each token, the flat index of the token after that window.
        owners: for each window, its text.
    """

    text: tf.Tensor
    tokens: Tokens
    solid: tf.Tensor
    tagged: tf.Tensor
    begins: tf.Tensor
    places: tf.Tensor
    window_ends: tf.Tensor
    owners: tf.Tensor


class Split(NamedTuple):
    """Texts and their tokens. For those that came as words, the rest is as `joined` gives it."""

    text: tf.Tensor
    tokens: Tokens
    numbers: Any
    spaced: Any


def split(setup: Setup, texts: Tensors) -> Split:
    text, numbers, spaced = (
        joined(texts["words"]) if "words" in texts else (texts["text"], None, None)
    )
    return Split(text, setup.tokenizer.split(text, special_tokens=False), numbers, spaced)


def prepare(task: TagSet, setup: Setup, texts: Split) -> Prepared:
    (text, tokens, numbers, spaced), template = texts, setup.tokenizer.template
    row, starts = tokens.ids.value_rowids(), tokens.starts.values
    fresh, by_token = row != previous(row, -1), task.inside_words or task.head == "spans"
    own = fresh | (starts != previous(starts, -1)) if by_token else tokens.begins_word.values
    solid, unit = visible(tokens, text), tf.cumsum(tf.cast(own, tf.int32)) - 1
    # A unit of white space has no tag, so it neither ends an entity nor is one.
    counts = tf.gather(tf.math.segment_max(tf.cast(solid, tf.int32), unit), unit) > 0
    counts |= task.head == "spans"
    own = given = own & counts
    if numbers is not None:
        sizes = tf.gather(numbers.row_lengths(), row)
        places = tf.gather(numbers.row_splits, row) + tf.minimum(starts, sizes - 1)
        word = tf.gather(numbers.values, places) + row  # which differs from row to row
        earlier = tf.cumsum(tf.cast(counts, tf.int32), exclusive=True)
        last_word = tf.gather(tf.concat([[-1], tf.gather(word, indices(counts))], 0), earlier)
        given = tf.where(tf.gather(spaced, row), counts & (word != last_word), own)

    whole, (size, overlap) = Span.of(tokens.ids), task.window(template, setup.max_length)
    pieces, owner = windows(whole, size, overlap)
    index = tf.range(tf.size(whole.ids))
    first, after = (tf.searchsorted(owner, row, side) for side in ("left", "right"))
    number = tf.maximum(index - tf.gather(whole.start, row) - overlap // 2, 0) // (size - overlap)
    chosen = pieces.rows(window := tf.minimum(first + number, after - 1))
    places = tf.stack([window, index - chosen.start + template.slot_after()], axis=1)
    cut = Cut(text, tokens, solid, own | given, given, places, chosen.start + chosen.length, owner)
    return Prepared(template.pack(pieces), None, cut, partial(_likeliest, task))


def _likeliest(task: TagSet, outputs: Tensors) -> Tensors:
    """Of each token's logits, those that can matter."""
    if task.head == "spans":
        rows, slots = tf.unstack(tf.shape(outputs["logits"])[:2])
        codes = (task.max_entity_length or 0) * len(task.labels)
        logit, code = tf.math.top_k(
            tf.reshape(outputs["logits"], (rows, slots, codes)), min(MOST_FROM_TOKEN, codes)
        )
        return {"logit": logit, "code": code}
    if task.head == "crf" or task.valid_tags:
        return outputs
    scores = tf.nn.softmax(outputs["logits"])
    return {"label": tf.argmax(scores, -1, tf.int32), "score": tf.reduce_max(scores, -1)}


def finish(task: TagSet, setup: Setup, outputs: Tensors, cut: Cut) -> Tensors:
    each, tokens = {name: tf.gather_nd(x, cut.places) for name, x in outputs.items()}, cut.tokens
    found = (
        _from_spans(task, each, cut) if task.head == "spans" else _from_tags(task, setup, each, cut)
    )
    rows = tf.gather(tokens.ids.value_rowids(), found.first)
    start = tf.gather(tokens.starts.values, found.first)
    end = tf.gather(tokens.ends.values, found.last)
    columns = found.type, excerpts(cut.text, rows, start, end), start, end, found.score
    count = count_at(rows, tf.size(cut.text))
    width = setup.results_width(count)
    count = within_limit(count, width, setup.max_cells)

    def table(column: tf.Tensor) -> tf.Tensor:
        lists = tf.RaggedTensor.from_row_lengths(column, count, validate=False)
        return pad_to(lists.to_tensor(shape=tf.stack([-1, width])), (None, width))

    tables = {f"{name}s": table(column) for name, column in zip(FIELDS, columns, strict=True)}
    return tables | {"count": tf.minimum(count, width), "truncated": count > width}


def _from_tags(task: TagSet, setup: Setup, each: Tensors, cut: Cut) -> Found:
    """A unit takes the tag of its first token. An entity's score is its units' mean."""
    tokens, begins, first = cut.tokens, cut.begins, indices(cut.begins)
    if "logits" in each:
        moves = crf.even_scores(task.labels) if task.valid_tags else setup.head["crf"].scores()
        logits = tf.gather(each["logits"], chain := indices(cut.tagged))
        rows = ragged(logits, tf.searchsorted(chain, tokens.ids.row_splits))
        decoded = crf.decode(rows, moves)
        label, score = (tf.gather(x, tf.searchsorted(chain, first)) for x in decoded)
    else:
        label, score = tf.gather(each["label"], first), tf.gather(each["score"], first)

    spans, row = marks_spans(task.labels), tf.gather(tokens.ids.value_rowids(), first)
    tags = [parse_tag(name, spans) for name in task.labels]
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
    after, solid = tf.gather(following(first, tf.size(begins)), end), indices(cut.solid)
    return Found(
        tf.gather(first, begin),
        tf.gather(solid, tf.searchsorted(solid, after) - 1),
        tf.gather(names, tf.gather(kind, begin)),
        tf.math.segment_mean(tf.gather(score, inside), entity),
    )


def _from_spans(task: TagSet, each: Tensors, cut: Cut) -> Found:
    """Every span of whole units whose logit is positive."""
    tokens, begins, types = cut.tokens, cut.begins, len(task.labels)
    codes = (task.max_entity_length or 0) * types
    # A token that is only white space opens nothing, unless it stands at its word's start.
    starts, solid = tokens.starts.values, cut.solid
    opens = begins & (solid | ((starts == following(starts, -1)) & following(solid, False)))
    places = tf.where((each["logit"] > 0) & opens[:, None])
    code, logit = tf.gather_nd(each["code"], places), tf.gather_nd(each["logit"], places)
    first = tf.cast(places[:, 0], tf.int32)
    after = tf.minimum(first + code // types + 1, tf.size(begins) + 1)
    whole = tf.gather(tf.concat([begins, [True, False]], 0), after)
    whole &= tf.gather(tf.concat([solid, [False]], 0), after - 1)
    kept = indices(whole & (after <= tf.gather(cut.window_ends, first)))
    order = tf.gather(places[:, 0] * codes + tf.cast(code, tf.int64), kept)
    kept = tf.gather(kept, tf.math.top_k(-order, tf.size(order)).indices)
    columns = first, after - 1, tf.gather(task.labels, code % types), tf.sigmoid(logit)
    return Found(*(tf.gather(column, kept) for column in columns))


def entities_of(row: Row) -> list[Entity]:
    return [Entity(e["type"], e["start"], e["end"]) for e in row["entities"]]


def outermost(entities: Sequence[Entity]) -> list[Entity]:
    """Those that tags can show: from the left, the longest that overlaps none before it."""
    kept: list[Entity] = []
    for entity in sorted(entities, key=lambda e: (e.start, -e.end)):
        kept += [] if kept and entity.start < kept[-1].end else [entity]
    return kept
