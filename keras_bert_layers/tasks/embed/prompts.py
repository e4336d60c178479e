"""Which prefix an embedder puts before a text. Each prompt has a signature of its own name."""

from collections.abc import Mapping
from typing import Any

from keras_bert_layers.errors import InputError, argument

AS_IT_IS, DEFAULT = "none", "serving_default"


def prefixes(options: Mapping[str, Any]) -> dict[str, str]:
    """By signature, given an embedder's options."""
    prompts = options.get("prompts") or {}
    usual = prompts.get(options.get("default_prompt"), "")
    return {DEFAULT: usual} | ({AS_IT_IS: ""} if usual else {}) | prompts


def signature_for(options: Mapping[str, Any], name: str | None) -> str:
    """A model that learned with a prompt on both sides is never run without one by default."""
    prompts = options.get("prompts") or {}
    choices = ", ".join(dict.fromkeys([*prompts, AS_IT_IS]))
    both = prompts.get("query") and prompts.get("document", prompts.get("passage"))
    if name is None and both and not options.get("default_prompt"):
        raise InputError(
            f"This model expects a prompt before each text, and has no default. Give "
            f"{argument('prompt')}, as one of {choices}."
        )
    if name in prefixes(options).keys() - {DEFAULT}:
        return str(name)
    if name not in (None, AS_IT_IS):
        has = f"its prompts are {choices}" if prompts else "it has none"
        raise InputError(f"{argument('prompt', name)} is not one of this model's: {has}.")
    return DEFAULT
