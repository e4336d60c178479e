"""A user's functional model, with what the package asks of an `Encoder`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self, TypeVar

from keras_bert_layers.backend import Tensor, keras, layers_within, variables_of
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers import EncoderBlock, MaskedLMHead, PositionSegmentEmbedding
from keras_bert_layers.layers.heads import Logits
from keras_bert_layers.models.config import ROTARY_DEFAULT_LENGTH, BertConfig
from keras_bert_layers.models.encoder import Encoder, suited_to, token_inputs
from keras_bert_layers.models.wrapping import calls
from keras_bert_layers.models.wrapping.calls import Value
from keras_bert_layers.models.wrapping.rewriting import Rewritten
from keras_bert_layers.models.wrapping.roles import Roles, roles_of
from keras_bert_layers.tasks.inputs import column_for, declared, tokenizer_of
from keras_bert_layers.text.preprocessor import Preprocessor
from keras_bert_layers.text.tokenizer import Tokenizer

Layer = TypeVar("Layer")
NO_ENCODER = "A wrapped model's .encoder is not a kbl.Encoder"
USE_OWN = "Use the encoder or the layers that you built the model from"


class Wrapped:
    """It is a wrapped model's `encoder`, and holds all of the user's layers, their head too.

    Attributes:
        model: the user's graph, as it was. Files store this, and not its rewritten form.
        task: the name of the task whose outputs it gives.
        config: the sizes of its embedding and its blocks, by which a run is planned.
        further: its inputs that no tokenizer gives.
        takes_pairs: whether it has a Preprocessor that reads two texts.
        other_texts: each further Preprocessor, with the names of the inputs that it reads.
    """

    pooler = None
    open_casing = False

    def __init__(self, model: keras.Model, tokenizer: Tokenizer | None, task: str) -> None:
        self.model = _functional(model)
        self.task = task
        self.embedding = _parts_of(model, PositionSegmentEmbedding)[0]
        self.blocks = _parts_of(model, EncoderBlock)
        of_layers = (getattr(layer, "encoder", None) for layer in layers_within(model))
        encoders = [x for x in of_layers if isinstance(x, Encoder)]
        self.source = next((x.source for x in encoders), None)
        self.provenance = next((x.provenance for x in encoders), None)

        names = {id(x): name for name, x in declared(self.model).items()}
        inputs = [Value.like(x, names[id(x)]) for x in self.model.inputs]
        self._own_outputs = calls.read(self.model, inputs)
        roles = roles_of(inputs, self._own_outputs)
        self.further = {x.name: column_for(x.name, x, beside_tokens=True) for x in roles.further}
        self.takes_pairs = bool(roles.reader and len(roles.reader.inputs) > 1)
        self.other_texts: list[tuple[Preprocessor, list[str]]] = [
            (call.layer, [x.name for x in call.inputs]) for call in roles.other_readers
        ]
        self.config = self._sizes(roles)
        self.tokenizer = self._tokenizer(model, roles, tokenizer)
        self._given_tokenizer = None if roles.reader else self.tokenizer
        self._graph = Rewritten(roles, self._own_outputs, self.tokenizer)
        self.input_names = list(self._graph.inputs)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{NO_ENCODER}, so it has no {name}. {USE_OWN}.")

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("trainable", "remat"):  # which would otherwise change nothing
            raise InputError(f"{NO_ENCODER}, so its {name} cannot be set. {USE_OWN}.")
        super().__setattr__(name, value)

    def _sizes(self, roles: Roles) -> BertConfig:
        positions = self.embedding.max_positions
        fixed_length = roles.tokens["token_ids"].shape[1] or positions
        return BertConfig(
            vocab_size=self.embedding.vocab_size,
            hidden_size=self.blocks[0].ffn_out.units,
            num_layers=len(self.blocks),
            num_heads=self.blocks[0].num_heads,
            intermediate_size=self.blocks[0].intermediate_size,
            max_positions=min(fixed_length, positions),
            num_segments=self.embedding.num_segments,
        )

    def _tokenizer(self, model: keras.Model, roles: Roles, given: Tokenizer | None) -> Tokenizer:
        if roles.reader:
            if given is not None:
                raise InputError("This model's Preprocessor has a tokenizer; leave out tokenizer=.")
            tokenizer = roles.reader.layer.tokenizer
            length = roles.reader.layer.max_length
        else:
            tokenizer = given or tokenizer_of(model, None)
            length = tokenizer.max_length
            if self.blocks[0].rotary_base:
                length = min(length, ROTARY_DEFAULT_LENGTH)
        if not isinstance(tokenizer, Tokenizer):
            raise InputError(f"tokenizer= takes a kbl.Tokenizer, not {tokenizer!r}.")
        pad_id = tokenizer.special.pad
        if "padding_mask" not in roles.tokens and self.embedding.pad_id not in (None, pad_id):
            raise InputError(
                f"The tokenizer pads with the id {pad_id}, and the embedding masks "
                f"{self.embedding.pad_id}. Build the embedding with pad_id={pad_id}."
            )
        return suited_to(tokenizer.replace(max_length=length), self.config)

    def __call__(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Run the rewritten graph on a tokenizer's output and the further inputs."""
        graph = self._graph
        return calls.run(graph.outputs, {x: inputs[name] for name, x in graph.inputs.items()})

    def new_inputs(self) -> dict[str, Tensor]:
        inputs = token_inputs()
        if "mask_positions" in self.input_names:
            inputs["mask_positions"] = keras.Input((None,), dtype="int32", name="mask_positions")
        for name, column in self.further.items():
            inputs[name] = keras.Input(column.shape, dtype=column.dtype, name=name)
        return inputs

    def options(self) -> dict[str, object]:
        """Return the options of its task that follow from the model."""
        further = {name: [x.dtype, list(x.shape)] for name, x in self.further.items()}
        return {"further_inputs": further}

    @property
    def packs_rows(self) -> bool:
        return self._graph.packs_rows and self.blocks[0].unpad is not False

    @property
    def has_lora(self) -> bool:
        return any(block.adapter is not None for block in self.blocks)

    def last_layers(self) -> dict[str, keras.layers.Layer]:
        """Return the layers whose outputs are the model's, by the names that our heads have."""
        layers = [x.call.layer for x in self._own_outputs if x.call]
        heads = [x for x in layers_within(self.model) if isinstance(x, MaskedLMHead)]
        if len(heads) == 1 and heads[0] in layers:
            return {"mlm": heads[0]}
        if len(layers) == 1 and _is_linear(layers[0]):
            return {"classifier": layers[0]}
        return {}

    def obstacle_to_xla(self) -> str | None:
        """Say why its training step cannot be compiled, if it cannot."""
        for name, column in self.further.items():
            if column.dtype == "string":
                return f"The input {name} is a string. Give it as a number"
        for layer in layers_within(self.model):
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
                return f"{layer.name} would count the rows that fill up a batch. Use a LayerNorm"
            if not (getattr(layer, "supports_jit", True) or isinstance(layer, Preprocessor)):
                return f"{layer.name} does not support it"
        return None

    def named_weights(self) -> dict[str, Tensor]:
        weights = enumerate(variables_of(self.model))
        return {f"{number:04}/{weight.name}": weight for number, weight in weights}

    def get_config(self) -> dict[str, Any]:
        tokenizer = self._given_tokenizer
        return {
            "model": keras.saving.serialize_keras_object(self.model),
            "tokenizer": tokenizer and tokenizer.get_config(),
            "task": self.task,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        model = keras.saving.deserialize_keras_object(config["model"])
        tokenizer = config["tokenizer"] and Tokenizer.from_config(config["tokenizer"])
        return cls(model, tokenizer, config["task"])

    def cloned(self) -> Wrapped:
        """Return the same with new weights."""
        return Wrapped(keras.models.clone_model(self.model), self._given_tokenizer, self.task)


def is_wrapped(model: object) -> bool:
    return isinstance(getattr(model, "encoder", None), Wrapped)


def refuse_wrapped(model: object, because: str) -> None:
    """Stop a wrapped model at what needs one of our own architectures."""
    if is_wrapped(model):
        raise InputError(f"This model is a wrapped one of your own, and {because}.")


def _functional(model: keras.Model) -> keras.Model:
    """Return a plain functional model of the same layers, which has no optimizer to be saved."""
    if not isinstance(model, keras.Model):
        raise InputError(f"wrap takes a functional keras.Model, not a {type(model).__name__}.")
    if not (declared(model) and calls.is_functional(model)):
        raise InputError(
            "wrap reads a model's graph, which a subclass with its own `call` lacks, as does a "
            "Sequential with no Input. Call the model on keras.Input tensors, and wrap "
            "keras.Model(inputs, outputs)."
        )
    inputs = model.inputs if isinstance(model, keras.Sequential) else model.input
    return keras.Model(inputs, model.outputs, name=model.name)


def _parts_of(model: keras.Model, kind: type[Layer]) -> Sequence[Layer]:
    found = [layer for layer in layers_within(model) if isinstance(layer, kind)]
    if not found:
        raise InputError(f"wrap is for models that have a kbl.{kind.__name__}, and this has none.")
    return found


def _is_linear(layer: keras.layers.Layer) -> bool:
    if type(layer) is keras.layers.Dense:
        return layer.use_bias and layer.activation is keras.activations.linear
    return type(layer) is Logits
