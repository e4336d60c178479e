"""The tokenizer as a Keras layer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from keras_bert_layers.backend import Tensor, register, tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.base import BertLayer, set_untracked
from keras_bert_layers.layers.kernels import call_context, using
from keras_bert_layers.layers.shapes import bucket_for, pad_to
from keras_bert_layers.text.template import INPUT_NAMES
from keras_bert_layers.text.tokenizer import Texts, Tokenizer, as_strings


class Call(NamedTuple):
    """What one call of a `Preprocessor` made."""

    tokenizer: Tokenizer
    token_ids: Tensor
    padding_mask: Tensor
    truncated: Tensor


@contextmanager
def watching(max_length: int, widths: Sequence[int]) -> Iterator[list[Call]]:
    """Record each Preprocessor call, limit it to `max_length`, and pad it to one of the widths."""
    calls: list[Call] = []

    def tokenize(layer: "Preprocessor", text: Tensor, pair: Tensor | None) -> dict[str, Tensor]:
        tokenizer = layer.tokenizer
        length = min(max_length, layer.max_length)
        tokens, truncated = tokenizer.encode(text, pair, length, special_tokens=False)
        if widths:
            width = tf.minimum(bucket_for(tf.shape(tokens["token_ids"])[1], widths), length)
            fill = {"token_ids": tokenizer.special.pad}
            tokens = {n: pad_to(x, (None, width), fill.get(n, 0)) for n, x in tokens.items()}
        calls.append(Call(tokenizer, tokens["token_ids"], tokens["padding_mask"], truncated))
        return tokens

    with using(tokenize=tokenize):
        yield calls


@register
class Preprocessor(BertLayer):
    """From texts to an encoder's inputs, so that text can be an input of any functional model.

    Call it as `preprocessor(text)` or `preprocessor(text, text_pair)`, each with a string for each
    row. A typed `[SEP]` or `[MASK]` is ordinary text. XLA and TPUs cannot run strings: there,
    give the model token inputs, and let `kbl.dataset` tokenize.

    Args:
        tokenizer: the encoder's. It is saved with the layer.
        max_length: the tokens that a row is cut to; by default the tokenizer's.
        **kwargs: as for any Keras layer, such as `name`.

    Example:
        >>> import keras
        >>> text = keras.Input((), dtype="string", name="text")
        >>> pooled = encoder(kbl.Preprocessor(encoder.tokenizer)(text))["pooled_output"]
        >>> keras.Model(text, pooled)(tf.constant(["Good tea.", "Bad."])).shape
        TensorShape([2, 128])
    """

    def __init__(
        self, tokenizer: Tokenizer, max_length: int | None = None, **kwargs: object
    ) -> None:
        if not isinstance(tokenizer, Tokenizer):
            raise InputError(
                f"Expected a Tokenizer, such as `encoder.tokenizer`, not {tokenizer!r}."
            )
        if max_length is not None and max_length < 4:
            raise InputError(f"A maximum length of {max_length} leaves no room for text.")
        super().__init__(**kwargs)
        self.max_length = int(max_length or tokenizer.max_length)
        self.supports_jit = False  # Keras would otherwise turn XLA on for a GPU
        self.built = True
        set_untracked(self, tokenizer=tokenizer)

    def __call__(
        self, inputs: Texts, text_pair: Texts | None = None, **kwargs: object
    ) -> dict[str, Tensor]:
        if text_pair is not None:
            kwargs["text_pair"] = _column(text_pair)
        return super().__call__(_column(inputs), **kwargs)

    def call(self, inputs: Tensor, text_pair: Tensor | None = None) -> dict[str, Tensor]:
        tokenize = call_context().tokenize
        if tokenize:
            return tokenize(self, inputs, text_pair)
        tokens, _ = self.tokenizer.encode(inputs, text_pair, self.max_length, special_tokens=False)
        return tokens

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_spec(self, inputs: Tensor, **kwargs: object) -> dict[str, Tensor]:
        return {name: self.symbolic((inputs.shape[0], None), "int32") for name in INPUT_NAMES}

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"tokenizer": self.tokenizer.get_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        rest = {name: value for name, value in config.items() if name != "tokenizer"}
        return cls(Tokenizer.from_config(config["tokenizer"]), **rest)


def _column(texts: Texts) -> Tensor:
    """Turn Python's strings into a tensor. A tensor, symbolic or not, is only checked."""
    items = texts if isinstance(texts, list | tuple) else ()
    if isinstance(texts, Mapping) or any(hasattr(x, "shape") and x.shape for x in items):
        raise InputError("Give a pair as two arguments: `preprocessor(text, text_pair)`.")
    if "Tensor" not in type(texts).__name__:
        return as_strings(texts)
    if "string" not in str(texts.dtype) or tuple(texts.shape)[1:] not in ((), (1,)):
        raise InputError(
            f"A Preprocessor takes one string for each row, not {texts.dtype} of shape "
            f'{tuple(texts.shape)}. Declare its input as keras.Input((), dtype="string").'
        )
    return texts
