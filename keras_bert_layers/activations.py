"""The names of the activations. `kbl --help` imports this, so it imports no Keras."""

from keras_bert_layers.errors import InputError

ACTIVATIONS = ("gelu", "gelu_tanh", "relu", "silu")


def check_activation(name: str) -> str:
    if name not in ACTIVATIONS:
        raise InputError(f"activation must be one of {ACTIVATIONS}, not {name!r}.")
    return name
