"""Pretraining on a corpus, from scratch or from a checkpoint."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from keras_bert_layers.backend import keras
from keras_bert_layers.checkpoints import load
from keras_bert_layers.data.corpus import are_documents, write_documents
from keras_bert_layers.data.memory import as_list
from keras_bert_layers.data.opening import is_file
from keras_bert_layers.data.types import Report, figure
from keras_bert_layers.errors import InputError, argument, refuse_unknown
from keras_bert_layers.fitting.batching import Batches
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.fitting.supervisor import Scores, Validation
from keras_bert_layers.io.digests import digest, ends_digest
from keras_bert_layers.io.model_files import PROVENANCE
from keras_bert_layers.io.places import PathLike, Place, lasting_folder, place_of
from keras_bert_layers.io.storage import optional_json, remove_folder
from keras_bert_layers.jobs import origins
from keras_bert_layers.jobs.overlap import Overlap, without_training_files
from keras_bert_layers.jobs.plans import Plan
from keras_bert_layers.jobs.recipes import (
    RECIPE_KEYWORDS,
    RECIPES,
    PretrainingOptions,
    Recipe,
    Settings,
)
from keras_bert_layers.jobs.shares import refuse_share_of_corpus
from keras_bert_layers.jobs.skeleton import Identity, Job, Setup
from keras_bert_layers.models.compiling import rate_for_lora
from keras_bert_layers.models.config import BertConfig
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.models.task_model import OurModel
from keras_bert_layers.models.task_models import Pretrainer
from keras_bert_layers.tasks.pretrain.examples import Sampler, examples
from keras_bert_layers.tasks.pretrain.options import MASK_RATE
from keras_bert_layers.tasks.pretrain.pairs import TooFewDocuments
from keras_bert_layers.tasks.pretrain.records import Records, is_record_file
from keras_bert_layers.tasks.pretrain.scores import BATCH_SIZE, CorpusScorer
from keras_bert_layers.tasks.pretrain.store import INDEX, Store, find_corpus
from keras_bert_layers.tasks.pretrain.task import can_have_nsp
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

CORPUS = "corpus"  # a folder in the run's, with the tokens of its text until it finishes
CLEAR_RISE = 0.05  # in the held-out loss, which also wavers by a little from one score to the next


def pretrain(
    corpus: object,
    out: PathLike,
    *,
    model: keras.Model | PathLike | None = None,
    vocab: PathLike | None = None,
    size: str | None = None,
    family: str | None = None,
    recipe: str | None = None,
    dev: object = None,
    nsp: bool = True,
    frequency_bias: bool | None = None,
    neighbour_start: bool | None = None,
    mask_rate: float | None = None,
    whole_words: bool = False,
    encoding: str | None = None,
    text: str | None = None,
    **settings: Any,
) -> Report:
    """Pretrain with masked LM and next sentence prediction, as `kbl pretrain` does.

    The same call again resumes.

    Args:
        corpus: files, folders or globs of text or TFRecords; what `kbl corpus` wrote; or a list
            of documents.
        out: the run's folder, which becomes the model's. Open it with `kbl.load`.
        model: to continue, a checkpoint's name or path; or a model, which is copied.
        vocab: to start afresh, the folder of a vocabulary.
        size: that of the new model, such as "tiny" or "base".
        family: that of the new model: "bert" or "modernbert".
        recipe: the defaults of other settings: "fast" for a new model, and "paper" to continue.
        dev: held-out text in the same forms, which chooses the best weights.
        nsp: False trains the masked LM alone.
        frequency_bias: start a new masked LM's bias at the log of each token's frequency.
        neighbour_start: start two heads of a new BERT's lower blocks at a token's neighbours.
        mask_rate: the share of the tokens that are masked.
        whole_words: mask all the pieces of a word together.
        encoding: the files'; by default detected.
        text: the name or number of the texts' column, in a table.
        **settings: the command's other flags as keywords, such as `steps` and `batch_size`.

    Returns:
        The `step` whose weights were kept, with their scores on `dev`; or without that, the last
        metrics of training.

    Example:
        >>> documents = ["Oolong is a tea. It is rolled and dried."]
        >>> kbl.pretrain(documents, out="oolong", model=encoder, nsp=False, steps=2)["step"]
        2
    """
    refuse_unknown(settings, RECIPE_KEYWORDS, "kbl.pretrain")
    asked = Recipe(**settings)
    options = PretrainingOptions(
        vocab=vocab,
        size=size,
        family=family,
        recipe=recipe,
        nsp=nsp,
        frequency_bias=frequency_bias,
        neighbour_start=neighbour_start,
        mask_rate=mask_rate,
        whole_words=whole_words,
    )
    continued = model is not None
    options.refuse_mixed_starts(asked, continued)
    refuse_share_of_corpus(dev)

    folder = place_of(out)
    train = Corpus.find(corpus, folder)
    held_out = None
    if dev is not None:
        held_out = Corpus.find(dev, folder).without(train)
    asked.require_length(has_epochs=not train.is_records)

    recipe = recipe or _usual_recipe(folder, continued)
    options = _with_defaults(options, recipe, continued, train)
    job = Pretraining(model, train, held_out, options, {"encoding": encoding, "column": text})
    return job.run(out, asked.with_defaults(RECIPES[recipe]))


@dataclass(frozen=True)
class Corpus:
    """Files of text or of TFRecords, or folders of tokens.

    Attributes:
        name: as it was given. Documents in memory have none, as a card must not quote them.
        overlap: for held-out text, how many of its files were left out as training files.
    """

    name: object
    files: list[Place]
    overlap: Overlap | None = None

    @classmethod
    def find(cls, given: object, out: Place) -> Self:
        sources = as_list([given] if is_file(given) else given)
        if not are_documents(sources):
            return cls(given, find_corpus(sources, out))
        written = write_documents(sources, lasting_folder() / "documents.jsonl")
        return cls(None, find_corpus([written], out))

    def without(self, train: "Corpus") -> Self:
        files, overlap = without_training_files(self.files, train.files)
        if not overlap.shared:
            return self
        return replace(self, files=files, overlap=overlap)

    @cached_property
    def is_tokenized(self) -> bool:
        return self.files[0].is_dir()

    @cached_property
    def is_records(self) -> bool:
        return not self.is_tokenized and is_record_file(self.files[0])

    def fingerprint(self) -> str:
        if self.is_tokenized:
            return Store(self.files).fingerprint
        if self.is_records:  # which are too large to read on each restart
            return ends_digest(self.files)
        return digest(self.files)


class Pretraining(Job):
    """The steps of `pretrain`. `reading` has the keywords that say how to read files of text."""

    extendable = True

    checkpoint: OurModel | None
    model: Pretrainer
    fingerprints: Settings
    examples: Sampler | Records
    scorer: CorpusScorer | None = None

    def __init__(
        self,
        source: object,
        train: Corpus,
        dev: Corpus | None,
        options: PretrainingOptions,
        reading: Settings,
    ) -> None:
        self.source = source
        self.train = train
        self.dev = dev
        self.options = options
        self.reading = reading

    def load(self) -> None:
        self.checkpoint = None
        if self.source is not None:
            self.checkpoint = self.training.open(self.source, self.recipe.revision)

    def read(self) -> None:
        """Take the corpus's fingerprint. It is tokenized only once the run has its folder."""
        if not self.train.is_records:
            self.fingerprints = {"corpus": self.train.fingerprint(), "records": None}
            return
        self.fingerprints = {"corpus": None, "records": self.train.fingerprint()}
        if self.training.folder.record.get("settings", {}).get("corpus"):
            # An earlier release began this run, and knew TFRecords by all their bytes.
            self.fingerprints["corpus"] = digest(self.train.files)

    def build(self) -> Pretrainer:
        with self.training.scope():
            if self.checkpoint is None:
                self.model = _new(self.options, self.recipe)
            else:
                self.model = _continued(self.checkpoint, self.options.nsp)
        if self.options.neighbour_start:
            self.model.encoder.start_at_neighbours()
        return self.model

    def identify(self) -> Identity:
        fingerprints = self.fingerprints | {
            "vocabulary": digest([], self.model.tokenizer.get_config()),
            "model": self.checkpoint and weights_digest(self.model.encoder),
            **settings_of(self.model, "model"),
            "heads": self.checkpoint and weights_digest(self.checkpoint),
        }
        names = "recipe", "size", "family", "nsp", "frequency_bias", "neighbour_start"
        choices = {name: getattr(self.options, name) for name in names}
        return Identity(
            task="pretrain",
            fingerprints=fingerprints,
            choices=choices | self._masking | self.reading,
            command="pretrain",
            sources={"base": self.checkpoint},
        )

    def set_up(self) -> Setup:
        self.examples = self._training_examples()
        plan = self.plan(self.examples.size, 1, self._usual_rate(), self.examples.max_length)
        fingerprint = self.fingerprints["corpus"] or self.fingerprints["records"]
        data = {"train": origins.of_data(self.train.name, self.examples.size, fingerprint)}
        held_out = self._dev_examples(self.dev) if self.dev else None
        self._announce(plan)
        if self.options.frequency_bias:
            self.model.start_from_frequencies(self.examples.stream(BATCH_SIZE, self.recipe.seed, 0))
        if self.dev is None or held_out is None:
            return Setup(examples=self.examples, plan=plan, data=data)

        fingerprint = self.dev.fingerprint()
        data["dev"] = origins.of_data(self.dev.name, held_out.size, fingerprint)
        self.scorer = CorpusScorer(self.model, held_out)
        checkpoint = self.checkpoint
        has_trained_heads = isinstance(checkpoint, Pretrainer) and checkpoint.nsp >= self.model.nsp
        validation = Validation(
            self.scorer.quick,
            lambda scores: "mlm_loss",
            every=_scored_every(plan.steps),
            data=fingerprint,
            scores_start=has_trained_heads,
            by_epoch=False,
        )
        overlap = self.dev.overlap
        return Setup(
            examples=self.examples, plan=plan, data=data, validation=validation, overlap=overlap
        )

    def report(self, best: Report) -> Report:
        folder = self.training.folder.path
        results = best
        if self.scorer and self.training.workers.is_chief:
            _warn_of_overfitting(self.training.history["dev"])
            step = _keep_better(self.model, best, folder, self.scorer.held_out)
            results = {"step": step} | self.scorer.final(self.examples)
        if not self.train.is_tokenized:  # the finished folder is for sharing, and tokens show text
            self.training.workers.on_chief(partial(remove_folder, folder / CORPUS, INDEX))
        return results

    def report_again(self, results: Report) -> Report:
        """Score the finished model on the dev text, which may be other than the run's own."""
        if self.dev is None:
            return results
        trained_on = self._training_examples(finished=True)
        held_out = self._dev_examples(self.dev)
        scores = CorpusScorer(load(self.training.folder.path), held_out).final(trained_on)
        if self.dev.overlap:
            scores |= self.dev.overlap.report()
        return {"step": results["step"]} | scores

    @property
    def _masking(self) -> Settings:
        return {"mask_rate": self.options.mask_rate, "whole_words": self.options.whole_words}

    def _training_examples(self, finished: bool = False) -> Sampler | Records:
        make = partial(examples, self.model, max_length=self.recipe.max_length, **self._masking)
        files = self.train.files
        if self.train.is_tokenized:
            if self.dev and not self.dev.is_tokenized:  # then `reading` is for the dev text
                return make(corpus=files)
            return make(corpus=files, **self.reading)  # which refuses any such keyword
        if finished:
            return make(corpus=files, store=self._scratch_folder(), **self.reading)
        store = self.training.folder.path / CORPUS
        prepare = cache(partial(make, corpus=files, store=store, **self.reading))
        self.training.workers.on_chief(lambda: prepare().max_length)
        if self.train.is_records or self.training.workers.is_chief:
            return prepare()
        return make(corpus=[store])

    def _dev_examples(self, dev: Corpus) -> Sampler | Records:
        log.info("Reading %s.", argument("dev"))
        keywords: Settings = {}
        if not dev.is_tokenized:
            keywords = self.reading | {"store": self._scratch_folder()}
        try:
            return examples(
                self.model, corpus=dev.files, max_length=self.recipe.max_length, **keywords
            )
        except TooFewDocuments as error:
            raise InputError(f"In {argument('dev')}: {error}") from error

    def _scratch_folder(self) -> Path:
        return Path(self.training.cleanup.enter_context(TemporaryDirectory()), CORPUS)

    def _usual_rate(self) -> float:
        width = self.model.encoder.config.hidden_size
        if self.checkpoint is not None:
            rate = 1e-4 if width <= 512 else 3e-5
            if self.recipe.lora:
                return rate_for_lora(rate)
            return rate
        if self.options.recipe == "fast":
            return 0.32 / width
        return min(max(1e-3 * (128 / width) ** 1.3, 1e-4), 1e-3)

    def _announce(self, plan: Plan) -> None:
        """Show each of the recipe's choices as the argument that would change it."""
        folder = self.training.folder
        settings = dict(self.training.settings)
        settings["learning_rate"] = plan.learning_rate
        if folder.steps():
            settings["learning_rate"] = folder.record["plan"]["learning_rate"]
        if settings["dropout"] is None:
            settings["dropout"] = self.model.encoder.config.dropout
        names = ["learning_rate", *RECIPES[settings["recipe"]]]
        if self.train.is_records:
            names.remove("mask_rate")
        shown = " ".join(argument(name, settings[name]) for name in names)
        log.info("The %s recipe: %s", settings["recipe"], shown)
        passes = plan.steps * self.recipe.batch_size / self.examples.size
        log.info("The run sees its corpus about %s times.", f"{float(f'{passes:.2g}'):,g}")


def _usual_recipe(out: Place, continued: bool) -> str:
    """Name the default recipe. A run that has begun keeps its own, at first always the paper's."""
    # `Training` refuses a bad folder, once it has joined any other workers, which would else wait.
    with suppress(InputError):
        folder = RunFolder(out)
        if folder.has_begun():
            return folder.record["settings"].get("recipe", "paper")
    return "paper" if continued else "fast"


def _with_defaults(
    options: PretrainingOptions, recipe: str, continued: bool, corpus: Corpus
) -> PretrainingOptions:
    """Fill in from the recipe what is not given. The default family is recorded as None."""
    usual = RECIPES[recipe]
    options = replace(options, recipe=recipe)
    if options.family == "bert":
        options = replace(options, family=None)
    if options.frequency_bias is None:
        options = replace(options, frequency_bias=usual["frequency_bias"] and not continued)
    if options.neighbour_start is None:  # ModernBERT's positions are relative from the start
        is_new_bert = not (continued or options.family)
        options = replace(options, neighbour_start=usual["neighbour_start"] and is_new_bert)
    if options.mask_rate is None:
        mask_rate = MASK_RATE if corpus.is_records else usual["mask_rate"]
        options = replace(options, mask_rate=mask_rate)
    return options


def _new(options: PretrainingOptions, recipe: Recipe) -> Pretrainer:
    assert options.vocab and options.size
    casing: Settings = {}
    if recipe.lowercase is not None:
        casing["lowercase"] = recipe.lowercase
    tokenizer = Tokenizer.load(options.vocab, revision=recipe.revision, **casing)
    family = options.family or "bert"
    config = BertConfig.named(options.size, vocab_size=len(tokenizer.vocabulary), family=family)
    nsp = options.nsp and config.design.nsp and not tokenizer.template.two_separators
    return Pretrainer(Encoder(config, tokenizer, pooler=nsp), nsp=nsp)


def _continued(checkpoint: OurModel, nsp: bool) -> Pretrainer:
    """Use the checkpoint's own heads where it has them. Pretrainer warns of any that are new."""
    source = checkpoint.encoder.source or "This model"
    if nsp and not can_have_nsp(checkpoint.encoder):
        log.info("%s has no next sentence prediction, so the masked LM trains alone.", source)
        nsp = False
    if not isinstance(checkpoint, Pretrainer):
        return Pretrainer(checkpoint.encoder, nsp=nsp)
    if checkpoint.nsp == nsp:
        return checkpoint
    return checkpoint.with_nsp(nsp)


def _scored_every(steps: int) -> int:
    """Score ten times in a run, but often enough in a long one, and cheaply in a short one."""
    return min(max(steps // 10, 50), 1000)


def _keep_better(model: Pretrainer, best: Report, folder: Place, held_out: Batches) -> object:
    """Return the step to report. If a run made longer scored better before, put that model back."""
    step = optional_json(folder / PROVENANCE).get("scores", {}).get("step")
    if step is None or model.encoder.has_lora:  # merged weights cannot go back under an adapter
        return best["step"]
    earlier = load(folder)
    if figure(CorpusScorer(earlier, held_out).quick(), "mlm_loss") >= figure(best, "mlm_loss"):
        return best["step"]
    log.warning("The run's earlier model, of step %d, still scores best, so it stays.", step)
    sources = earlier.named_weights()
    for path, weight in model.named_weights().items():
        weight.assign(sources[path].numpy())
    return step


def _warn_of_overfitting(dev: Sequence[Scores]) -> None:
    lowest = min(dev, key=lambda scores: scores["mlm_loss"], default=None)
    if lowest and dev[-1]["mlm_loss"] > lowest["mlm_loss"] + CLEAR_RISE:
        log.warning(
            "The held-out loss rose from %.3f at step %d to %.3f, so the model has begun to learn "
            "its corpus by heart. Give it more text, fewer steps, or some %s.",
            lowest["mlm_loss"],
            lowest["step"],
            dev[-1]["mlm_loss"],
            argument("dropout"),
        )
