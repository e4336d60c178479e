"""Our own record in other libraries' formats, for whatever they have no place for."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.model_files import NOTES_FILE
from keras_bert_layers.io.storage import check_version, optional_json, reading
from keras_bert_layers.models.kinds import MODELS
from keras_bert_layers.models.task_model import OurModel, TaskModel

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SECTION = "keras_bert_layers"  # in a Hugging Face config


@dataclass(frozen=True)
class Notes:
    task: str | None = None
    options: dict[str, Any] = field(default_factory=dict)  # the task model's
    config: dict[str, Any] = field(default_factory=dict)  # some fields of `BertConfig`
    tokenizer: dict[str, Any] = field(default_factory=dict)  # all but the vocabulary
    pooler: bool = True

    @classmethod
    def of(cls, model: OurModel, config_fields: Iterable[str] = ()) -> Self:
        encoder = model.encoder
        task = model.task.name if isinstance(model, TaskModel) else None
        tokenizer = encoder.tokenizer.get_config() if encoder.tokenizer else {}
        tokenizer.pop("vocabulary", None)
        config = {name: getattr(encoder.config, name) for name in config_fields}
        options = model.options() if task else {}
        return cls(task, options, config, tokenizer, encoder.pooler is not None)

    @classmethod
    def parse(cls, record: Mapping[str, Any], where: object) -> Self:
        with reading(where):
            check_version(record, FORMAT_VERSION, where)
            notes = cls(**{key: value for key, value in record.items() if key != "format_version"})
            if notes.task is not None and notes.task not in MODELS:
                raise InputError(f"The task {notes.task!r} is unknown.")
            known = option_names(notes.task)
            unknown = [name for name in notes.options if name not in known]
            if unknown:
                raise InputError(f"These options are unknown: {', '.join(unknown)}.")
        return notes

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.parse(optional_json(folder / NOTES_FILE), folder / NOTES_FILE)

    def record(self) -> dict[str, Any]:
        values = {name: value for name, value in asdict(self).items() if value != {}}
        return {"format_version": FORMAT_VERSION} | values


def option_names(task: str | None) -> list[str]:
    return MODELS[task].TASK.option_names() if task else []


def warn_of_loss(form: str, lost: Iterable[str]) -> None:
    message = "%s has no place for %s. %s keeps that for kbl.load only."
    log.warning(message, form, ", ".join(lost), NOTES_FILE)
