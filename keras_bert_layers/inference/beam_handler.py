"""An export as a `ModelHandler`, for Apache Beam's `RunInference`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from apache_beam.ml.inference.base import ModelHandler, PredictionResult

from keras_bert_layers.data.names import Row
from keras_bert_layers.data.table import Wanted
from keras_bert_layers.errors import InputError, quote
from keras_bert_layers.inference.manifest import find_export, read_manifest
from keras_bert_layers.inference.predicting import CHUNK_ROWS, Predictor
from keras_bert_layers.io.places import PathLike, for_workers
from keras_bert_layers.models.kinds import task_named


class ExportHandler(ModelHandler[Any, PredictionResult, Predictor]):
    """`RunInference` loads it once in each process, whose threads share it."""

    def __init__(self, export: PathLike, prompt: str | None) -> None:
        super().__init__(max_batch_size=CHUNK_ROWS)
        self.prompt = prompt
        self.update_model_path(str(export))

    def update_model_path(self, model_path: str | None = None) -> None:
        """The version is chosen here, so that a newer one cannot appear between two workers."""
        if not model_path:
            return
        if (version := find_export(model_path)) is None:
            raise InputError(f"{model_path} is not an export. Make one with kbl.export.")
        manifest = read_manifest(version)
        task_named(manifest["task"], manifest["options"]).signature_for(self.prompt)  # may raise
        self.version = str(*for_workers([version], beam=""))

    def load_model(self) -> Predictor:
        return Predictor.of(self.version).with_prompt(self.prompt)

    def run_inference(
        self, batch: Sequence[Any], model: Predictor, inference_args: Row | None = None
    ) -> Iterable[PredictionResult]:
        self.validate_inference_args(inference_args)
        wanted = model.task.wanted(labelled=False)
        answers = model.stream(_as_row(element, wanted) for element in batch)
        return [PredictionResult(*pair, self.version) for pair in zip(batch, answers, strict=True)]

    def validate_inference_args(self, inference_args: Row | None) -> None:
        if inference_args:
            raise InputError("An export takes no inference_args. Give kbl.beam_handler a prompt.")

    def get_metrics_namespace(self) -> str:
        return "keras_bert_layers"


def _as_row(element: Any, wanted: Wanted) -> Row:
    """A text, a tuple of the inputs in order, or a record that has them by name."""
    names = wanted.all_inputs
    if hasattr(element, "_asdict"):  # a named tuple, or one of Beam's rows
        element = element._asdict()
    if isinstance(element, Mapping):
        if wanted.words and isinstance(element.get("words"), list | tuple):
            return {"words": element["words"]}
        row = {name: element[name] for name in names if name in element}
    else:
        values = element if isinstance(element, tuple) else (element,)
        row = dict(zip(names, values, strict=False)) if len(values) <= len(names) else {}
    texts = (value for name, value in row.items() if name not in wanted.raw)
    if not (row.keys() >= {*wanted.inputs} and all(isinstance(x, str | bytes) for x in texts)):
        raise InputError(
            f"This model takes {' and '.join(wanted.inputs)}, and an element is {quote(element)}."
        )
    return row
