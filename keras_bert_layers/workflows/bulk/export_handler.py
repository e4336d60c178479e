"""An export as a `ModelHandler`, for Apache Beam's `RunInference`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from apache_beam.ml.inference.base import ModelHandler, PredictionResult

from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.types import Answer, Row
from keras_bert_layers.errors import InputError, quote, without_secrets
from keras_bert_layers.inference.manifest import find_export, read_manifest
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.io.places import PathLike, in_full
from keras_bert_layers.models.kinds import task_named
from keras_bert_layers.tasks.abilities import signature_for

BATCH_ROWS = 4096  # the most. Beam grows its batches towards that while they stay quick


class LoadedExport:
    """A predictor behind one method.

    To share a model between processes, Beam hands over a proxy. That has only the methods, and
    pickles what they take and return.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def answer(self, rows: list[Row]) -> list[Answer]:
        return list(self._predictor.stream(rows))


class ExportHandler(ModelHandler[object, PredictionResult, LoadedExport]):
    """`RunInference` loads it once in each process, whose threads share it."""

    def __init__(self, export: PathLike, prompt: str | None) -> None:
        super().__init__(max_batch_size=BATCH_ROWS)
        self.prompt = prompt
        self.update_model_path(str(export))

    def update_model_path(self, model_path: str | None = None) -> None:
        """Choose the version now, so that a newer one cannot appear between two workers."""
        if not model_path:
            return
        version = find_export(model_path)
        if version is None:
            raise InputError(f"{model_path} is not an export. Make one with kbl.export.")
        manifest = read_manifest(version)
        task = task_named(manifest["task"], manifest["options"])
        signature_for(task, self.prompt)  # may raise
        self.schema = task.schema(labelled=False)
        self.version = in_full(version)

    def load_model(self) -> LoadedExport:
        return LoadedExport(Predictor.of(self.version).with_prompt(self.prompt))

    def run_inference(
        self,
        batch: Sequence[object],
        model: LoadedExport,
        inference_args: Mapping[str, object] | None = None,
    ) -> Iterable[PredictionResult]:
        self.validate_inference_args(inference_args)
        answers = model.answer([_as_row(element, self.schema) for element in batch])
        model_id = without_secrets(self.version)
        return [PredictionResult(*pair, model_id) for pair in zip(batch, answers, strict=True)]

    def validate_inference_args(self, inference_args: Mapping[str, object] | None) -> None:
        if inference_args:
            raise InputError("An export takes no inference_args. Give kbl.beam_handler a prompt.")

    def get_metrics_namespace(self) -> str:
        return "keras_bert_layers"


def _as_row(element: object, schema: Schema) -> Row:
    """Make a row of a text, a tuple of the inputs in order, or a record that has them by name."""
    if hasattr(element, "_asdict"):  # a named tuple, or one of Beam's rows
        element = element._asdict()
    if isinstance(element, Mapping):
        if schema.words and isinstance(element.get("words"), list | tuple):
            return {"words": element["words"]}
        row = {name: element[name] for name in schema.all_inputs if name in element}
    elif not isinstance(element, tuple):
        row = {schema.all_inputs[0]: element}
    elif len(element) <= len(schema.all_inputs):
        row = dict(zip(schema.all_inputs, element, strict=False))
    else:
        row = {}
    texts = [value for name, value in row.items() if name not in schema.raw]
    has_inputs = all(name in row for name in schema.inputs)
    if not (has_inputs and all(isinstance(text, str | bytes) for text in texts)):
        raise InputError(
            f"This model takes {' and '.join(schema.inputs)}, and an element is {quote(element)}."
        )
    return cast(Row, row)
