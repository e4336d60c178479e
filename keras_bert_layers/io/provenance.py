"""Where a model came from, in words that can be shared: no path, and no credential."""

import logging
import os
import re
import sys
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any, Self

from keras_bert_layers.errors import first_few
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.model_files import CARD, PROVENANCE
from keras_bert_layers.io.places import Place, place_of
from keras_bert_layers.io.remote import Url
from keras_bert_layers.io.storage import check_version, optional_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# Words in the name of a folder whose files are called only after their splits. A workflow adds any.
FOLDERS_OF_SPLITS: list[str] = []
HUB_COMMIT = re.compile(r".*/models--[^/]+/snapshots/([^/]+)")  # in a path of the Hub's cache


@dataclass(frozen=True)
class Provenance:
    """What a loaded checkpoint is called, and any `record` of the run that made it."""

    name: str
    revision: str | None  # its commit, if it is on the Hub
    record: dict[str, Any]
    source: str = field(repr=False)  # to open it again. It may hold a credential: never show it

    @classmethod
    def read(cls, source: str, path: Path) -> Self:
        """`path` is where the files of `source` lie on this machine."""
        record = optional_json(path / PROVENANCE) if path.is_dir() else {}
        check_version(record, FORMAT_VERSION, path / PROVENANCE)
        cached = None if place_of(source) == path else HUB_COMMIT.match(path.as_posix())
        if cached:
            return cls(source, cached[1], record, source)
        return cls(plain_name(source), None, record, source)

    def as_base(self) -> dict[str, Any]:
        """As another model's record names it, with whatever it was made from itself."""
        earlier = {"base": self.record["base"]} if self.record.get("base") else {}
        return {"name": self.name, "revision": self.revision} | earlier


def own_card(folder: Place) -> list[Place]:
    """The card of a model that is to be replaced, if it is still as its run wrote it."""
    card, written = folder / CARD, optional_json(folder / PROVENANCE).get("card")
    if not (written and card.exists()):
        return []
    if digest([card]) == written:
        return [card]
    log.warning("%s has been edited, so it stays. It describes the earlier model.", card)
    return []


def plain_name(source: object) -> str:
    """The last part of a path or URL, or of each of several."""
    if isinstance(source, list | tuple) and source:
        return first_few([*dict.fromkeys(map(plain_name, source))])
    if not isinstance(source, str | os.PathLike | Url):
        return "data in memory"
    if isinstance(place := place_of(source), Url):
        inside = str(place).rpartition("://")[2].partition("/")[2]  # a host may have a password
        return Url(re.split("[?#]", inside)[0]).name or "a URL"
    name = Path(os.path.normpath(place.absolute())).name
    if any(word in place.parent.name for word in FOLDERS_OF_SPLITS):
        name = f"{place.absolute().parent.parent.name}/{place.parent.name}/{name}"
    return "standard input" if str(source) == "-" else name


def versions() -> dict[str, str]:
    """Of Python, and of the libraries that compute a model's results."""
    modules = "keras", "tf_keras", "tensorflow", "tensorflow_text"
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in modules}
    ours = {"keras-bert-layers": metadata.version("keras-bert-layers"), "python": python_version()}
    return ours | {name.replace("_", "-"): str(x) for name, x in loaded.items() if x}
