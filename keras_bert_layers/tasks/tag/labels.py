"""From tags or spans as a file has them to entities that a model knows, and to its options."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, product
from typing import NamedTuple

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


class _Uses(NamedTuple):
    """How often some rows have each tag or each span's type, and the line on which it is first."""

    counts: Counter[str]
    lines: dict[str, int]

    def renamed(self, names: Mapping[str, str]) -> "_Uses":
        uses = _Uses(Counter(), {})
        for name, line in self.lines.items():
            uses.counts[names[name]] += self.counts[name]
            uses.lines.setdefault(names[name], line)
        return uses


def annotated(rows: Rows, task: TagSet, strict: bool = True) -> list[Annotated]:
    """Return each row's entities. With `strict`, all must be of types that the model has.

    The rows are parsed again only if the model reads one of their labels in another way.
    """
    if "words" not in rows:
        types = _types_as_read(rows, task)
        if strict:
            _require_known_types(rows, task, types)
        return rows.once(("spans", *types.items()), partial(_from_spans, rows, types))
    tags = tags_as_read(rows, task)
    uses = _written(rows).renamed(tags)
    if strict:
        spans = task.marks_entities
        _require_known_tags(rows.origin, task, uses.lines)
    else:
        spans = marks_spans(uses.lines)
        _check_scheme(rows, task, uses)
    return rows.once(("tags", spans, *tags.items()), partial(_from_tags, rows, tags, spans))


def _written(rows: Rows) -> _Uses:
    """Return the uses of the tags or the types, as the file writes them."""

    def count() -> _Uses:
        uses = _Uses(Counter(), {})
        for row_line, label in zip(rows.lines, rows["label"], strict=True):
            if isinstance(label, Tags):
                found = list(zip(label.names, label.lines, strict=True))
            else:
                found = [(entity.type, row_line) for entity in label]
            for name, line in found:
                uses.counts[name] += 1
                uses.lines.setdefault(name, line)
        return uses

    return rows.once("uses of labels", count)


def _named(rows: Rows, task: TagSet) -> dict[str, str]:
    """Return the name of each written label, which is itself unless numbers have names."""
    names = rows.names_for(task.labels)
    lines = _written(rows).lines
    if not names:
        return {label: label for label in lines}
    return {label: name_of(label, names, rows.origin.at(line)) for label, line in lines.items()}


def tags_as_read(rows: Rows, task: TagSet) -> dict[str, str]:
    """Return what each written tag is read as: a name for a number, and in one spelling."""
    named = _named(rows, task)
    counts = _written(rows).renamed(named).counts
    known = list(task.labels)
    if any(has_prefix(tag.upper()) and len(tag) > 2 for tag in counts):
        known.append(OUTSIDE)  # but among parts of speech, "o" may be one of them
    usual = _spellings(rows.origin, counts, known)
    return {tag: usual[name] for tag, name in named.items()}


def _types_as_read(rows: Rows, task: TagSet) -> dict[str, str]:
    """As `tags_as_read`, for the types of spans."""
    named = _named(rows, task)
    written = _written(rows)
    for kind, line in written.lines.items():
        if kind.startswith(("B-", "I-")):
            cause = f"{kind!r} is a word's tag. A span's type has no prefix: {kind[2:]!r}."
            raise rows.origin.error(line, cause)
    usual = _spellings(rows.origin, written.renamed(named).counts, task.types)
    return {kind: usual[name] for kind, name in named.items()}


def _require_known_types(rows: Rows, task: TagSet, types: Mapping[str, str]) -> None:
    for kind, line in _written(rows).renamed(types).lines.items():
        if kind and kind not in task.types:
            cause = f"the type {kind!r} is not one of the model's: {', '.join(task.types)}."
            raise rows.origin.error(line, cause)


def _require_known_tags(origin: Origin, task: TagSet, lines: Mapping[str, int]) -> None:
    known = {"", *task.types}
    all_fit = marks_spans([*lines, OUTSIDE])
    for tag, line in lines.items():
        fits = not task.marks_entities or all_fit or has_prefix(tag) or FILLER.fullmatch(tag)
        if not fits or parse_tag(tag, task.marks_entities).type not in known:
            cause = f"the tag {tag!r} is not one of the model's: {', '.join(task.labels)}."
            raise origin.error(line, cause)


def _from_tags(rows: Rows, tags: Mapping[str, str], spans: bool) -> list[Annotated]:
    texts = []
    for words, label, line in zip(rows["words"], rows["label"], rows.lines, strict=True):
        texts.append(as_spans(words, tuple(tags[tag] for tag in label.names), spans, line))
    return texts


def _from_spans(rows: Rows, types: Mapping[str, str]) -> list[Annotated]:
    texts = []
    for text, entities, line in zip(rows["text"], rows["label"], rows.lines, strict=True):
        distinct = dict.fromkeys(entity._replace(type=types[entity.type]) for entity in entities)
        texts.append(Annotated(text, tuple(distinct), line))
    return texts


def _spellings(origin: Origin, counts: Counter[str], known: Sequence[str]) -> dict[str, str]:
    """Names that differ only in case are one, spelled as in the model or most of the file."""
    rarest_first = [name for name, _ in reversed(counts.most_common())]
    usual = {name.casefold(): name for name in (*rarest_first, *known)}
    found = {name: name if name in known else usual[name.casefold()] for name in counts}
    for name in (name for name in counts if found[name] != name):
        log.info("%s: the tag %s is read as %s.", origin.name, name, found[name])
    return found


def _check_scheme(rows: Rows, task: TagSet, uses: _Uses) -> None:
    """Tags that a user lists, or that the model already has, are meant as they are written."""
    if not _written(rows).lines.keys() <= {*rows.names.values(), *task.labels}:
        fitting = {tag for tag in uses.counts if has_prefix(tag) or FILLER.fullmatch(tag)}
        check_tags(rows.origin, uses.counts, uses.lines, fitting)


def labels_for(task: TagSet, rows: Rows, texts: Sequence[Annotated]) -> list[str]:
    """Return a new model's labels; or a trained one's, followed by any new ones."""
    name = rows.origin.name
    tags = []
    if "words" in rows:
        tags = sorted(set(tags_as_read(rows, task).values()))
    of_single_words = not marks_spans(tags)
    types = _log_types(rows.origin, texts)
    if task.labels:
        if of_single_words == task.marks_entities:
            raise InputError(
                f"{name} has tags of another kind than the model's: {first_few(task.labels, 10)}."
            )
        return [*task.labels, *_new_labels(task, types)]

    if of_single_words and task.head == "spans":
        raise InputError(f"{name} tags each word, so {argument('head', task.head)} has no use.")
    too_few = len(tags) < 2 if of_single_words else not types
    if too_few:
        found = f"only the tag {tags[0]}" if tags else "no entities"
        raise InputError(f"{name} has {found}. Is {argument('label')} the right column?")
    if not of_single_words:
        return types if task.head == "spans" else schemes.labels_for(types)
    if all(tag.isdecimal() for tag in tags):
        raise InputError(
            f"{name}: the tags are numbers, which may stand for entities or for single words. "
            f"Give their names, such as O and B-PER, with {argument('labels')}."
        )
    return tags


def _new_labels(task: TagSet, types: Sequence[str]) -> list[str]:
    """Return labels for the types that a trained model lacks, in that model's scheme."""
    new = [kind for kind in types if kind not in task.types]
    prefixed = any(label != OUTSIDE and has_prefix(label) for label in task.labels)
    if task.head == "spans" or not (prefixed and task.marks_entities):
        return new
    parsed = [parse_tag(label, True) for label in task.labels]
    prefixes = dict.fromkeys(tag.prefix for tag in parsed if tag.type)
    return [f"{prefix}-{kind}" for kind, prefix in product(new, prefixes)]


def _log_types(origin: Origin, texts: Sequence[Annotated]) -> list[str]:
    """Show the data as it was understood. Returns its types."""
    entities = chain.from_iterable(text.entities for text in texts)
    counts = Counter(entity.type for entity in entities)
    each = first_few([f"{kind} {count:,}" for kind, count in counts.most_common()], 30)
    log.info("%s: %d texts, with %s.", origin.name, len(texts), each or "no entities")
    for row in texts[:3]:
        found = first_few([f"{quote(row.text[a:b])} {kind}" for kind, a, b in row.entities], 10)
        log.info("  %s %d: %s -> %s", origin.unit, row.line, quote(row.text), found or "none")
    return sorted(counts)
