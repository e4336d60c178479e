"""An export's folder: its numbered versions, and the file that describes each. No TensorFlow."""

from pathlib import Path
from typing import NotRequired, TypedDict, cast

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import PathLike, Place, entries, place_of
from keras_bert_layers.io.remote import Url
from keras_bert_layers.io.storage import check_version, read_json

FORMAT_VERSION = 1
MANIFEST = Path("assets.extra", "kbl.json")
GRAPH = "saved_model.pb"
ABOUT = "about"  # the signature that gives the manifest


class Limits(TypedDict):
    """How much of a request an export reads, and how large its reply may be."""

    max_length: int
    max_characters: int
    max_results: int | None
    max_cells: NotRequired[int]


class MeasuredAgreement(TypedDict):
    """How well an export in int8 or half precision agrees with float32, and on how many texts."""

    measure: str
    value: float
    calibrated_on: int
    compared_on: int


class Manifest(TypedDict):
    """What `assets.extra/kbl.json` says of an export."""

    format_version: int
    task: str
    options: dict[str, object]
    signatures: dict[str, list[str]]  # the inputs of each
    limits: Limits
    precision: str
    xla: bool
    target: str
    needs: list[str]  # of the server's CPU
    agreement: MeasuredAgreement | None
    weight_bytes: int
    warm_up: list[str]
    provenance: object
    batch: NotRequired[object]  # only earlier releases wrote it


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


def read_manifest(export: Place) -> Manifest:
    """Read an export's manifest, with defaults for what earlier releases did not write."""
    if not (export / MANIFEST).exists():
        raise InputError(f"{export} has no {MANIFEST}, so kbl.export did not write it.")
    manifest = read_json(export / MANIFEST)
    check_version(manifest, FORMAT_VERSION, export)
    defaults = {
        "target": "portable",
        "needs": [],
        "agreement": None,
        "warm_up": list(manifest.get("signatures", ())),
    }
    return cast(Manifest, defaults | manifest)
