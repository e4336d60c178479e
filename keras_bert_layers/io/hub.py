"""Models on the Hugging Face Hub: only the files that will be read, through the Hub's cache."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.model_files import ADAPTER_CONFIG, needed, weights_among

# Given a folder with a model's settings, returns more files to fetch with its weights. It may
# raise, so that an unsupported model's weights are never downloaded.
Further = Callable[[Path], list[str]]
T = TypeVar("T")

TIMEOUT = 10  # seconds to wait for a list of files, before turning to the cache
BUSY = {429, 500, 502, 503, 504}  # HTTP statuses that are worth another try
WAITS = (0.5, 2, 5)  # seconds between tries


def fetch(name: str, revision: str | None, weights: Further | None) -> Path:
    """Return a model's folder in the cache, after updating it if the Hub can be reached."""
    import huggingface_hub

    api = huggingface_hub.HfApi()
    parts = name.split("/")
    repository = "/".join(parts[:2])
    subfolder = "".join(f"{part}/" for part in parts[2:])
    try:
        listing = _retrying(api.model_info, repository, revision=revision, timeout=TIMEOUT)
    except Exception as error:  # the Hub's client lets its HTTP library's own types through
        cached = _cached(repository, subfolder, revision, bool(weights))
        if cached:
            return cached
        raise _explained(error, name, revision) from error

    def download(file: str, revision: str | None) -> Path:
        try:
            path = _retrying(api.hf_hub_download, repository, subfolder + file, revision=revision)
        except Exception as error:
            raise _explained(error, name, revision) from error
        return Path(path).parents[file.count("/")]

    every = (file.rfilename for file in listing.siblings or ())
    files = [file.removeprefix(subfolder) for file in every if file.startswith(subfolder)]
    settings = needed(files, weights=False)
    if not settings:
        raise InputError(f"{_no_path(name)}, and on the Hub it has no config or vocabulary.")
    # The first download records the revision's commit, for offline use. The others name that
    # commit, so that they belong together and cost no request once they are cached.
    folder = download(settings[0], revision)
    commit = folder.parts[-1 - subfolder.count("/")]
    for file in settings[1:]:
        download(file, commit)
    if weights:
        further = [file for file in weights(folder) if file in files]
        for file in [*further, *weights_among(files)]:
            download(file, commit)
    return folder


def _retrying(ask: Callable[..., T], *args: object, **kwargs: object) -> T:
    """Make a request, and repeat it while the Hub says that it is busy."""
    for wait in WAITS:
        try:
            return ask(*args, **kwargs)
        except Exception as error:
            if not {_status(error), _status(error.__cause__)} & BUSY:
                raise
            time.sleep(wait)
    return ask(*args, **kwargs)


def _status(error: object) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _no_path(name: str) -> str:
    return f"There is no file or folder {name}"


def _cached(name: str, subfolder: str, revision: str | None, weights: bool) -> Path | None:
    """Find a model in the cache, without the network."""
    import huggingface_hub

    configs = "config.json", "bert_config.json", ADAPTER_CONFIG
    for file in (*configs, "vocab.txt", "tokenizer.json", "modules.json"):
        try:
            found = huggingface_hub.try_to_load_from_cache(
                name, subfolder + file, revision=revision
            )
        except ValueError:  # not a name that the Hub allows
            return None
        if isinstance(found, str):
            folder = Path(found).parent
            files = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
            if weights and not weights_among(files):
                return None
            return folder
    return None


def _explained(error: Exception, name: str, revision: str | None) -> InputError:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__  # a failed download hides the Hub's answer
    if isinstance(error, errors.GatedRepoError):
        return InputError(f"{name} is gated. Accept its terms on the Hub, and run: hf auth login")
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"{name} has no revision {revision!r} on the Hugging Face Hub.")
    status = _status(error)
    if status in (401, 404) or isinstance(error, errors.HFValidationError):
        return InputError(
            f"{_no_path(name)}, nor such a model on the Hugging Face Hub. "
            "Check the spelling; for a private model, run: hf auth login"
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        cause = "HF_HUB_OFFLINE is set."
    elif status:
        cause = f"it answered with status {status}. Check the name, and any proxy or mirror."
    else:
        detail = str(error).strip().partition("\n")[0] or type(error).__name__
        cause = f"check the network. ({detail})"
    return InputError(
        f"{_no_path(name)}. It is not in the cache, and could not be fetched from the "
        f"Hugging Face Hub: {cause}"
    )
