"""`.keras` files: Keras's own archive of a whole model."""

import json
import math
from pathlib import Path

from keras_bert_layers.backend import keras
from keras_bert_layers.checkpoints.assembly import largest_matrices
from keras_bert_layers.errors import InputError
from keras_bert_layers.io import archives
from keras_bert_layers.io.storage import check_version, reading
from keras_bert_layers.layers.base import blank_weights
from keras_bert_layers.models.config import BertConfig
from keras_bert_layers.models.encoder import FORMAT_VERSION, Encoder
from keras_bert_layers.models.kinds import MODELS
from keras_bert_layers.models.task_model import OurModel


def read(path: Path) -> OurModel:
    """Read a model, uncompiled. Only our own classes are built, whatever else the file names."""
    ours: list[type[OurModel]] = [Encoder, *MODELS.values()]
    classes = {keras.saving.get_registered_name(cls): cls for cls in ours}
    with archives.checked(path) as archive, reading(path):
        record = json.loads(archive.read("config.json"))
        cls = classes.get(record.get("registered_name"))
        if cls is None:
            raise InputError(
                f"It holds a {record['class_name']}, which is not one of this package's models. "
                "Open it with keras.saving.load_model."
            )
        config = record["config"]
        if "wrapped" in config:
            raise InputError(
                "It holds a wrapped model, whose layers may be any code. Open it with "
                "keras.saving.load_model, or give its export."
            )
        check_version(config, FORMAT_VERSION, path)
        size = archive.getinfo("model.weights.h5").file_size
        archives.verify(archive)
    with reading(path):
        for _, shape in largest_matrices(BertConfig(**config.get("encoder", config)["config"])):
            size -= 2 * math.prod(shape)  # no weight is smaller than float16
            if size < 0:
                raise InputError("Its config describes a larger model than the file holds.")
        with blank_weights():
            model = cls.from_config(config)
    try:
        model.load_weights(str(path))
    except Exception as error:  # from Keras, h5py or zipfile
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{path} is corrupt, or was saved by the other of Keras 3 and tf-keras. "
            f"A Hugging Face folder moves between the two. ({cause})"
        ) from error
    return model


def write(model: OurModel, path: Path) -> None:
    keras.saving.save_model(model, str(path))
