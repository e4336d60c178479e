"""The ways into Apache Beam. It is an extra, so it is imported only when one of them is called."""

from __future__ import annotations

from typing import TYPE_CHECKING

from keras_bert_layers.errors import needing_extra
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.io.spreading import IN_THIS_PROCESS, Spreader

if TYPE_CHECKING:
    from keras_bert_layers.workflows.bulk.export_handler import ExportHandler


def spreader_for(pipeline_options: str | None) -> Spreader:
    """Return a spreader that runs a pipeline with these options, or without them no pipeline."""
    if pipeline_options is None:
        return IN_THIS_PROCESS
    with needing_extra("apache_beam", "beam"):
        from keras_bert_layers.workflows.bulk.pipeline import BeamSpreader
    return BeamSpreader(pipeline_options)


def beam_handler(export: PathLike, *, prompt: str | None = None) -> ExportHandler:
    """An export as a `ModelHandler`, for `RunInference` in an Apache Beam pipeline of your own.

    Each worker process loads it once. An element is a text, a tuple such as `(question, context)`,
    or a dict that has the inputs by name. It needs the extra `beam`.

    Args:
        export: a version, or a folder of them, whose newest is taken now. Workers must be able to
            read it, so on a cluster it is a URL.
        prompt: for an Embedder, the name of one of its prompts, or "none".

    Returns:
        The handler. Each `PredictionResult` has the element as its `example`, and what
        `kbl.predict` would give as its `inference`.

    Example:
        >>> handler = kbl.beam_handler(kbl.export(kbl.Embedder(encoder), "saved_models/bulk"))
        >>> [result] = handler.run_inference(["Good tea."], handler.load_model())
        >>> result.example, list(result.inference)
        ('Good tea.', ['embedding'])
    """
    with needing_extra("apache_beam", "beam"):
        from keras_bert_layers.workflows.bulk.export_handler import ExportHandler
    return ExportHandler(export, prompt)
