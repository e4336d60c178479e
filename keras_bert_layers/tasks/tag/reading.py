"""From a file in any layout to texts with spans, and to a model that suits them."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from keras_bert_layers.data.conll import HAS_CHINESE, Sentence
from keras_bert_layers.data.label_names import name_of, read_names
from keras_bert_layers.data.source import Origin, Source
from keras_bert_layers.data.spans import Annotated
from keras_bert_layers.data.tagged import read_tagged
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.layers.tags import (
    FILLER,
    OUTSIDE,
    has_prefix,
    marks_spans,
    parse_tag,
    tag_types,
)
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.tasks.base import take_head
from keras_bert_layers.tasks.spec import Options
from keras_bert_layers.tasks.tag import schemes
from keras_bert_layers.tasks.tag.alignment import aligned
from keras_bert_layers.tasks.tag.model import LONGEST_ENTITY, Tagger
from keras_bert_layers.tasks.tag.words import as_spans, join_words

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tagged:
    path: str
    unit: str  # what the texts' numbers count
    texts: list[Annotated]
    plain_tags: tuple[str, ...] = ()  # if tags name each word, and mark no entities

    @property
    def origin(self) -> Origin:
        return Origin(self.path, self.unit)


def read(path: PathLike, model: Tagger | None, options: Options) -> Tagged:
    source = Source(path, options.get("encoding"))
    rows = read_tagged(source, text=options.get("text"), label=options.get("label"))
    names = read_names(options["labels"]) if options.get("labels") else {}
    texts = [row for row in rows if isinstance(row, Annotated)]
    if sentences := [row for row in rows if isinstance(row, Sentence)]:
        for index, s in enumerate(sentences if names else ()):
            tags = (name_of(t, names, source.at(n)) for t, n in zip(s.tags, s.lines, strict=True))
            sentences[index] = replace(s, tags=tuple(tags))
        return from_sentences(source, _in_one_case(source, sentences, model), model)
    if not texts:
        raise InputError(f"{source.name} has no annotated texts.")
    for index, row in enumerate(texts if names else ()):
        named = (e._replace(type=name_of(e.type, names, source.at(row.line))) for e in row.entities)
        texts[index] = replace(row, entities=tuple(named))
    return from_texts(source, texts, model)


def from_sentences(origin: Origin, sentences: Sequence[Sentence], model: Tagger | None) -> Tagged:
    lines = {t: n for s in sentences[::-1] for t, n in zip(s.tags, s.lines, strict=False)}
    if model is None:
        _check_one_scheme(origin, lines)
    spans = marks_spans(lines) if model is None else marks_entities(model)
    if model is not None:
        known = {"", *types_of(model)}
        for tag, line in lines.items():
            plain = spans and not (has_prefix(tag) or FILLER.fullmatch(tag))
            if plain or parse_tag(tag, spans).type not in known:
                cause = f"the tag {tag!r} is not one of the model's: {', '.join(model.labels)}."
                raise origin.error(line, cause)
    texts = [as_spans(s.words, s.tags, spans, s.lines[0]) for s in sentences]
    return Tagged(origin.name, origin.unit, texts, () if spans else tuple(sorted(lines)))


def from_texts(origin: Origin, texts: list[Annotated], model: Tagger | None) -> Tagged:
    for row in texts:
        if tags := [e.type for e in row.entities if e.type.startswith(("B-", "I-"))]:
            cause = (
                f"{tags[0]!r} is a word's tag. A span's type has no prefix, as in {tags[0][2:]!r}."
            )
            raise origin.error(row.line, cause)
    known = types_of(model) if model else []
    for row in texts if known else ():
        if stray := [e.type for e in row.entities if e.type not in known]:
            cause = f"the type {stray[0]!r} is not one of the model's: {', '.join(known)}."
            raise origin.error(row.line, cause)
    return Tagged(origin.name, origin.unit, texts)


def marks_entities(model: Tagger) -> bool:
    return bool(model.max_entity_length) or marks_spans(model.labels)


def types_of(model: Tagger) -> list[str]:
    return model.labels if model.max_entity_length else tag_types(model.labels)


def read_texts(path: PathLike, encoding: str | None) -> list[str] | None:
    """The texts of a file whose name or tags show that it is one of these."""
    named = ".conll" in place_of(path).name
    try:
        rows = read_tagged(Source(path, encoding)) if named or place_of(path).is_file() else []
    except InputError:
        if named:
            raise
        return None
    tags = {tag for row in rows if isinstance(row, Sentence) for tag in row.tags}
    if not (named or marks_spans(tags)):
        return None
    return [r.text if isinstance(r, Annotated) else join_words(r.words)[0] for r in rows] or None


def new_model(encoder: Encoder, data: Tagged, max_length: int | None, options: Options) -> Tagger:
    head, types = options.get("head") or "tokens", _shown(data)
    if data.plain_tags and head == "spans":
        raise InputError(f"{data.path} tags each word, so {argument('head', head)} has no use.")
    labels = data.plain_tags or schemes.labels_for(types)
    if len(labels) < 2:
        doubt = f"Is {argument('label')} the right column?"
        found = f"only the tag {labels[0]}" if data.texts[0].words else "no entities"
        raise InputError(f"{data.path} has {found}. {doubt}")
    if all(label.isdecimal() for label in labels):
        raise InputError(
            f"{data.path}: the tags are numbers, which may stand for entities or for single words. "
            f"Give their names, such as O and B-PER, with {argument('labels')}."
        )
    return Tagger(encoder, labels, head=head, max_length=max_length, **_needs(encoder, data, head))


def continued(old: Tagger, data: Tagged, max_length: int | None, options: Options) -> Tagger:
    """New labels follow the old ones, in the same scheme."""
    kept: dict[str, Any] = old.options() | {"max_length": max_length or old.max_length}
    head = kept.get("head", "tokens")
    if options.get("head") not in (None, head):
        raise InputError(f"This model's head is {head}, and not {options['head']}.")
    if bool(data.plain_tags) == marks_entities(old):
        raise InputError(
            f"{data.path} has tags of another kind than the model's: {first_few(old.labels, 10)}."
        )
    new = [kind for kind in _shown(data) if kind not in types_of(old)]
    if head != "spans" and not data.plain_tags:
        prefixes = dict.fromkeys(tag.prefix for x in old.labels if (tag := parse_tag(x, True)).type)
        new = [f"{prefix}-{kind}" for kind in new for prefix in prefixes]
    kept |= {"labels": [*old.labels, *new]}
    needs = _needs(old.encoder, data, head).items()
    return take_head(
        Tagger(old.encoder, **kept | {k: max(x, kept.get(k, x)) for k, x in needs}), old
    )


def _shown(data: Tagged) -> list[str]:
    """Show the file as it was understood. Returns its types."""
    counts = Counter(entity.type for row in data.texts for entity in row.entities)
    each = first_few([f"{kind} {count:,}" for kind, count in counts.most_common()], 30)
    log.info("%s: %d texts, with %s.", data.path, len(data.texts), each or "no entities")
    for row in data.texts[:3]:
        found = first_few([f"{quote(row.text[a:b])} {kind}" for kind, a, b in row.entities], 10)
        log.info("  %s %d: %s -> %s", data.unit, row.line, quote(row.text), found or "none")
    return sorted(counts)


def _needs(encoder: Encoder, data: Tagged, head: str) -> dict[str, Any]:
    """The options without which the head could not express some of these entities."""
    lengths, inside = [], []
    for row, tokens in aligned(encoder.tokenizer, data.texts):
        for first, after in filter(None, map(tokens.place, row.entities)):
            lengths.append(after - first)
            if not (tokens.begins_word[first] and tokens.begins_word[after]):
                inside.append(row.text)
    if head == "spans":
        return {"max_entity_length": min(max([LONGEST_ENTITY, *lengths]), 4 * LONGEST_ENTITY)}
    # Where most words are one token, as in Chinese, tagging the other tokens too costs nothing.
    if data.plain_tags or not (len(inside) > len(lengths) / 100 or any(map(HAS_CHINESE, inside))):
        return {}
    log.info("%d entities begin or end inside a word, so every token takes a tag.", len(inside))
    return {"inside_words": True}


def _in_one_case(origin: Origin, sentences: list[Sentence], model: Tagger | None) -> list[Sentence]:
    """Tags that differ only in case are one, spelled as the model or most of the file spells it."""
    counts = Counter(tag for sentence in sentences for tag in sentence.tags)
    known = [*(tag for tag, _ in counts.most_common()[::-1]), *(model.labels if model else ())]
    usual = {tag.casefold(): tag for tag in known}
    if marks_spans(tag.upper() for tag in counts):  # elsewhere "o" may be a part of speech
        usual["o"] = OUTSIDE
    for tag in counts:
        if usual[tag.casefold()] != tag:
            log.info("%s: the tag %s is read as %s.", origin.name, tag, usual[tag.casefold()])
    return [replace(s, tags=tuple(usual[t.casefold()] for t in s.tags)) for s in sentences]


def _check_one_scheme(origin: Origin, lines: dict[str, int]) -> None:
    """One mistyped tag must not turn a file of entities into a file of plain tags."""
    plain = [tag for tag in lines if not (has_prefix(tag) or FILLER.fullmatch(tag))]
    if 0 < len(plain) < len(lines) - len(plain) and any(tag[1:2] == "-" for tag in lines):
        raise origin.error(
            lines[plain[0]],
            f"the tag {plain[0]!r} has no prefix such as B- or I-, as the other tags have.",
        )
