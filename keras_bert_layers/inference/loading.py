"""An export, loaded into this process."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from keras_bert_layers.backend import tf
from keras_bert_layers.devices.hardware import device_holding
from keras_bert_layers.errors import InputError
from keras_bert_layers.inference.manifest import GRAPH
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import Place, local_copy

if TYPE_CHECKING:
    from tensorflow.types.experimental import ConcreteFunction

INDEX = Path("variables", "variables.index")  # it has each weight's checksum


class LoadedSignatures:
    """An export's signatures. It holds the whole export, as they do not keep its weights alive."""

    def __init__(self, path: Path) -> None:
        import tensorflow_text  # noqa: F401  (registers the tokenizer's op)

        try:
            self.saved = tf.saved_model.load(str(path))
        except (OSError, tf.errors.OpError) as error:
            raise InputError(f"{path} is not a whole export: {error}") from error
        self.fingerprint = digest([path / GRAPH, path / INDEX])
        self.device = device_holding(self.saved.weights[0])

    def __getitem__(self, name: str) -> ConcreteFunction:
        return self.saved.signatures[name]

    def halve_passes(self, failed: ConcreteFunction) -> bool:
        """Return False, as an export's passes are fixed. Only fewer rows make them smaller."""
        return False


def load_signatures(export: Place) -> LoadedSignatures:
    """Load an export. That takes seconds, so the last local one is kept until its files change."""
    if isinstance(export, Path):
        stats = (file.stat() for file in sorted(export.rglob("*")))
        stamps = tuple((stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in stats)
        return _last_loaded(export.resolve(), stamps)
    with local_copy(export) as folder:
        return LoadedSignatures(folder)


@lru_cache(maxsize=1)
def _last_loaded(path: Path, stamps: tuple[tuple[int, int, int], ...]) -> LoadedSignatures:
    """Load an export. The `stamps` of its files serve only as part of the cache's key."""
    return LoadedSignatures(path)
