"""Reading transformers' weight files, for PyTorch or TensorFlow, with standardised names."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from keras_bert_layers.checkpoints.families import BERT, Family
from keras_bert_layers.checkpoints.families.spec import Settings
from keras_bert_layers.checkpoints.pytorch import in_pytorch
from keras_bert_layers.checkpoints.tensors import StoredTensor, in_hdf5, in_safetensors
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.model_files import HUGGINGFACE_WEIGHTS
from keras_bert_layers.io.storage import read_json, reading

log = logging.getLogger(__name__)

BUFFERS = ("embeddings.position_ids", "embeddings.token_type_ids")  # constants, not weights
BODY = "embeddings|embeddings_project|emb_ln|encoder|transformer|layers|final_norm|pooler"
HEADS = r"predictions|seq_relationship|lm_head|vocab_\w+|(?:pre_)?classifier|qa_outputs"
# In `tf_model.h5`, the scopes that come before one of these differ from one file to the next.
_TF_NAME = re.compile(rf"(?:.*?/)??((?:{BODY}|{HEADS})/(?!.*tf_\w*(?:bert|electra)).*?)(?::0)?")


def read(
    folder: Path, family: Family = BERT, settings: Settings | None = None
) -> dict[str, StoredTensor]:
    settings = settings or {}
    tensors: dict[str, StoredTensor] = {}
    renames = family.renames(settings)
    for path in _files(folder):
        for stored_name, tensor in contents(path):
            name = standard_name(stored_name, family, renames)
            if not name or name.endswith(BUFFERS):
                continue
            # `tf_model.h5` repeats the embeddings under the masked-LM head.
            if not _same(tensors.setdefault(name, tensor), tensor):
                raise InputError(f"{path} holds two different tensors for {name}.")
    _merge_ties(tensors, folder, family, tied=settings.get("tie_word_embeddings", True))
    return tensors


def _merge_ties(tensors: dict[str, StoredTensor], folder: Path, family: Family, tied: bool) -> None:
    """Keep one copy of each tied tensor, and refuse a masked-LM head that is not tied."""
    decoder = next(iter(family.ties), "")
    has_head = decoder and any(name.startswith(decoder.rsplit(".", 2)[0]) for name in tensors)
    if has_head and not tied and decoder not in tensors:
        raise InputError(f"{folder} has tie_word_embeddings false; only a tied head is supported.")
    for copy, original in family.ties.items():
        twin = tensors.pop(copy, None)
        if not twin or _same(tensors.setdefault(original, twin), twin):
            continue
        if copy == decoder:
            raise InputError(
                f"{folder}: {copy} differs from {original}. "
                "Only a masked-LM head that is tied to the token table is supported."
            )
        log.warning("%s differs from %s. As in transformers, the first is used.", copy, original)
        tensors[original] = twin


def _same(first: StoredTensor, second: StoredTensor) -> bool:
    return first is second or np.array_equal(first.read(), second.read())


def _files(folder: Path) -> list[Path]:
    for whole in HUGGINGFACE_WEIGHTS:
        if (folder / whole).exists():
            return [folder / whole]
        index = folder / f"{whole}.index.json"
        if index.exists():
            with reading(index):
                shards = sorted(set(read_json(index)["weight_map"].values()))
                for name in shards:
                    if Path(name).name != name:
                        raise InputError(f"The shard {name} is outside the model's folder.")
            return [folder / name for name in shards]
    raise InputError(f"{folder / 'model.safetensors'} is a link to a file that is missing.")


def contents(path: Path) -> Iterator[tuple[str, StoredTensor]]:
    """Yield a file's tensors. TensorFlow's names and kernels are converted to PyTorch's."""
    read_file = {".h5": in_hdf5, ".bin": in_pytorch}.get(path.suffix, in_safetensors)
    for name, tensor in read_file(path).items():
        match = _TF_NAME.fullmatch(name)
        if match:
            name = match[1].replace("_._", ".").replace("/", ".")
            if name.endswith(".kernel"):
                tensor = _transposed(tensor)
        yield name, tensor


def standard_name(name: str, family: Family, renames: Mapping[str, str]) -> str:
    for old, new in renames.items():
        name = re.sub(f"^{old}", new, name)
    name = re.sub(r"\.(gamma|kernel|embeddings)$", ".weight", name)
    name = re.sub(r"\.beta$", ".bias", name)
    if "cls.predictions.bias" in family.ties.values():
        name = re.sub(r"^(?=(predictions|seq_relationship)\.)", "cls.", name)
    # A bare encoder's file has no prefix. Some families keep their pooler outside it.
    outside = (theirs.partition(".")[0] for theirs in family.weights["huggingface"].values())
    return re.sub(rf"^(?!({'|'.join(outside)})\.)(?=({BODY})\.)", f"{family.prefix}.", name)


def _transposed(tensor: StoredTensor) -> StoredTensor:
    return StoredTensor(tensor.shape[::-1], tensor.dtype, lambda: tensor.read().T)
