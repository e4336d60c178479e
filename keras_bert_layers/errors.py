"""Errors that a user can cause or meet, and helpers for wording their messages."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

# A password may hold a slash, which then does not follow a port.
_LOGIN = re.compile(r"(?<=://)(?:[^\s/?]*|[^\s/:@\[]*:(?!\d+/|:)[^\s?@]*)@")
# Outside HTTP a question mark is a wildcard, unless a parameter follows it.
_BEFORE_QUERY = r"(?i:https?)://[^\s?]*(?=\?)|://[^\n?]{0,1024}(?=\?[\w.%-]+=)"
_QUERY = re.compile(rf"({_BEFORE_QUERY})\S*?(?=[.,:;)'\"]*(?:\s|$))")

# Our arguments and commands, and what they are called in transformers, by Google or by habit.
_OTHER_NAMES = {
    "accumulate": "gradient_accumulation gradient_accumulation_steps grad_accum",
    "against": "baseline compare versus vs",
    "batch_size": "bs train_batch_size per_device_train_batch_size",
    "checkpoint_every": "save_steps save_checkpoints_steps",
    "dev": "val valid validation validation_file validation_split dev_file eval_file eval",
    "epochs": "num_epochs num_train_epochs",
    "export": "quantize serve",
    "finetune": "train fit",
    "input": "file input_file data",
    "label": "label_column label_column_name",
    "labels": "num_labels num_classes classes candidate_labels zero_shot",
    "learning_rate": "lr",
    "lowercase": "do_lower_case uncased",
    "max_length": "sequence_length max_seq_length max_seq_len seq_len",
    "model": "model_name_or_path checkpoint init_checkpoint student",
    "out": "output output_dir output_file out_dir",
    "patience": "early_stopping early_stopping_patience",
    "precision": "fp16 bf16 half dtype mixed_precision int8 quantize quantization",
    "predict": "infer embed encode classify",
    "remat": "gradient_checkpointing",
    "size": "vocab_size",
    "steps": "max_steps num_train_steps",
    "strategy": "device devices gpu gpus tpu use_tpu",
    "text": "column text_column text_column_name",
    "to": "format",
    "train": "train_file data dataset input file",
    "warmup": "warmup_ratio warmup_steps warmup_proportion num_warmup_steps",
    "whole_words": "whole_word_masking do_whole_word_mask",
    "xla": "jit jit_compile compile",
}


def without_secrets(text: str) -> str:
    """Remove each URL's user, password and query from a text, as any may be a credential."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def split_query(url: str) -> tuple[str, str]:
    """Split a URL into its address and its query. The query keeps its "?", and may be empty."""
    found = re.search(_BEFORE_QUERY, url.replace(" ", "+"))
    if not found:
        return url, ""
    return url[: found.end()], url[found.end() :]


class InputError(ValueError):
    """A file, model or argument cannot be used. The message says why, and what to do.

    Example:
        >>> try:
        ...     kbl.BertConfig(hidden_size=100, num_heads=12)
        ... except kbl.InputError as error:
        ...     print(error)
        12 heads do not divide a width of 100.
    """

    ag_pass_through = True  # or AutoGraph, which tf-keras's steps use, would change its type

    def __init__(self, message: object = "") -> None:
        super().__init__(without_secrets(str(message)))


class TrainingError(RuntimeError):
    """A run cannot go on. Its checkpoints are intact."""

    def __init__(self, message: object = "") -> None:
        super().__init__(without_secrets(str(message)))


class Interrupted(Exception):
    """A signal stopped a run, after it had saved."""

    def __init__(self, signal: int, message: str) -> None:
        super().__init__(message)
        self.signal = signal


def _keyword(name: str, value: object) -> str:
    if value is None:
        return f"`{name}=`"
    return f"`{name}={value!r}`"


spelling: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=_keyword)


def argument(name: str, value: object = None) -> str:
    """Spell an argument as the caller would type it: a keyword, or a flag in the command."""
    return spelling.get()(name, value)


@contextmanager
def needing_extra(module: str, extra: str) -> Iterator[None]:
    """If the import in this block fails, say how to install the extra that provides it."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which cannot be imported ({error}). "
            f'In your clone of keras-bert-layers, run: pip install ".[{extra}]"'
        ) from error


class UnknownArgument(InputError, TypeError):
    """A keyword argument is not one that the function or class takes."""


def probably_meant(name: str, known: Collection[str]) -> str | None:
    """Return the known name that another library's name, an abbreviation or a typo stands for."""
    for ours, others in _OTHER_NAMES.items():
        if ours in known and name in others.split():
            return ours
    longer = [candidate for candidate in known if candidate.startswith(name)]
    if longer:
        return min(longer, key=len)
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    return nearest[0] if nearest else None


def refuse_unknown(given: Iterable[str], known: Collection[str], owner: str) -> None:
    """Raise for the first unknown keyword, and suggest the one that was probably meant."""
    for name in given:
        if name in known:
            continue
        meant = probably_meant(name, known)
        if meant:
            advice = f"Did you mean `{meant}=`?"
        else:
            advice = f"It takes {', '.join(known)}."
        raise UnknownArgument(f"{owner} has no argument `{name}=`. {advice}")


def require_switches(**switches: object) -> None:
    """Check that each value is True, False or None. A text such as "false" would count as true."""
    for name, value in switches.items():
        if value not in (True, False, None):
            raise InputError(f"{argument(name)} is True or False, not {value!r}.")


def quote(value: object) -> str:
    """Return a value's repr, shortened for a message."""
    whole = repr(value)
    # Secrets are removed first, because a shortened URL might not be recognised.
    text = without_secrets(whole[:4096])
    if len(text) <= 60:
        return text
    return f"{text[:56]}...{whole[-1]}"


def first_few(items: Sequence[object], count: int = 5) -> str:
    """List the first `count` items for a message, and say how many more there are."""
    listed = ", ".join(map(str, items[:count]))
    if len(items) <= count:
        return listed
    return f"{listed} and {len(items) - count:,} more"
