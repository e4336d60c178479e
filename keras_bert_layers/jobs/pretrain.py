"""Pretraining on a corpus, from scratch or from a checkpoint."""

import logging
import math
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from keras_bert_layers.checkpoints import load
from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.io.digests import digest, ends_digest
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.jobs.training import Plan, Recipe, Training
from keras_bert_layers.models.config import BertConfig
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.models.task_models import Pretrainer
from keras_bert_layers.tasks.pretrain import can_have_nsp
from keras_bert_layers.tasks.pretrain.examples import Sampler, examples
from keras_bert_layers.tasks.pretrain.records import is_record_file
from keras_bert_layers.tasks.pretrain.scores import score
from keras_bert_layers.tasks.pretrain.store import Store, find_corpus
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


def pretrain(
    corpus: Sequence[str],
    out: PathLike,
    recipe: Recipe,
    *,
    source: str | None = None,
    vocabulary: str | None = None,
    size: str | None = None,
    dev: Sequence[str] | None = None,
    nsp: bool = True,
    **options: Any,
) -> Row:
    """Returns the scores on `dev`, or the last training metrics. `options` are the sampler's."""
    if bool(source) == bool(vocabulary) or bool(vocabulary) != bool(size):
        afresh = f"{argument('vocabulary')} and {argument('size')} to start afresh"
        raise InputError(f"Give either {argument('source')} to continue, or {afresh}.")
    folder = place_of(out)
    files, dev_files = find_corpus(corpus, folder), find_corpus(dev, folder) if dev else []
    tokenized = files[0].is_dir()
    raw_dev = bool(dev_files) and not dev_files[0].is_dir()
    records = not tokenized and is_record_file(files[0])
    if not recipe.steps and (not recipe.epochs or records):
        for_text = f"for text, {argument('epochs')} will also do"
        raise InputError(f"Say how long to train with {argument('steps')}; {for_text}.")
    with Training(out, recipe) as training:
        with training.scope():
            stored: Any = source and load(
                source, revision=recipe.revision, lowercase=recipe.lowercase
            )
            model = _continued(stored, nsp) if stored else _new(vocabulary, size, nsp, recipe)
        # TFRecords are too large to read on each restart, but an earlier release knew them only so.
        whole = not records or training.folder.record.get("settings", {}).get("corpus")
        contents = {
            "corpus": Store(files).fingerprint if tokenized else digest(files) if whole else None,
            "records": ends_digest(files) if records else None,
            "vocabulary": digest([], model.tokenizer.get_config()),
            "model": source and weights_digest(model.encoder),
        }
        contents |= settings_of(model, "model")
        contents["heads"] = source and weights_digest(stored)
        finished = training.begin("pretrain", **contents, size=size, nsp=nsp, **options)
        if finished and not dev_files:
            return finished

        options["max_length"] = recipe.max_length
        reading = {name: options.pop(name, None) for name in ("encoding", "column")}
        make = partial(examples, model, **options)
        if tokenized:  # then the settings for reading are the held-out text's, or are refused
            batches = make(corpus=files, **({} if raw_dev else reading))
        else:
            prepared = cache(partial(make, corpus=files, store=folder / "corpus", **reading))
            training.workers.on_chief(lambda: prepared().max_length)
            own = records or training.workers.is_chief
            batches = prepared() if own else make(corpus=[folder / "corpus"])
        steps = recipe.steps or 0
        if recipe.epochs and isinstance(batches, Sampler):
            per_step = recipe.batch_size * batches.max_length
            steps = math.ceil(recipe.epochs * batches.store.size / per_step)

        rate = recipe.learning_rate or _usual_rate(model.encoder.config.hidden_size, bool(source))
        with tempfile.TemporaryDirectory() as scratch:
            as_text: Row = reading | {"store": scratch} if raw_dev else {}
            held_out = make(corpus=dev_files, **as_text) if dev else None
            if finished and held_out:
                return {"step": finished["step"]} | score(load(out), held_out, batches)
            results = training.fit(model, batches, Plan(steps, rate, batches.max_length))
            if held_out and training.workers.is_chief:
                results = {"step": steps} | score(model, held_out, batches)
        return training.save_model(model, results, keep_checkpoints=True)


def _usual_rate(width: int, continued: bool) -> float:
    if continued:
        return 1e-4 if width <= 512 else 3e-5
    return min(max(1e-3 * (128 / width) ** 1.3, 1e-4), 1e-3)


def _new(vocabulary: Any, size: Any, nsp: bool, recipe: Recipe) -> Pretrainer:
    changes: dict[str, Any] = {} if recipe.lowercase is None else {"lowercase": recipe.lowercase}
    tokenizer = Tokenizer.load(vocabulary, revision=recipe.revision, **changes)
    nsp = nsp and not tokenizer.template.two_separators
    config = BertConfig.named(size, vocab_size=len(tokenizer.vocabulary))
    return Pretrainer(Encoder(config, tokenizer, pooler=nsp), nsp=nsp)


def _continued(stored: Any, nsp: bool) -> Pretrainer:
    """The checkpoint's own heads where it has them. Pretrainer warns of any that are new."""
    source = stored.encoder.source
    if nsp and not can_have_nsp(stored.encoder):
        log.info("%s has no next sentence prediction, so the masked LM trains alone.", source)
        nsp = False
    if not isinstance(stored, Pretrainer):
        return Pretrainer(stored.encoder, nsp=nsp)
    return stored if stored.nsp == nsp else stored.with_nsp(nsp)
