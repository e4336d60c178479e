"""The options without which a tagger's head could not express its training entities."""

from collections.abc import Sequence

from keras_bert_layers.tasks.options import Need
from keras_bert_layers.tasks.tag.alignment import aligned
from keras_bert_layers.tasks.tag.options import LONGEST_ENTITY
from keras_bert_layers.tasks.tag.tag_set import TagSet
from keras_bert_layers.tasks.tag.words import Annotated
from keras_bert_layers.text.sentences import HAS_CHINESE
from keras_bert_layers.text.tokenizer import Tokenizer


def needs_of(task: TagSet, tokenizer: Tokenizer, texts: Sequence[Annotated]) -> list[Need]:
    if not task.marks_entities or task.inside_words:
        return []
    lengths = []
    inside = []
    for row, tokens in aligned(tokenizer, texts):
        for first, after in filter(None, map(tokens.place, row.entities)):
            lengths.append(after - first)
            if not (tokens.begins_word[first] and tokens.begins_word[after]):
                inside.append(row.text)
    if task.head == "spans":
        longest = max(lengths, default=0)
        limit = max(min(longest, 4 * LONGEST_ENTITY), task.max_entity_length or 0)
        return [Need("max_entity_length", limit, f"The longest entity has {longest} tokens")]
    # Where most words are one token, as in Chinese, tagging the other tokens too costs nothing.
    if len(inside) > len(lengths) / 100 or any(map(HAS_CHINESE, inside)):
        return [Need("inside_words", True, f"{len(inside)} entities begin or end inside a word")]
    return []
