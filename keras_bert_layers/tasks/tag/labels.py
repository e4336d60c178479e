"""From tags or spans as a file has them to entities that a model knows, and to its options."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from keras_bert_layers.data.formats.conll import Tags
from keras_bert_layers.data.label_names import name_of
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.source import Origin
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.layers.tags import FILLER, OUTSIDE, has_prefix, marks_spans, parse_tag
from keras_bert_layers.tasks.tag import schemes
from keras_bert_layers.tasks.tag.reading import check_tags
from keras_bert_layers.tasks.tag.tag_set import TagSet
from keras_bert_layers.tasks.tag.words import Annotated, as_spans

log = logging.getLogger(__name__)


def annotated(rows: Rows, task: TagSet, strict: bool = True) -> list[Annotated]:
    """Each row's entities. With `strict`, all must be of types that the model has."""
    known, names = {"", *task.types}, rows.names_for(task.labels)
    if "words" not in rows:
        texts = _from_spans(rows, names, task.types)
        for row in texts if strict else ():
            if stray := [entity.type for entity in row.entities if entity.type not in known]:
                cause = f"the type {stray[0]!r} is not one of the model's: {', '.join(task.types)}."
                raise rows.origin.error(row.line, cause)
        return texts
    sentences = tags_in(rows, task)
    lines: dict[str, int] = {}  # on which each tag first stands
    for sentence in sentences:
        for tag, line in zip(sentence.names, sentence.lines, strict=True):
            lines.setdefault(tag, line)
    spans = task.marks_entities if strict else marks_spans(lines)
    for tag, line in lines.items() if strict else ():
        fits = marks_spans([*lines, OUTSIDE]) or has_prefix(tag) or FILLER.fullmatch(tag)
        if (spans and not fits) or parse_tag(tag, spans).type not in known:
            cause = f"the tag {tag!r} is not one of the model's: {', '.join(task.labels)}."
            raise rows.origin.error(line, cause)
    if not strict:
        _check_scheme(rows, task, sentences, lines)
    each = zip(rows["words"], sentences, rows.lines, strict=True)
    return [as_spans(words, tags.names, spans, line) for words, tags, line in each]


def tags_in(rows: Rows, task: TagSet) -> list[Tags]:
    """Each sentence's tags, with names for numbers, and each in one spelling."""
    names, origin, sentences = rows.names_for(task.labels), rows.origin, rows["label"]
    if names:
        each = (zip(x.names, x.lines, strict=True) for x in sentences)
        found = [tuple(name_of(tag, names, origin.at(line)) for tag, line in x) for x in each]
        sentences = [replace(x, names=tags) for x, tags in zip(sentences, found, strict=True)]
    counts = Counter(tag for sentence in sentences for tag in sentence.names)
    # Among parts of speech, "o" may be one of them.
    outside = [OUTSIDE] if any(has_prefix(tag.upper()) and len(tag) > 2 for tag in counts) else []
    usual = _spellings(origin, counts, [*task.labels, *outside])
    return [replace(x, names=tuple(usual[tag] for tag in x.names)) for x in sentences]


def _from_spans(rows: Rows, names: Mapping[str, str], known: Sequence[str]) -> list[Annotated]:
    counts, named = Counter[str](), {}
    for line, entities in zip(rows.lines, rows["label"], strict=True):
        for kind, _, _ in entities:
            named[kind] = name_of(kind, names, rows.origin.at(line)) if names else kind
            counts[named[kind]] += 1
            if kind.startswith(("B-", "I-")):
                cause = f"{kind!r} is a word's tag. A span's type has no prefix: {kind[2:]!r}."
                raise rows.origin.error(line, cause)
    usual = _spellings(rows.origin, counts, known)
    each = ((x._replace(type=usual[named[x.type]]) for x in row) for row in rows["label"])
    return [*map(Annotated, rows["text"], (tuple(dict.fromkeys(x)) for x in each), rows.lines)]


def _spellings(origin: Origin, counts: Counter[str], known: Sequence[str]) -> dict[str, str]:
    """Names that differ only in case are one, spelled as in the model or most of the file."""
    rarest_first = [name for name, _ in reversed(counts.most_common())]
    usual = {name.casefold(): name for name in (*rarest_first, *known)}
    found = {name: name if name in known else usual[name.casefold()] for name in counts}
    for name in (name for name in counts if found[name] != name):
        log.info("%s: the tag %s is read as %s.", origin.name, name, found[name])
    return found


def _check_scheme(
    rows: Rows, task: TagSet, sentences: Sequence[Tags], lines: Mapping[str, int]
) -> None:
    """Tags that a user lists, or that the model already has, are meant as they are written."""
    written = {tag for sentence in rows["label"] for tag in sentence.names}
    if not written <= {*rows.names.values(), *task.labels}:
        counts = Counter(tag for sentence in sentences for tag in sentence.names)
        fitting = {tag for tag in counts if has_prefix(tag) or FILLER.fullmatch(tag)}
        check_tags(rows.origin, counts, lines, fitting)


def labels_for(task: TagSet, rows: Rows, texts: Sequence[Annotated]) -> list[str]:
    """Those of a new model; or a trained one's, and after them any new ones in the same scheme."""
    tags = sorted({tag for x in tags_in(rows, task) for tag in x.names}) if "words" in rows else []
    plain, name, types = not marks_spans(tags), rows.origin.name, _shown(rows.origin, texts)
    if task.labels:
        if plain == task.marks_entities:
            raise InputError(
                f"{name} has tags of another kind than the model's: {first_few(task.labels, 10)}."
            )
        new = [kind for kind in types if kind not in task.types]
        parsed = (parse_tag(label, True) for label in task.labels)
        prefixes = dict.fromkeys(tag.prefix for tag in parsed if tag.type)
        prefixed = any(label != OUTSIDE and has_prefix(label) for label in task.labels)
        if task.head != "spans" and prefixed and not plain:
            new = [f"{prefix}-{kind}" for kind in new for prefix in prefixes]
        return [*task.labels, *new]
    if plain and task.head == "spans":
        raise InputError(f"{name} tags each word, so {argument('head', task.head)} has no use.")
    if len(tags) < 2 if plain else not types:
        found = f"only the tag {tags[0]}" if tags else "no entities"
        raise InputError(f"{name} has {found}. Is {argument('label')} the right column?")
    if plain and all(tag.isdecimal() for tag in tags):
        raise InputError(
            f"{name}: the tags are numbers, which may stand for entities or for single words. "
            f"Give their names, such as O and B-PER, with {argument('labels')}."
        )
    return tags if plain else types if task.head == "spans" else schemes.labels_for(types)


def _shown(origin: Origin, texts: Sequence[Annotated]) -> list[str]:
    """Show the data as it was understood. Returns its types."""
    counts = Counter(entity.type for row in texts for entity in row.entities)
    each = first_few([f"{kind} {count:,}" for kind, count in counts.most_common()], 30)
    log.info("%s: %d texts, with %s.", origin.name, len(texts), each or "no entities")
    for row in texts[:3]:
        found = first_few([f"{quote(row.text[a:b])} {kind}" for kind, a, b in row.entities], 10)
        log.info("  %s %d: %s -> %s", origin.unit, row.line, quote(row.text), found or "none")
    return sorted(counts)
