"""Between a sentence's tags and its entities, whose offsets count words."""

from collections.abc import Iterable, Sequence

from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.layers.tags import OUTSIDE, Parsed, parse_tag

# The prefixes that a word may take, best first, by whether it is its entity's first and its last.
_PREFERRED = {
    (True, True): ("S", "U", "B"),
    (True, False): ("B",),
    (False, True): ("E", "L", "I"),
    (False, False): ("M", "I"),
}


def labels_for(types: Iterable[str]) -> list[str]:
    """Return the IOB2 tags of some entity types."""
    labels = [OUTSIDE]
    for kind in types:
        labels += [f"B-{kind}", f"I-{kind}"]
    return labels


def entities(tags: Sequence[str], spans: bool = True) -> list[Entity]:
    """Find the entities. As in conlleval, an inside tag that continues nothing starts one."""
    found: list[Entity] = []
    previous = Parsed()
    for index, tag in enumerate(parse_tag(name, spans) for name in tags):
        if tag.type and (tag.opens or previous.closes or tag.type != previous.type):
            found.append(Entity(tag.type, index, index + 1))
        elif tag.type:
            found[-1] = found[-1]._replace(end=index + 1)
        previous = tag
    return found


def spell(found: Iterable[Entity], length: int, labels: Sequence[str] = ()) -> list[str]:
    """Return a valid tag for each word, in the scheme that `labels` use, or else in IOB2."""
    names = {parse_tag(name, True): name for name in labels}
    tags = [OUTSIDE] * length
    for kind, start, end in found:
        for index in range(start, end):
            choices = _PREFERRED[index == start, index == end - 1]
            wanted = (Parsed(kind, prefix) for prefix in (*choices, "I"))
            known = (names[tag] for tag in wanted if tag in names)
            tags[index] = next(known, f"{choices[-1]}-{kind}")
    return tags
