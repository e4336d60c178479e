"""An export's folder: its numbered versions, and the file that describes each. No TensorFlow."""

from pathlib import Path
from typing import Any

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import PathLike, Place, entries, place_of
from keras_bert_layers.io.remote import Url
from keras_bert_layers.io.storage import check_version, read_json

FORMAT_VERSION = 1
MANIFEST = Path("assets.extra", "kbl.json")
GRAPH = "saved_model.pb"
ABOUT = "about"  # the signature that gives the manifest


def versions(base: Place) -> dict[int, Place]:
    """Whatever TF Serving would take for a version: any entry named by a number."""
    return {int(entry.name): entry for entry in entries(base) if entry.name.isdecimal()}


def find_export(given: PathLike | Url) -> Place | None:
    """The place itself if it is an export, or its newest whole version if it holds some."""
    place = place_of(given)
    found = {} if (place / "config.json").exists() else versions(place)  # a checkpoint comes first
    newest = sorted(found, reverse=True)[: None if isinstance(place, Url) else 1]
    candidates = [place, *(found[number] for number in newest)]
    return next((entry for entry in candidates if (entry / GRAPH).exists()), None)


def read_manifest(export: Place) -> dict[str, Any]:
    """An export's manifest, with defaults for the entries that earlier releases did not write."""
    if not (export / MANIFEST).exists():
        raise InputError(f"{export} has no {MANIFEST}, so kbl.export did not write it.")
    manifest = read_json(export / MANIFEST)
    check_version(manifest, FORMAT_VERSION, export)
    defaults: dict[str, Any] = {"target": "portable", "needs": [], "agreement": None}
    return defaults | {"warm_up": [*manifest.get("signatures", ())]} | manifest
