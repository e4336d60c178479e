"""Adding a version to an export's folder, so that a server never loads half of one."""

import errno
from collections.abc import Callable
from pathlib import Path

from keras_bert_layers.inference.manifest import GRAPH, versions
from keras_bert_layers.io.locks import locked
from keras_bert_layers.io.places import Place, standing_for
from keras_bert_layers.io.remote import Url
from keras_bert_layers.io.storage import SCRATCH_PREFIX, publish, scratch_folder, sweep, sync


def add_version(base: Place, write: Callable[[Path], None]) -> Place:
    """Have `write` fill the next version, and clear away what killed exports left."""
    if isinstance(base, Url):
        with locked(base) as check, standing_for(base) as local, scratch_folder(local) as scratch:
            write(scratch)
            check()
            return _upload(scratch, base)
    with scratch_folder(base) as scratch:
        write(scratch)
        sync(scratch)
        return _rename(scratch, base)


def _rename(scratch: Path, base: Path) -> Path:
    """Rename a folder to the next version. If another export takes that number, try again."""
    while True:
        target = base / str(max(versions(base), default=0) + 1)
        try:
            return scratch.rename(target)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise


def _upload(scratch: Path, base: Url) -> Url:
    """Upload under a hidden name, and move the graph in last, as a store renames no folder."""
    found = versions(base)
    for number in found:
        hidden = base / f"{SCRATCH_PREFIX}{number}"
        version = base / number
        if hidden.exists() and not (version / GRAPH).exists():
            version.remove()
    sweep(base)
    number = max(found, default=0) + 1  # a server that saw a number fail would not try it again
    publish(scratch, base / number, base / f"{SCRATCH_PREFIX}{number}", GRAPH)
    return base / number
