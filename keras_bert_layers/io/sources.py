"""Resolving a model's path, URL, zip or Hub name to a path on this machine."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.io import archives, hub
from keras_bert_layers.io.model_files import (
    ADAPTER_CONFIG,
    NAMING_A_FOLDER,
    model_files,
    needed,
    prefix_named,
    without_ending,
)
from keras_bert_layers.io.places import PathLike, Place, entries, place_of, standing_for
from keras_bert_layers.io.remote import Url
from keras_bert_layers.io.storage import optional_json

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
_FILE_ENDINGS = (".keras", ".zip", ".txt", ".json", ".index", ".ckpt", ".h5", ".safetensors")
# What a run or an export keeps beside a checkpoint's files. A number starts a module or version.
_BESIDE = re.compile(
    r"run\.json|README\.md|checkpoints|adapter|\d+(_[A-Z]\w+)?"
    r"|saved_model\.pb|fingerprint\.pb|variables|assets|assets\.extra"
)


@contextmanager
def opened(
    source: PathLike, revision: str | None, weights: hub.Further | None = None
) -> Iterator[Path]:
    """Yield a path, URL, zip or Hub name as a local path. Weights are fetched only if asked."""
    url = place_of(source)
    if isinstance(url, Url):
        if revision is not None:
            raise InputError(f"A revision goes with a Hub name, but {url} is a URL.")
        with (
            standing_for(url.parent) as folder,
            opened(_fetch(url, folder, bool(weights)), None) as copy,
        ):
            yield copy
        return
    path = local_path(source, revision)
    if path is None:
        yield hub.fetch(str(source), revision, weights)
    elif revision is not None:
        raise InputError(f"A revision goes with a Hub name, but {path} is local.")
    elif path.suffix != ".zip" or path.is_dir():
        yield path
    else:
        with tempfile.TemporaryDirectory(prefix="kbl-") as name:
            yield archives.unpack(path, Path(name))


def own_files(source: PathLike) -> list[Place]:
    """List the files and folders of a checkpoint or an export, and those of an adapter's base.

    Its folder may also hold a user's results, which are not among them.
    """
    files = _files_at(source)
    for config in [file for file in files if file.name == ADAPTER_CONFIG]:
        base = optional_json(config).get("base_model_name_or_path")
        if isinstance(base, str) and "://" not in base:  # the user named no such store
            files += _files_at(base)
    return files


def _files_at(source: PathLike) -> list[Place]:
    place = place_of(source)
    prefix = without_ending(place.name)
    if (place.parent / f"{prefix}.index").is_file():
        beside = [file for file in entries(place.parent) if without_ending(file.name) == prefix]
        return beside + model_files(place.parent)
    if place.is_dir():
        beside = [entry for entry in entries(place) if _BESIDE.fullmatch(entry.name)]
        return beside + model_files(place)
    if place.exists():
        return [place]
    from huggingface_hub import constants

    return [Path(constants.HF_HUB_CACHE)]


def _fetch(url: Url, folder: Path, weights: bool) -> Path:
    """Copy into `folder` what `url` names: of a model's folder, only what will be read."""
    if url.is_dir():
        (folder / url.name).mkdir()
        return url.fetch(needed(url.files(depth=3), weights), folder / url.name)
    prefix = without_ending(url.name)
    if (url.parent / f"{prefix}.index").is_file() or url.name in NAMING_A_FOLDER:
        beside = url.parent.files(depth=1)
        own = [name for name in beside if without_ending(name) == prefix]
        own = [name for name in own if weights or ".data-" not in name]
        return url.parent.fetch({*needed(beside, weights=False), *own}, folder) / url.name
    if not url.exists():
        raise InputError(f"There is no file or folder {url}.")
    return url.download(folder / url.name)


def local_path(source: PathLike, revision: str | None = None) -> Path | None:
    """Return the path that `source` names, or None when it may be a name on the Hub."""
    path = Path(os.fspath(source).removeprefix("file://")).expanduser()
    try:
        if source and (path.exists() or prefix_named(path)):
            return path
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error
    missing = f"There is no file or folder {source or repr(source)}."
    named = isinstance(source, str) and _HUB_NAME.fullmatch(source)
    if not named or path.suffix in _FILE_ENDINGS:
        raise InputError(missing)
    first = Path(path.parts[0])
    if revision is None and first.is_dir():  # as in runs/typo. Only a Hub name has a revision
        raise InputError(
            f"{missing} As {first} is a folder here, the Hub was not asked. For a model on the "
            f"Hub, give {argument('revision', 'main')}, or work in another folder."
        )
    return None
