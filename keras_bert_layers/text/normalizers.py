"""The steps of a pipeline's normalizer, in the graph. `pipelines` has refused any other."""

import base64
from collections.abc import Callable
from functools import partial

import tensorflow as tf

from keras_bert_layers.text import flat
from keras_bert_layers.text.character_map import CharacterMap
from keras_bert_layers.text.characters import decompositions, unicode_facts
from keras_bert_layers.text.code_points import among
from keras_bert_layers.text.composition import Composition
from keras_bert_layers.text.flat import Characters
from keras_bert_layers.text.pipelines import RUNS_OF_SPACES, Step
from keras_bert_layers.text.vectors import following, owners, previous, splits_at

BLANK = ord(" ")


def normalizer(step: Step) -> Callable[[Characters], Characters]:
    match step:
        case {"type": "Lowercase"}:
            return flat.Translation(unicode_facts()["lower"])
        case {"type": "NFC"}:
            return Composition()
        case {"type": "NFKD"}:  # which need not sort marks, as the next step strips them
            return flat.Translation(decompositions("NFKD"))
        case {"type": "StripAccents"}:
            return lambda text: flat.keep(text, ~among(text.codes, "stripped"))[0]
        case {"type": "Precompiled"}:
            return CharacterMap(base64.b64decode(step["precompiled_charsmap"]))
        case {"type": "Strip"}:
            return partial(_stripped, left=step["strip_left"], right=step["strip_right"])
        case {"pattern": {"String": string}}:
            return partial(flat.replace, tokens={string: ord(step["content"])})
        case _:
            return partial(_single_spaced, any_white=step["pattern"] != RUNS_OF_SPACES)


def _stripped(text: Characters, left: bool, right: bool) -> Characters:
    """Remove the white space at the ends of each stretch."""
    white = among(text.codes, "white")
    opens = flat.opens_stretch(text)
    runs = splits_at(opens | (white != previous(white, False)))
    first = tf.gather(opens, runs[:-1])
    last = tf.gather(following(opens, True), runs[1:] - 1)
    outer = tf.gather((first & left) | (last & right), owners(runs))
    return flat.keep(text, ~(white & outer))[0]


def _single_spaced(text: Characters, any_white: bool) -> Characters:
    """Collapse each run of spaces into one space.

    With `any_white`, runs of any white space are collapsed, and a tab or line break is a space.
    """
    if any_white:
        white = among(text.codes, "white")
    else:
        white = text.codes == BLANK
    again = white & previous(white, False) & ~flat.opens_row(text)
    breaks = tf.reduce_any(text.codes[:, None] == [*b"\t\n\r"], axis=1)
    codes = tf.where(again | (white & breaks), BLANK, text.codes)
    return flat.keep(text._replace(codes=codes), ~following(again, False))[0]
