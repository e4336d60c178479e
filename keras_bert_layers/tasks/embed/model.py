import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from keras_bert_layers.backend import register
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.heads import Activated
from keras_bert_layers.layers.pooling import Finish, Pooling
from keras_bert_layers.models.encoder import Encoder, token_inputs
from keras_bert_layers.tasks import base

POOLINGS = ("cls", "mean", "max")
SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")


@register
class Embedder(base.TaskModel):
    """One float32 vector for each text: (batch, hidden).

    Args:
        encoder: the body, whose weights are shared and not copied.
        pooling: "cls" for the state of [CLS]; "mean" or "max" over the real tokens.
        normalize: whether vectors have length 1, so that a dot product is a cosine.
        max_length: the tokens that a text is cut to; by default the tokenizer's.
        dense: linear layers after the pooling, each `(units, activation)`. That is "tanh",
            "identity", "sigmoid", "relu" or "gelu".
        truncate_dim: keep only this many of a vector's first values, after any normalising.
        prompts: by name, prefixes that `kbl.predict` and the export can put before a text.
        default_prompt: the name of the one that they use unless told otherwise.
        similarity: how training and scoring compare two vectors: "cosine", "dot", or minus the
            "euclidean" or "manhattan" distance.
        **kwargs: as for `keras.Model`, such as `name`.

    Example:
        >>> model = kbl.Embedder(encoder, "mean", normalize=True)
        >>> len(kbl.predict(model, "Good tea.")[0]["embedding"])
        128
    """

    TASK = "embed"
    UNLESS_SET: ClassVar = {
        **dict.fromkeys(("dense", "truncate_dim", "prompts", "default_prompt")),
        "similarity": "cosine",
    }
    OPTIONS = ("pooling", "normalize", *UNLESS_SET)

    def __init__(
        self,
        encoder: Encoder,
        pooling: str = "mean",
        *,
        normalize: bool = False,
        max_length: int | None = None,
        dense: Sequence[tuple[int, str]] = (),
        truncate_dim: int | None = None,
        prompts: Mapping[str, str] | None = None,
        default_prompt: str | None = None,
        similarity: str = "cosine",
        **kwargs: Any,
    ) -> None:
        if pooling not in POOLINGS:
            raise InputError(f"pooling must be one of {POOLINGS}, not {pooling!r}.")
        if similarity not in SIMILARITIES:
            raise InputError(f"similarity must be one of {SIMILARITIES}, not {similarity!r}.")
        prompts = checked_prompts(prompts or {}, default_prompt)
        inputs, head = token_inputs(), {}
        states = base.encode(encoder, inputs, first_only=pooling == "cls")
        early = normalize and not dense
        vectors = Pooling(pooling, early, dtype="float32")(states, inputs["padding_mask"])
        for number, (units, activation) in enumerate(dense):
            name = f"dense_{number}"
            head[name] = Activated(units, activation=activation, name=name, dtype="float32")
            vectors = head[name](vectors)
        if truncate_dim is not None and not 0 < truncate_dim <= vectors.shape[-1]:
            raise InputError(
                f"truncate_dim must be from 1 to {vectors.shape[-1]}, not {truncate_dim}."
            )
        if dense or truncate_dim:
            vectors = Finish(normalize and not early, truncate_dim, dtype="float32")(vectors)

        options: dict[str, Any] = {
            "pooling": pooling,
            "normalize": normalize,
            "truncate_dim": truncate_dim,
        }
        options |= {
            "dense": [list(x) for x in dense],
            "prompts": prompts,
            "default_prompt": default_prompt,
            "similarity": similarity,
        }
        super().__init__(encoder, head, options, max_length, (inputs, vectors), **kwargs)


def prompt_names(model: Embedder, scored: bool) -> tuple[str | None, str | None]:
    """Those of a pair's two texts. Scored pairs are alike, and others a query and a document."""
    prompts, usual = model.prompts or {}, model.default_prompt
    query = "query" if "query" in prompts else usual
    document = next((name for name in ("document", "passage") if name in prompts), usual)
    return (usual or query,) * 2 if scored else (query, document)


def checked_prompts(prompts: Mapping[str, str], default: str | None) -> dict[str, str]:
    """Each name is also that of a signature."""
    for name, text in prompts.items():
        if not (re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII) and isinstance(text, str)):
            raise InputError(f"A prompt is a text with a plain name, not {name!r}: {text!r}.")
        if name in ("tokens", "serving_default"):
            raise InputError(f"A prompt cannot be named {name}, as an export has that signature.")
    if default is not None and default not in prompts:
        raise InputError(f"The default prompt {default!r} is not among the prompts.")
    return dict(prompts)
