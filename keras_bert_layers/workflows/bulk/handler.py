"""The way into a user's own Apache Beam pipeline. Beam is imported only when it is called."""

from typing import Any

from keras_bert_layers.errors import needing_extra
from keras_bert_layers.io.places import PathLike


def beam_handler(export: PathLike, *, prompt: str | None = None) -> Any:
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
