"""A training run's folder: what it was asked to do, and checkpoints to resume from.

- `run.json`: the format's version; the `settings` as given, but for any URL's credentials, with
  fingerprints of the data and the first model; the `plan` that defaults made of them, with its
  first `warmup_steps` if it was made longer; its `precision` and `xla`; which way of making random
  `draws` it uses; a fingerprint of its first settings, `id`; the model's `files` once it starts to
  write them; and their `digests` and the `results` once it has finished.
- `checkpoints/step-N/state.safetensors`: weights, optimizer moments and counters, by name. Its
  metadata has the run's `id`.
- `checkpoints/step-N/history.json`: the metrics and scores up to that step. It is written last.
"""

import json
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.numpy

from keras_bert_layers.backend import Tensor
from keras_bert_layers.errors import InputError, TrainingError, without_secrets
from keras_bert_layers.io import storage
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.locks import locked
from keras_bert_layers.io.outputs import Guard
from keras_bert_layers.io.places import Place, entries, local_copy, matching
from keras_bert_layers.io.storage import new_file, new_folder, optional_json, read_json, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
STATE = "state.safetensors"
HISTORY = "history.json"
# Patterns for the files that a run makes from its settings, which are stale under any others.
DERIVED_FILES = ["logs/events.out.tfevents.*"]


def _as_recorded(settings: Mapping[str, object]) -> dict[str, object]:
    """Return settings as JSON gives them back, without a URL's credentials, which may change."""
    recorded = json.loads(json.dumps(settings))
    for name, value in recorded.items():
        if isinstance(value, str):
            recorded[name] = without_secrets(value)
    return recorded


class RunFolder:
    """Reads and writes one run's folder. `record` is its `run.json`."""

    def __init__(self, path: Place) -> None:
        self.path = path
        self.check_lock: Callable[[], None] = lambda: None
        self.record = self._read()

    def _read(self) -> dict[str, Any]:
        Guard().job_folder(self.path, "run", self._has_record)
        record = optional_json(self.path / "run.json")
        storage.check_version(record, FORMAT_VERSION, self.path / "run.json")
        return record

    def _has_record(self) -> bool:
        record = optional_json(self.path / "run.json")
        settings = record.get("settings")
        return "format_version" in record and isinstance(settings, dict) and "task" in settings

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other commands out. Only the holder may write."""
        with locked(self.path) as self.check_lock:
            self.record = self._read()
            yield

    def begin(self, settings: Mapping[str, object]) -> None:
        """Record the settings, and delete the files that were derived from other ones."""
        if self.steps():  # `check_settings` has compared them
            self.note(settings=settings)
            return
        fingerprint = digest([], _as_recorded(settings))
        if self.record.get("id") != fingerprint:
            self.delete(*DERIVED_FILES)
        self.note(settings=settings, id=fingerprint)

    def delete(self, *patterns: str) -> None:
        self.check_lock()
        for file in matching(self.path, patterns):
            storage.remove_file(file)

    def has_begun(self) -> bool:
        """Whether there is any work to lose."""
        return bool(self.steps() or {"files", "results"} & self.record.keys())

    def check_settings(
        self, settings: Mapping[str, object], unrecorded: Mapping[str, object]
    ) -> None:
        """Refuse to go on with a run that these settings would change.

        A setting that the record lacks came with a later release. It was as in `unrecorded`, or
        else cannot be compared.
        """
        if not self.has_begun():
            return
        before = {**unrecorded, **_as_recorded(self.record.get("settings", {}))}
        changes = [
            f"{name} was {before[name]} and is now {value}"
            for name, value in _as_recorded(settings).items()
            if before.get(name, value) != value
        ]
        for role in ("train", "dev"):
            # A file is known by its bytes and any other source by its rows, which do not compare.
            mixed = {role, f"{role}_rows"} <= {*before, *settings}
            if mixed and "id" in self.record:
                changes.append(f"{role} is now another kind of source")
            elif mixed:
                log.warning(
                    "An earlier release began this run, and its %s data is not compared.", role
                )
        if changes:
            raise InputError(
                f"{self.path} holds a run with other data or settings: {'; '.join(changes)}. "
                "Repeat its command to resume it, or name another folder."
            )

    def results(self) -> dict[str, Any] | None:
        """Return a finished run's results, or None. Raise if its model is gone or changed."""
        if "results" not in self.record:
            return None
        names = self.record.get("files", ["config.json", "model.safetensors"])
        missing = [name for name in names if not (self.path / name).exists()]
        if missing:
            raise InputError(
                f"The run in {self.path} has finished, but it now lacks {', '.join(missing)}. "
                "Put that back, or name another folder to train again."
            )
        for name, expected in self.record.get("digests", {}).items():
            if not (self.path / name).is_file() or digest([self.path / name]) != expected:
                raise InputError(
                    f"The run in {self.path} has finished, but {name} is no longer the file that "
                    "it wrote. Put that back, or name another folder to train again."
                )
        return self.record["results"]

    def note(self, **entries: object) -> None:
        """Add entries to `run.json`."""
        self.check_lock()
        self.record |= {"format_version": FORMAT_VERSION} | entries
        if "settings" in self.record:
            self.record["settings"] = _as_recorded(self.record["settings"])
        with new_file(self.path / "run.json") as path:
            write_json(path, self.record)

    def reopen(self, **entries: object) -> None:
        """Note that the run is no longer finished. Its model stays until the next is written."""
        self.record = {k: x for k, x in self.record.items() if k not in ("results", "digests")}
        self.note(**entries)

    def steps(self) -> list[int]:
        """List the steps that have a whole checkpoint, in order."""
        return [step for step in self._begun() if (self._folder(step) / HISTORY).exists()]

    def save(self, step: int, arrays: dict[str, np.ndarray], history: Mapping[str, object]) -> None:
        """Write a checkpoint, unless some value in it is not finite."""
        broken = [name for name, array in arrays.items() if not np.isfinite(array).all()]
        if broken:
            raise TrainingError(f"{broken[0]} is not finite after step {step}. {self.advice()}")
        self.check_lock()
        with new_folder(self._folder(step), overwrite=True, mark=HISTORY) as folder:
            safetensors.numpy.save_file(arrays, folder / STATE, {"id": self.record.get("id", "")})
            write_json(folder / HISTORY, history)

    def restore(self, step: int, state: Mapping[str, Tensor]) -> dict[str, Any]:
        """Load a checkpoint into some variables, and return its history."""
        folder = self._folder(step)
        try:
            with (
                local_copy(folder, [STATE]) as local,
                safetensors.safe_open(local / STATE, "numpy") as file,
            ):
                if (file.metadata() or {}).get("id", "") != self.record.get("id", ""):
                    raise InputError(f"{folder} is another run's checkpoint. Move it away.")
                for name, variable in state.items():
                    variable.assign(file.get_tensor(name))
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{folder / STATE} is damaged ({error}). "
                "Delete its folder to resume from the one before."
            ) from error
        return read_json(folder / HISTORY)

    def prune(self, keep: Collection[int]) -> None:
        """Delete all other checkpoints, and whatever a killed process left half written."""
        self.check_lock()
        for step in set(self._begun()) - set(keep):
            storage.remove_folder(self._folder(step), HISTORY)
        for parent in (self.path, self.path / "checkpoints"):
            storage.sweep(parent)

    def advice(self) -> str:
        """Say what to do about a run that has diverged."""
        remedy = "Try a lower learning rate, or float32."
        steps = self.steps()
        if not steps:
            return remedy
        return f"The last good checkpoint is {self._folder(steps[-1])}. {remedy}"

    def _begun(self) -> list[int]:
        """List the steps that have a checkpoint, whole or not."""
        names = (entry.name.partition("-") for entry in entries(self.path / "checkpoints"))
        return sorted(int(n) for word, _, n in names if word == "step" and n.isdecimal())

    def _folder(self, step: int) -> Place:
        return self.path / "checkpoints" / f"step-{step}"
