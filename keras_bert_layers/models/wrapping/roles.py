"""Which of a user's inputs are the tokens: those that are named so, or else used so."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from keras_bert_layers.errors import InputError
from keras_bert_layers.layers import EncoderBlock, MaskedLMHead, PositionSegmentEmbedding
from keras_bert_layers.layers.stack import BlockStack
from keras_bert_layers.models.wrapping.calls import Call, Value, calls_for
from keras_bert_layers.tasks.inputs import TOKEN_INPUTS
from keras_bert_layers.text.preprocessor import Preprocessor
from keras_bert_layers.text.template import INPUT_NAMES

# The role of an input that goes to one of these arguments.
USES = {
    PositionSegmentEmbedding: {"token_ids": "token_ids", "segment_ids": "segment_ids"},
    EncoderBlock: {"mask": "padding_mask"},
    BlockStack: {"padding_mask": "padding_mask"},
    MaskedLMHead: {"mask_positions": "mask_positions"},
}


class Roles(NamedTuple):
    """What a model is given.

    Attributes:
        tokens: by role, the values that hold its text as tokens.
        further: its other inputs.
        reader: the call of a `Preprocessor` that makes those tokens, if it takes strings.
        other_readers: the calls of a `Preprocessor` on further inputs.
    """

    tokens: dict[str, Value]
    further: list[Value]
    reader: Call | None = None
    other_readers: Sequence[Call] = ()


def roles_of(inputs: Sequence[Value], outputs: Sequence[Value]) -> Roles:
    calls = calls_for(outputs)
    readers = [call for call in calls if isinstance(call.layer, Preprocessor)]
    for call in readers:
        if any(text.call for text in call.inputs):
            raise InputError(
                "wrap tokenizes before the model runs, so a Preprocessor must read a keras.Input "
                "as it is. Change the texts in your data instead."
            )
    tokens = {x.name: x for x in inputs if x.name in TOKEN_INPUTS}
    for call in calls:
        for role, value in _uses_in(call).items():
            if value in inputs and value not in tokens.values():
                tokens.setdefault(role, value)
    further = [x for x in inputs if x not in tokens.values()]
    if "token_ids" in tokens:
        return Roles(tokens, further, None, readers)

    reader = _main_reader(readers, calls, inputs)
    tokens |= dict(zip(sorted(INPUT_NAMES), reader.outputs, strict=True))
    further = [x for x in further if x not in reader.inputs]
    return Roles(tokens, further, reader, [call for call in readers if call is not reader])


def before_casts(value: Value) -> Value:
    """Return the value that this one is a cast of, or else itself."""
    while value.call and type(value.call.layer).__name__ in ("Cast", "Converted"):
        [value] = value.call.inputs
    return value


def _uses_in(call: Call) -> dict[str, Value]:
    uses = {}
    for kind, roles in USES.items():
        arguments = call.arguments(kind) or {}
        for name, role in roles.items():
            if isinstance(arguments.get(name), Value):
                uses[role] = before_casts(arguments[name])
    return uses


def _main_reader(readers: Sequence[Call], calls: Sequence[Call], inputs: Sequence[Value]) -> Call:
    """Return the call of the Preprocessor whose work is to be done before the model runs."""
    if not readers:
        raise InputError(
            f"None of the inputs {', '.join(x.name for x in inputs)} goes straight to a "
            "PositionSegmentEmbedding or a Preprocessor. Name the tokens' inputs token_ids and, if "
            "the model takes them, segment_ids and padding_mask."
        )
    if len(readers) > 1:
        readers = [call for call in readers if call.inputs[0].name == "text"]
    if len(readers) != 1:
        raise InputError(
            "This model tokenizes several inputs. Name the main one text, and tokenize it once."
        )
    [reader] = readers
    for call in calls:
        for text in set(call.inputs).intersection(reader.inputs):
            if call is not reader:
                raise InputError(
                    f"wrap tokenizes {text.name} before the model runs, so {call.layer.name} "
                    "cannot read it. Give that layer a string input of its own."
                )
    return reader
