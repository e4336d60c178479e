"""An embedder's options."""

from dataclasses import dataclass
from typing import Any, ClassVar

from keras_bert_layers.errors import InputError
from keras_bert_layers.options import COUNT, Option, option
from keras_bert_layers.tasks.options import NOT_COMPARED, STORED_IF_SET, TaskOptions


def _parse_sizes(text: str) -> list[float]:
    return [COUNT.parse(part) for part in text.split(",")]


def _parse_prompt(text: str) -> tuple[str, str]:
    name, sign, prefix = text.partition("=")
    if not sign:
        raise InputError(f"{text!r} is not NAME=TEXT")
    return name, prefix


ADD_PROMPT = Option(
    help="Give an embedder a named prompt to put before its texts, as in 'query=query: '. "
    "Repeat it for more. Default: only the model's own.",
    parse=_parse_prompt,
    repeated=True,
    metavar="NAME=TEXT",
)


@dataclass(frozen=True, kw_only=True)
class EmbedOptions(TaskOptions):
    """`Embedder` explains all but the last two.

    Attributes:
        cut_to: how many values of a vector are given. They are normalised again if it was.
        include_prompt: False for a model that was trained to leave prompts out of its pooling.
    """

    name = "embed"
    further_flags: ClassVar = {"add_prompt": ADD_PROMPT}

    pooling: str = option(
        "mean",
        "How token vectors are pooled into one. Default: an embedder's own way, or else mean.",
        choices=("cls", "mean", "max"),
    )
    normalize: bool = True
    dense: list[Any] = option([], traits=[STORED_IF_SET])  # each is [units, activation]
    truncate_dim: int | None = option(None, traits=[STORED_IF_SET])
    prompts: dict[str, str] = option({}, traits=[STORED_IF_SET])
    default_prompt: str | None = option(None, traits=[STORED_IF_SET])
    similarity: str = option(
        "cosine", choices=("cosine", "dot", "euclidean", "manhattan"), traits=[STORED_IF_SET]
    )
    dimensions: list[int] = option(
        [],
        "Matryoshka training: also train the first N values of each vector, as in 256,128,64. "
        "Default: only the whole vector.",
        parse=_parse_sizes,
        metavar="N,...",
        traits=[STORED_IF_SET],
    )
    cut_to: int | None = option(None, traits=[STORED_IF_SET])
    include_prompt: bool = option(True, traits=[STORED_IF_SET, NOT_COMPARED])

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.include_prompt and any(self.prompts.values()):
            raise InputError(
                "This model leaves prompts out of its pooling (include_prompt is false), which is "
                "not supported. It can only be used without prompts."
            )
