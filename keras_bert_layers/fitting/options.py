"""The choices of optimizer and strategy. `kbl --help` shows them, so this needs no Keras."""

import re

from keras_bert_layers.errors import InputError

ALGORITHMS = ("adamw", "lamb", "muon")
BETA_2 = 0.999
STRATEGIES = "auto, one, mirrored, mirrored:N, multi-worker or tpu:NAME"


def check_strategy(name: str) -> None:
    if not re.fullmatch(r"auto|one|mirrored(:(0*[1-9][0-9]*)?)?|multi-worker|tpu:.+", name):
        raise InputError(f"Unknown strategy {name!r}; use {STRATEGIES}.")
