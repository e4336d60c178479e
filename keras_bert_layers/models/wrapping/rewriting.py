"""Making a user's graph the one that we would have built, with the same weights and outputs.

It then takes a tokenizer's output. A chain of blocks becomes one `BlockStack`, which removes the
padding once, packs rows into lanes, and computes in its last block only the states that are read.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from keras_bert_layers.backend import keras, layers_within
from keras_bert_layers.layers import EncoderBlock, MaskedLMHead, PositionSegmentEmbedding, joints
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.heads import Pooler
from keras_bert_layers.layers.pooling import AfterFirst, Pooling, WithoutFirst
from keras_bert_layers.layers.relative import RelativePositions
from keras_bert_layers.layers.stack import BlockStack
from keras_bert_layers.models.wrapping.calls import Call, Value, apply, calls_for
from keras_bert_layers.models.wrapping.roles import Roles, before_casts
from keras_bert_layers.text.template import INPUT_NAMES
from keras_bert_layers.text.tokenizer import Tokenizer

WHOLE_AXIS = (slice(None), dict.fromkeys(("start", "stop", "step")))  # in Keras 3, and in tf-keras


class Rewritten:
    """A graph, changed in place.

    Attributes:
        inputs: by name. They are the tokenizer's, any `mask_positions`, and the further ones.
        outputs: the user's, in float32.
        packs_rows: whether all its blocks are in one stack, so that their rows may be packed.
    """

    def __init__(self, roles: Roles, outputs: Sequence[Value], tokenizer: Tokenizer) -> None:
        length = roles.tokens["token_ids"].shape[1]
        # The values that the user's layers read, which are made from `inputs`.
        self._declared = {"padding_mask": Value(shape=(None, length))} | roles.tokens
        self.inputs = {name: Value(name) for name in (*INPUT_NAMES, *roles.tokens)}
        self._mask = self.inputs["padding_mask"]
        self._pad_id = tokenizer.special.pad
        self._numbers = itertools.count()

        self.outputs = [apply(self._new(joints.Converted, "float32"), x) for x in outputs]
        calls = calls_for(self.outputs)
        self._readers: dict[Value, list[Call]] = defaultdict(list)
        for call in calls:
            for value in dict.fromkeys(call.inputs):
                self._readers[value].append(call)
        stacks = [stack for stack in map(self._stack_after, calls) if stack]
        for call in calls:
            self._use_our_dropout(call)
        self._connect_tokens(tokenizer)
        self._connect_further(roles.further)
        with_blocks = [call for call in calls_for(self.outputs) if _has_blocks(call.layer)]
        self.packs_rows = len(stacks) == 1 and with_blocks == stacks

    def _new(self, kind: type, *args: object, **kwargs: object) -> keras.layers.Layer:
        """Make a layer whose name is like none of the user's."""
        return kind(*args, name=f"wrapped_{next(self._numbers)}", **kwargs)

    def _connect_tokens(self, tokenizer: Tokenizer) -> None:
        fills = {"token_ids": (self._pad_id, tokenizer.special.cls), "padding_mask": (0, 1)}
        for role, value in self._declared.items():
            if role == "mask_positions":
                layer = self._new(joints.Converted, value.dtype)
                Call(layer, [self.inputs[role]], {}).giving(value)
                continue
            at_padding, in_empty_row = fills.get(role, (0, 0))
            length = value.shape[1]
            layer = self._new(joints.AsDeclared, value.dtype, length, at_padding, in_empty_row)
            Call(layer, [self.inputs[role], self._mask], {}).giving(value)

    def _connect_further(self, further: Sequence[Value]) -> None:
        for value in further:
            self.inputs[value.name] = value
            if "float" in value.dtype:
                given = Value(value.name, value.dtype, value.shape)
                self.inputs[value.name] = given
                Call(self._new(joints.OnesInEmptyRows), [given, self._mask], {}).giving(value)

    def _use_our_dropout(self, call: Call) -> None:
        """Keras's own would draw one mask for all replicas, and another for a cached gradient."""
        layer = call.layer
        if type(layer) is keras.layers.Dropout and layer.noise_shape is None:
            call.layer = self._new(Dropout, layer.rate, dtype=layer.dtype_policy)
            call.kwargs = {name: x for name, x in call.kwargs.items() if name != "mask"}

    # The stack.

    def _stack_after(self, call: Call) -> Call | None:
        """If this call embeds the text's tokens for a chain of blocks, run those as a stack."""
        given = call.arguments(PositionSegmentEmbedding)
        if given is None or given.get("table_only") or not self._embeds_the_text(given):
            return None
        chain = self._chain_after(call)
        if not chain:
            return None

        ids = [self.inputs[role] for role in ("token_ids", "segment_ids") if role in given]
        embedded = apply(call.layer, *ids, padding_mask=self._mask)
        [last] = chain[-1].outputs
        keywords = {}
        if "relative" in chain[0].kwargs:
            keywords["relative"] = self._relative_of(chain[0])
        if isinstance(chain[0].layer, BlockStack):  # of a task model that serves as a layer
            stack = chain[0].layer
            positions = (chain[0].arguments(BlockStack) or {}).get("positions")
        else:
            blocks = [link.layer for link in chain]
            stack = self._new(BlockStack, blocks, dtype=blocks[0].dtype_policy)
            positions = self._positions_read_of(last)
        if positions:
            keywords["positions"] = positions
        states = apply(stack, embedded, self._mask, **keywords)

        self._hand_over(states, last, is_whole=not (positions or stack.first_only))
        return states.call

    def _embeds_the_text(self, given: dict[str, Any]) -> bool:
        roles = [role for role in INPUT_NAMES if role in given]
        return all(before_casts(given[role]) is self._declared.get(role) for role in roles)

    def _chain_after(self, embedding: Call) -> list[Call]:
        """Return the blocks that follow one another, while nothing else reads their states."""
        hides_padding = embedding.layer.pad_id == self._pad_id
        chain: list[Call] = []
        [states] = embedding.outputs
        while len(self._readers[states]) == 1:
            [call] = self._readers[states]
            stack = call.arguments(BlockStack)
            if stack and not chain and self._is_padding_mask(stack["padding_mask"]):
                return [call]
            if not self._can_stack(call, chain[0] if chain else call, hides_padding):
                break
            chain.append(call)
            hides_padding = True
            [states] = call.outputs
        return chain

    def _can_stack(self, call: Call, first: Call, hides_padding: bool) -> bool:
        """Whether this is a block that hides just the padding, and runs as the first one does."""
        given = call.arguments(EncoderBlock)
        if given is None or given.get("return_attention") or "training" in given:
            return False
        if "mask" in given:
            hides_padding = self._is_padding_mask(given["mask"])
        block = call.layer
        settings = block.unpad, block.compute_dtype, call.kwargs.get("relative")
        usual = first.layer.unpad, first.layer.compute_dtype, first.kwargs.get("relative")
        if "relative" in given and not self._relative_of(call):
            return False
        return hides_padding and settings == usual

    def _is_padding_mask(self, mask: Value) -> bool:
        """Whether a mask is the tokenizer's, or the one that an embedding makes of its `pad_id`."""
        mask = before_casts(mask)
        if mask is self._declared["padding_mask"]:
            return True
        if not mask.call or type(mask.call.layer).__name__ != "NotEqual":
            return False
        ids, *others = mask.call.args
        is_ids = isinstance(ids, Value) and before_casts(ids) is self._declared["token_ids"]
        return is_ids and others == [self._pad_id]

    def _relative_of(self, call: Call) -> list[Value] | None:
        """Return a block's relative positions for the tokenizer's own length, if they are usual."""
        source = call.kwargs["relative"][0].call
        if not (source and isinstance(source.layer, RelativePositions)):
            return None
        again = Call(source.layer, [self._mask], {})
        again.giving(Value(), Value())
        return again.outputs

    def _positions_read_of(self, states: Value) -> Value | None:
        """Return the positions whose states are read, or None if all may be.

        The first is that of [CLS]. A masked LM is changed to read the rest.
        """
        heads = []
        for call in self._readers[states]:
            positions = (call.arguments(MaskedLMHead) or {}).get("mask_positions")
            if positions and before_casts(positions) is self._declared.get("mask_positions"):
                heads.append(call)
            elif not _reads_at_most_first(call):
                return None
        if not heads:
            return apply(self._new(joints.FirstPosition), self._mask)
        for call in heads:
            call.args = [apply(self._new(WithoutFirst, autocast=False), states)]
            call.kwargs = {"table": call.kwargs["table"]}
        return apply(self._new(AfterFirst), self.inputs["mask_positions"])

    def _hand_over(self, states: Value, expected: Value, is_whole: bool) -> None:
        """Make a stack's states the value that the user's layers read, in the form that it had."""
        call = Call(self._new(joints.OnesInEmptyRows), [states, self._mask], {})
        mask = self._declared["padding_mask"]
        if is_whole and mask.shape[1]:
            call = Call(self._new(joints.AsLongAs), [call.giving(Value()), mask], {})
        if is_whole and expected.call and isinstance(expected.call.layer, EncoderBlock):
            call = Call(self._new(joints.WithMask), [call.giving(Value())], {"mask": mask})
        call.giving(expected)


def _reads_at_most_first(call: Call) -> bool:
    """Whether a call reads no state but that of [CLS]."""
    embedding = call.arguments(PositionSegmentEmbedding)
    if embedding is not None:
        return bool(embedding.get("table_only"))
    if call.arguments(Pooling) is not None:
        return call.layer.pooling == "cls"
    if type(call.layer).__name__ in ("GetItem", "SlicingOpLambda"):
        [key] = [*call.args[1:], *call.kwargs.values()][:1]
        is_indexed = isinstance(key, list | tuple) and len(key) > 1
        return is_indexed and key[0] in WHOLE_AXIS and type(key[1]) is int and key[1] == 0
    return call.arguments(Pooler) is not None


def _has_blocks(layer: object) -> bool:
    return any(isinstance(part, EncoderBlock) for part in layers_within(layer))
