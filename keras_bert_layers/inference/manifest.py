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
    precision: str  # earlier releases wrote "int8" for "int8_bfloat16" too
    xla: bool
    target: str
    needs: list[str]  # of the server's CPU
    agreement: MeasuredAgreement | None
    weight_bytes: int
    warm_up: list[str]
    provenance: object
    batch: NotRequired[object]  # only earlier releases wrote it


def versions(base: Place) -> dict[int, Place]:
    """Return the entries that TF Serving would take for versions: all that a number names."""
    return {int(entry.name): entry for entry in entries(base) if entry.name.isdecimal()}


def find_export(given: PathLike | Url) -> Place | None:
    """Return the place itself if it is an export, or else its newest version, if it has any."""
    place = place_of(given)
    if (place / GRAPH).exists():
        return place
    if (place / "config.json").exists():  # a checkpoint, whatever folders it has
        return None
    found = versions(place)
    numbers = sorted(found, reverse=True)
    if not isinstance(place, Url):  # only an upload can be seen before it is whole
        numbers = numbers[:1]
    for number in numbers:
        if (found[number] / GRAPH).exists():
            return found[number]
    return None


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
