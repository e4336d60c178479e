"""Finding a checkpoint: a path on this machine, or a name on the Hugging Face Hub."""

import re
from pathlib import Path

from keras_bert_layers.errors import InputError
from keras_bert_layers.storage import PathLike

SMALL_FILES = ["*.json", "vocab.txt"]


def locate(source: PathLike, revision: str | None, weights: bool) -> Path:
    """A local path for `source`, downloading it into the Hub's cache if need be."""
    path, name = Path(source).expanduser(), str(source)
    if path.exists():
        return path
    if not isinstance(source, str) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise InputError(f"There is no file or folder {name}.")

    import huggingface_hub

    patterns = [*SMALL_FILES, *(["model*.safetensors"] if weights else [])]
    try:
        return Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=patterns)
        )
    except Exception as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"{name} is not a folder here, and could not be fetched from the Hugging Face Hub. "
            f"Check the name and the network. ({cause})"
        ) from error
