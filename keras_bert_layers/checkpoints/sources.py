"""From whatever a user names to a path on this machine."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keras_bert_layers.checkpoints import archives, formats, hub
from keras_bert_layers.checkpoints.formats import google, kerashub_models
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import place_of, standing_for
from keras_bert_layers.io.remote import Url

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
_FILE_ENDINGS = (".keras", ".zip", ".txt", ".json", ".index", ".ckpt", ".h5", ".safetensors")


@contextmanager
def opened(source: Any, revision: str | None, weights: bool) -> Iterator[Path]:
    """Yield the files of a path, a URL, a zip, a Hub name or a live KerasHub model."""
    live = not isinstance(source, str | os.PathLike)
    if not live and isinstance(url := place_of(source), Url):
        if revision is not None:
            raise InputError(f"A revision goes with a Hub name, but {url} is a URL.")
        with standing_for(url.parent) as folder:
            fetched = _fetch(url, folder, weights)
            with opened(fetched, None, weights) as copy:
                yield copy
        return
    path = None if live else _local(source)
    if not live and path is None:
        yield hub.fetch(source, revision, weights)
    elif revision is not None:
        raise InputError(f"A revision goes with a Hub name, but {path or 'the model'} is local.")
    elif path and (path.suffix != ".zip" or path.is_dir()):
        yield path
    else:
        with tempfile.TemporaryDirectory(prefix="kbl-") as name:
            if path:
                yield archives.unpack(path, Path(name))
            else:
                yield kerashub_models.as_preset(source, Path(name))


def _fetch(url: Url, folder: Path, weights: bool) -> Path:
    """Copy into `folder` what `url` names: of a model's folder, only what will be read."""
    if url.is_dir():
        (folder / url.name).mkdir()
        return url.fetch(formats.needed(url.files(depth=3), weights), folder / url.name)
    prefix = google.without_ending(url.name)
    if (url.parent / f"{prefix}.index").is_file() or url.name == "tokenizer.json":
        beside = url.parent.files(depth=1)
        own = [name for name in beside if google.without_ending(name) == prefix]
        own = [name for name in own if weights or ".data-" not in name]
        return url.parent.fetch({*formats.needed(beside, weights=False), *own}, folder) / url.name
    if not url.exists():
        raise InputError(f"There is no file or folder {url}.")
    return url.download(folder / url.name)


def _local(source: str | os.PathLike[str]) -> Path | None:
    """The path that `source` names, or None when it may be a name on the Hub."""
    path = Path(os.fspath(source).removeprefix("file://")).expanduser()
    try:
        if source and (path.exists() or google.prefix_named(path)):
            return path
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error
    named = isinstance(source, str) and _HUB_NAME.fullmatch(source)
    # Where its first part is a folder here, a/b/c is a mistyped path and no Hub model's subfolder.
    inside_ours = len(path.parts) > 2 and Path(path.parts[0]).is_dir()
    if named and path.suffix not in _FILE_ENDINGS and not inside_ours:
        return None
    raise InputError(f"There is no file or folder {source or repr(source)}.")
