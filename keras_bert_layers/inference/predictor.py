"""Answering a stream of rows, with the signatures of a model or of an export."""

from __future__ import annotations

import copy
import itertools
import logging
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from keras_bert_layers.backend import HOST, keras, layers_within, tf
from keras_bert_layers.checkpoints import load
from keras_bert_layers.checkpoints.families import Naming
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Answer, Row, column_of
from keras_bert_layers.devices.exactness import exact_float32
from keras_bert_layers.devices.passes import Passes, chunking_for
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference import cpu
from keras_bert_layers.inference.loading import LoadedSignatures, load_signatures
from keras_bert_layers.inference.manifest import find_export, read_manifest
from keras_bert_layers.inference.mixed_rows import refuse_mixed_rows
from keras_bert_layers.inference.runner import TRACING
from keras_bert_layers.inference.signatures import OVERFLOW, Signatures, device_of_model
from keras_bert_layers.inference.streaming import chunks_of, in_threads
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import PathLike, Place
from keras_bert_layers.layers.base import set_untracked
from keras_bert_layers.layers.block import EncoderBlock
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.models.kinds import task_named
from keras_bert_layers.models.precision import check_precision
from keras_bert_layers.models.surgery import on_host
from keras_bert_layers.models.task_model import is_ours
from keras_bert_layers.tasks import lost_text
from keras_bert_layers.tasks.abilities import TakesWords, signature_for
from keras_bert_layers.tasks.pretrain.stored import STORED as PRETRAINING_HEADS
from keras_bert_layers.tasks.reply_size import TOO_LARGE
from keras_bert_layers.tasks.task import DEFAULT, Task, Tensors
from keras_bert_layers.text.tokenizer import Tokenizer, as_strings

log = logging.getLogger(__name__)

SAMPLED_ROWS = 32  # that an export answers, to show whether it can read a column


class Predictor:
    """Answers rows with a model's signatures, or with an export's."""

    def __init__(self, task: Task, functions: Signatures | LoadedSignatures) -> None:
        self.task = task
        self.functions = functions
        self.inputs = task.signatures()
        self.included: tuple[str, ...] = ()
        self.keeps_arrays = False

    def fingerprint(self) -> str:
        """Return a digest of all that decides the answers. The model's path is no part of it."""
        if isinstance(self.functions, LoadedSignatures):
            return digest([], [self.functions.fingerprint, list(self.inputs)])
        run = self.functions.run
        settings = settings_of(run.model, "model")
        facts = [weights_digest(run.model), settings, run.max_length, list(self.inputs)]
        if run.passes.precision not in (None, "float32"):
            facts.append(run.passes.precision)
        return digest([], facts)

    @classmethod
    def of(
        cls,
        model: keras.Model | PathLike,
        tokenizer: Tokenizer | None = None,
        max_length: int | None = None,
        precision: str | None = None,
    ) -> Predictor:
        """Return the predictor of a model, or of the checkpoint or export with this name."""
        check_precision(precision)
        if isinstance(model, str | Path):
            export = find_export(model)
            if export:
                if tokenizer or max_length:
                    raise InputError("An export's tokenizer and limits are fixed; export it again.")
                return cls._of_export(export, precision)
            model = load(model)
        if isinstance(model, Encoder) and tokenizer is None:
            paths = ("mlm/dense/kernel", "mlm/norm/scale", "mlm/bias")
            missing = ", ".join(Naming("huggingface", PRETRAINING_HEADS).names(*paths))
            raise InputError(
                f"{model.source or 'This encoder'} has no head to predict with: filling masks "
                f"needs {missing}. Fine-tune it, or for vectors wrap it in kbl.Embedder."
            )
        with TRACING:
            return cls._of_model(model, tokenizer, max_length, precision)

    @classmethod
    def _of_model(
        cls,
        model: keras.Model,
        tokenizer: Tokenizer | None,
        max_length: int | None,
        precision: str | None,
    ) -> Predictor:
        """Return the model's last predictor if nothing has changed, as tracing takes seconds."""
        task = getattr(model, "task", None)
        key = (id(tokenizer), max_length, precision, repr(task))
        last = _last_traced(model)
        if last and last.key == key and last.adapters == _adapters_of(last.blocks):
            on_host(model, last.model)  # if that model is a copy, it gets the present weights
            return last.predictor

        answering = on_host(model)
        passes = Passes.on(device_of_model(answering), precision)
        functions = Signatures(answering, tokenizer, max_length, passes=passes)
        if not is_ours(model):
            exact = functions
            if passes.compiled:
                exact = Signatures(answering, tokenizer, max_length, passes=Passes(passes.device))
            # The model may reject made-up values of its further inputs, and yet take the real ones.
            with suppress(tf.errors.InvalidArgumentError), exact_float32():
                refuse_mixed_rows(exact)

        predictor = cls(functions.task, functions)
        blocks = [layer for layer in layers_within(model) if isinstance(layer, EncoderBlock)]
        traced = _Traced(key, blocks, _adapters_of(blocks), answering, predictor)
        set_untracked(model, _predictor=lambda: traced)  # Keras would walk a tuple
        return predictor

    @classmethod
    def _of_export(cls, export: Place, precision: str | None) -> Predictor:
        manifest = read_manifest(export)
        if precision not in (None, manifest["precision"]):
            raise InputError(
                f"This export computes in {manifest['precision']}. Leave out "
                f"{argument('precision')}, or export its model again."
            )
        cpu.require(manifest["needs"], export)
        task = task_named(manifest["task"], manifest["options"])
        loaded = cls(task, load_signatures(export))
        # An earlier release wrote fewer signatures.
        stored = manifest["signatures"]
        loaded.inputs = {name: inputs for name, inputs in loaded.inputs.items() if name in stored}
        return loaded

    def with_prompt(self, name: str | None) -> Predictor:
        """Return a predictor that answers with this prompt. None asks for the model's default."""
        name = signature_for(self.task, name)
        if name == DEFAULT:
            return self
        if name not in self.inputs:
            raise InputError(f"This export has no signature {name}. Export its model again.")
        chosen = copy.copy(self)
        chosen.inputs = {name: self.inputs[name]}
        return chosen

    def including(self, *outputs: str) -> Predictor:
        """Return a predictor whose answers also have these outputs, if a signature gives them."""
        chosen = copy.copy(self)
        chosen.included = outputs
        return chosen

    def with_arrays(self) -> Predictor:
        """Return a predictor that leaves an `embedding` as an array, as a list is slow to make."""
        chosen = copy.copy(self)
        chosen.keeps_arrays = True
        return chosen

    def require_readable(self, rows: Rows) -> None:
        """Stop if the vocabulary lacks most of the text. An export is asked about a sample."""
        if isinstance(self.functions, Signatures):
            lost_text.require_readable(self.functions.setup.tokenizer, rows)
            return
        further = {name: rows[name][0] for name in self.task.columns()}
        for texts in lost_text.sampled_texts(rows, SAMPLED_ROWS):
            roles = self.inputs[DEFAULT]
            asked = (cast(Row, dict.fromkeys(roles, text) | further) for text in texts)
            flagged = sum("unreadable" in answer for answer in self.stream(asked))
            if flagged > lost_text.MOST_UNKNOWN * len(texts):
                raise InputError(
                    f"{rows.origin.name}: of {len(texts)} texts that were tried, {flagged} are "
                    "mostly unknown in this export's vocabulary. The model could not read most of "
                    "this text. Is it meant for this language?"
                )

    def stream(self, rows: Iterable[Row]) -> Iterator[Answer]:
        """Answer rows in order, holding only a few chunks of them at a time."""
        chunking = chunking_for(self.functions.device)
        asked, requests = itertools.tee(rows)
        chunks = chunks_of(self._as_requests(requests), chunking)
        chunks = map(self._trace_for, chunks)
        for replies in in_threads(self._replies, chunks, chunking.threads):
            for outputs in replies:
                yield from self.decode(outputs, asked)

    def _as_requests(self, rows: Iterator[Row]) -> Iterator[Row]:
        task = self.task
        if isinstance(task, TakesWords):
            return (task.request(row, self.inputs) for row in rows)
        return rows

    def _trace_for(self, chunk: list[Row]) -> list[Row]:
        """Trace a chunk's signature in the caller's thread, where errors can name flags."""
        self.functions[self._signature(chunk[0])]
        return chunk

    def _as_tensors(self, chunk: list[Row]) -> Tensors:
        further = self.task.columns()
        tensors = {}
        with tf.device(HOST):
            for name in chunk[0]:
                cells = column_of(chunk, name)
                if name in further:
                    tensors[name] = further[name].tensor(name, cells)
                else:
                    tensors[name] = as_strings(cells)
        return tensors

    def _replies(self, chunk: list[Row]) -> list[dict[str, np.ndarray]]:
        """Call a signature on some rows: all at once, or in halves if they are too large."""
        function = self.functions[self._signature(chunk[0])]
        inputs = self._as_tensors(chunk)
        try:
            with exact_float32():
                outputs = function(**inputs)
                return [{name: x.numpy() for name, x in outputs.items()}]
        except tf.errors.ResourceExhaustedError as error:
            if self.functions.halve_passes(function):
                log.info("The device ran out of memory, so its passes are made smaller.")
                return self._replies(chunk)
            if len(chunk) == 1:
                raise InputError(
                    "The device has too little free memory to answer one row. Stop what else "
                    f"uses it, or give a lower {argument('max_length')}."
                ) from error
        except tf.errors.InvalidArgumentError as error:
            if OVERFLOW in error.message:
                cure = argument("precision", "mixed_bfloat16")
                raise InputError(f"{OVERFLOW}. Use {cure}.") from error
            if TOO_LARGE not in error.message:
                raise
        middle = len(chunk) // 2
        return self._replies(chunk[:middle]) + self._replies(chunk[middle:])

    def decode(self, outputs: Mapping[str, np.ndarray], asked: Iterator[Row]) -> Iterator[Answer]:
        """Turn a signature's dense outputs into an answer for each of the next rows of `asked`."""
        columns: dict[str, np.ndarray | list[object]] = {}
        for name, x in outputs.items():
            if self.keeps_arrays and name == "embedding":
                columns[name] = x
            else:
                columns[name] = _as_list(x)
        flags = {name: columns.pop(name) for name in lost_text.FLAGS if name in columns}
        added = {name: columns[name] for name in self.included if name in columns}
        flagged = {name: x for name, x in flags.items() if any(x)}
        for number, values in enumerate(zip(*columns.values(), strict=True)):
            reply = dict(zip(columns, values, strict=True))
            answer = self.task.decode(reply, next(asked))
            for name, column in added.items():
                answer[name] = column[number]  # type: ignore[literal-required]
            for name, column in flagged.items():
                if column[number]:
                    answer[name] = True  # type: ignore[literal-required]
            yield answer

    def _signature(self, given: Iterable[str]) -> str:
        """Name the first signature that takes exactly these inputs."""
        for name, inputs in self.inputs.items():
            if set(inputs) == set(given):
                return name
        choices = [" and ".join(inputs) for inputs in dict.fromkeys(self.inputs.values())]
        found = " and ".join(given) or "nothing"
        raise InputError(f"This model takes {', or '.join(choices)}; it was given {found}.")


class _Traced(NamedTuple):
    """A model's last predictor, and what it was traced for."""

    key: Hashable
    blocks: list[EncoderBlock]
    adapters: list[int]
    model: keras.Model  # the one that answers, which may be a copy
    predictor: Predictor


def _last_traced(model: keras.Model) -> _Traced | None:
    if hasattr(model, "_predictor"):
        return model._predictor()
    return None


def _adapters_of(blocks: Iterable[EncoderBlock]) -> list[int]:
    return [id(block.adapter) for block in blocks]


def _as_list(array: np.ndarray) -> list[object]:
    """Convert an array to nested lists of Python values, with strings in place of bytes."""
    if array.dtype == object:
        decode = np.frompyfunc(bytes.decode, 1, 1)
        array = decode(array)
    return array.tolist()
