"""From texts to their entities, in the graph."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from keras_bert_layers.backend import tf
from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.data.types import Answer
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
    """Entities in order. `first` and `last` are the flat indices of their tokens."""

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
    """Texts and their tokens.

    Attributes:
        word_numbers: for texts that came as words, the number of each character's word.
        spaced: for those, which have spaces between their words.
    """

    text: tf.Tensor
    tokens: Tokens
    word_numbers: tf.RaggedTensor | None = None
    spaced: tf.Tensor | None = None


def split(setup: Setup, texts: Tensors) -> Split:
    """Tokenize a request, which has either `text` or `words`."""
    if "words" not in texts:
        return Split(texts["text"], setup.tokenizer.split(texts["text"], special_tokens=False))
    text, word_numbers, spaced = joined(texts["words"])
    return Split(text, setup.tokenizer.split(text, special_tokens=False), word_numbers, spaced)


def prepare(task: TagSet, setup: Setup, texts: Split) -> Prepared:
    """Cut texts into windows, and note the window and slot from which each token is read."""
    tokens = texts.tokens
    template = setup.tokenizer.template
    row = tokens.ids.value_rowids()
    solid = visible(tokens, texts.text)
    own_begins, counted = _units(task, tokens, row, solid)
    begins = own_begins
    if texts.word_numbers is not None:
        begins_word = _begins_given_word(texts.word_numbers, tokens, row, counted)
        begins = tf.where(tf.gather(texts.spaced, row), begins_word, own_begins)

    whole = Span.of(tokens.ids)
    size, overlap = task.window(template, setup.max_length)
    pieces, owners = windows(whole, size, overlap)
    index = tf.range(tf.size(whole.ids))
    first_window = tf.searchsorted(owners, row, "left")
    last_window = tf.searchsorted(owners, row, "right") - 1
    position = index - tf.gather(whole.start, row)
    most_central = tf.maximum(position - overlap // 2, 0) // (size - overlap)
    window = tf.minimum(first_window + most_central, last_window)
    chosen = pieces.rows(window)
    slot = index - chosen.start + template.slot_after()
    cut = Cut(
        text=texts.text,
        tokens=tokens,
        solid=solid,
        tagged=own_begins | begins,
        begins=begins,
        places=tf.stack([window, slot], axis=1),
        window_ends=chosen.start + chosen.length,
        owners=owners,
    )
    return Prepared(template.pack(pieces), None, cut, partial(_likeliest, task), owners)


def _units(
    task: TagSet, tokens: Tokens, row: tf.Tensor, solid: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return for each token whether it begins one of the model's units, and whether it is in one.

    A unit of white space has no tag, so it does not count: it neither ends an entity nor is one.
    """
    if task.inside_words or task.head == "spans":  # then each character's first token begins one
        starts = tokens.starts.values
        begins = (row != previous(row, -1)) | (starts != previous(starts, -1))
    else:
        begins = tokens.begins_word.values
    unit = tf.cumsum(tf.cast(begins, tf.int32)) - 1
    unit_is_solid = tf.math.segment_max(tf.cast(solid, tf.int32), unit)
    counted = tf.gather(unit_is_solid, unit) > 0
    counted |= task.head == "spans"
    return begins & counted, counted


def _begins_given_word(
    word_numbers: tf.RaggedTensor, tokens: Tokens, row: tf.Tensor, counted: tf.Tensor
) -> tf.Tensor:
    """Return whether each token is the first that counts in one of the words that were given."""
    sizes = tf.gather(word_numbers.row_lengths(), row)
    character = tf.gather(word_numbers.row_splits, row) + tf.minimum(
        tokens.starts.values, sizes - 1
    )
    word = tf.gather(word_numbers.values, character) + row  # which differs from row to row
    counted_before = tf.cumsum(tf.cast(counted, tf.int32), exclusive=True)
    words_of_counted = tf.concat([[-1], tf.gather(word, indices(counted))], 0)
    last_word = tf.gather(words_of_counted, counted_before)
    return counted & (word != last_word)


def _likeliest(task: TagSet, outputs: Tensors) -> Tensors:
    """Keep, of each token's logits, only those that can matter."""
    if task.head == "spans":
        rows, slots = tf.unstack(tf.shape(outputs["logits"])[:2])
        codes = (task.max_entity_length or 0) * len(task.labels)
        by_code = tf.reshape(outputs["logits"], (rows, slots, codes))
        logit, code = tf.math.top_k(by_code, min(MOST_FROM_TOKEN, codes))
        return {"logit": logit, "code": code}
    if task.head == "crf" or task.valid_tags:
        return outputs
    scores = tf.nn.softmax(outputs["logits"])
    return {"label": tf.argmax(scores, -1, tf.int32), "score": tf.reduce_max(scores, -1)}


def finish(task: TagSet, setup: Setup, outputs: Tensors, cut: Cut) -> Tensors:
    """Join the windows, and return each text's entities as a padded table for each field."""
    tokens = cut.tokens
    by_token = {name: tf.gather_nd(x, cut.places) for name, x in outputs.items()}
    if task.head == "spans":
        found = _from_spans(task, by_token, cut)
    else:
        found = _from_tags(task, setup, by_token, cut)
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


def _tags_of_units(
    task: TagSet, setup: Setup, by_token: Tensors, cut: Cut, first: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each unit's label and score, which are those of its `first` token."""
    if "logits" not in by_token:
        return tf.gather(by_token["label"], first), tf.gather(by_token["score"], first)
    if task.valid_tags:
        transitions = crf.even_scores(task.labels)
    else:
        transitions = setup.head["crf"].scores()
    chain = indices(cut.tagged)
    logits = tf.gather(by_token["logits"], chain)
    rows = ragged(logits, tf.searchsorted(chain, cut.tokens.ids.row_splits))
    label, score = crf.decode(rows, transitions)
    in_chain = tf.searchsorted(chain, first)
    return tf.gather(label, in_chain), tf.gather(score, in_chain)


def _from_tags(task: TagSet, setup: Setup, by_token: Tensors, cut: Cut) -> Found:
    """Join units into entities by their tags. An entity's score is the mean of its units'."""
    first = indices(cut.begins)
    label, score = _tags_of_units(task, setup, by_token, cut, first)
    row = tf.gather(cut.tokens.ids.value_rowids(), first)

    spans = marks_spans(task.labels)
    tags = [parse_tag(name, spans) for name in task.labels]
    names = [tag.type for tag in tags]
    kind = tf.gather([names.index(name) if name else -1 for name in names], label)
    same_entity_type = (kind == previous(kind, -1)) & (row == previous(row, -1))
    opens = tf.gather([tag.opens for tag in tags], label)
    closes = tf.gather([int(tag.closes) for tag in tags], label)
    continues = same_entity_type & ~opens & (previous(closes, -1) == 0)

    inside = indices(kind >= 0)
    entity = tf.cumsum(tf.cast(~tf.gather(continues, inside), tf.int32)) - 1
    first_unit = tf.math.segment_min(inside, entity)
    last_unit = tf.math.segment_max(inside, entity)
    token_after = tf.gather(following(first, tf.size(cut.begins)), last_unit)
    solid = indices(cut.solid)
    return Found(
        first=tf.gather(first, first_unit),
        last=tf.gather(solid, tf.searchsorted(solid, token_after) - 1),
        type=tf.gather(names, tf.gather(kind, first_unit)),
        score=tf.math.segment_mean(tf.gather(score, inside), entity),
    )


def _from_spans(task: TagSet, by_token: Tensors, cut: Cut) -> Found:
    """Return every span of whole units whose logit is positive."""
    begins = cut.begins
    solid = cut.solid
    starts = cut.tokens.starts.values
    types = len(task.labels)
    codes = (task.max_entity_length or 0) * types
    # A token that is only white space opens nothing, unless it stands at its word's start.
    at_word_start = (starts == following(starts, -1)) & following(solid, False)
    opens = begins & (solid | at_word_start)

    places = tf.where((by_token["logit"] > 0) & opens[:, None])
    code = tf.gather_nd(by_token["code"], places)  # the flat index of (length - 1, type)
    logit = tf.gather_nd(by_token["logit"], places)
    first = tf.cast(places[:, 0], tf.int32)
    after = tf.minimum(first + code // types + 1, tf.size(begins) + 1)
    ends_a_unit = tf.gather(tf.concat([begins, [True, False]], 0), after)
    ends_solid = tf.gather(tf.concat([solid, [False]], 0), after - 1)
    in_window = after <= tf.gather(cut.window_ends, first)
    kept = indices(ends_a_unit & ends_solid & in_window)

    order = tf.gather(places[:, 0] * codes + tf.cast(code, tf.int64), kept)
    kept = tf.gather(kept, tf.math.top_k(-order, tf.size(order)).indices)
    columns = first, after - 1, tf.gather(task.labels, code % types), tf.sigmoid(logit)
    return Found(*(tf.gather(column, kept) for column in columns))


def entities_of(answer: Answer) -> list[Entity]:
    return [Entity(found["type"], found["start"], found["end"]) for found in answer["entities"]]


def outermost(entities: Iterable[Entity]) -> list[Entity]:
    """Keep those that tags can show: from the left, the longest that overlaps none before it."""
    kept: list[Entity] = []
    for entity in sorted(entities, key=lambda entity: (entity.start, -entity.end)):
        if not kept or entity.start >= kept[-1].end:
            kept.append(entity)
    return kept
