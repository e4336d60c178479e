"""What pretraining and fine-tuning share: settings, `model.fit`, and the finished folder."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_bert_layers.backend import build_slots, keras
from keras_bert_layers.checkpoints import save
from keras_bert_layers.errors import InputError, TrainingError
from keras_bert_layers.fitting.batching import length_buckets
from keras_bert_layers.fitting.optimizers import optimizer
from keras_bert_layers.fitting.reporting import draw_curves
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.fitting.strategies import Workers, strategy
from keras_bert_layers.fitting.supervisor import Supervisor, Validation
from keras_bert_layers.storage import scratch_folder, sync
from keras_bert_layers.tasks.datasets import check_batch_size

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The flags of every training command. None leaves the choice to the job."""

    epochs: int | None = None
    steps: int | None = None
    batch_size: int = 32
    learning_rate: float | None = None
    warmup: float = 0.1
    weight_decay: float = 0.01
    optimizer: str = "adamw"
    max_length: int | None = None
    seed: int = 0
    precision: str = "float32"
    accumulate: int = 1
    lowercase: bool | None = None
    # These say where and how often, and may change when a run resumes.
    strategy: str = "auto"
    xla: bool = False
    checkpoint_every: int = 1000


class Training:
    """One run. Make it first, as a strategy must be; then build the model under `scope`."""

    def __init__(self, out: Path, recipe: Recipe) -> None:
        self.recipe = recipe
        self.folder = RunFolder(out)
        self.strategy = strategy(recipe.strategy)
        self.scope = self.strategy.scope
        self.workers = Workers(self.strategy)
        check_batch_size(recipe.batch_size, self.strategy)
        if recipe.xla and self.strategy.num_replicas_in_sync > 1 and not self._on_tpu:
            raise InputError("Keras cannot compile a step with XLA across several replicas.")
        keras.mixed_precision.set_global_policy(recipe.precision)
        keras.utils.set_random_seed(recipe.seed)

    def begin(self, task: str, **given: Any) -> dict[str, Any] | None:
        """Check the folder against these settings. Returns the results, if the run has finished."""
        settings = {"task": task} | given | asdict(self.recipe)
        for name in ("strategy", "xla", "checkpoint_every"):
            del settings[name]
        self.folder.check_settings(settings)
        if "results" in self.folder.record:
            log.info("The run in %s has already finished.", self.folder.path)
            return self.folder.record["results"]
        if self.workers.is_chief:
            self.folder.note(settings=settings)
        return None

    def fit(
        self,
        model: Any,
        examples: Any,
        *,
        steps: int,
        learning_rate: float,
        max_length: int,
        validation: Validation | None = None,
    ) -> dict[str, Any]:
        """Train from the last checkpoint to the end, and leave the best weights in the model."""
        recipe = self.recipe
        if self.folder.steps():  # the run keeps its schedule, even if our defaults have changed
            plan = self.folder.record["plan"]
            steps, learning_rate = plan["steps"], plan["learning_rate"]
        elif self.workers.is_chief:
            plan = {"steps": steps, "learning_rate": learning_rate, "max_length": max_length}
            self.folder.note(plan=plan)
        log.info(
            "%d steps of %d rows, at a peak rate of %g.", steps, recipe.batch_size, learning_rate
        )
        with self.scope():
            options = {"warmup": recipe.warmup, "weight_decay": recipe.weight_decay}
            recipe_optimizer = optimizer(
                learning_rate, steps, algorithm=recipe.optimizer, **options
            )
            compiled = recipe.xla and not self._on_tpu  # a TPU compiles by itself
            model.compile(recipe_optimizer, accumulate=recipe.accumulate, jit_compile=compiled)
            build_slots(model)
        model.training_steps.seed.assign(recipe.seed)

        supervisor = Supervisor(
            self.folder, self.workers, steps, recipe.checkpoint_every, validation
        )
        supervisor.resume(model)
        if not supervisor.finished:
            buckets = self._buckets(max_length)
            batches = examples.stream(recipe.batch_size, recipe.seed, supervisor.step, buckets)
            left = steps - supervisor.step
            try:
                with supervisor.watching():
                    model.fit(batches, steps_per_epoch=left, callbacks=[supervisor], verbose=0)
            except tf.errors.OpError as error:
                raise self._explained(error) from error

        history, best = supervisor.history, supervisor.best
        if self.workers.is_chief:
            draw_curves(self.folder.path / "curves.png", history["train"])
            if best and best["step"] != supervisor.step:
                log.info("Keeping the weights of step %d, which scored best.", best["step"])
                self.folder.restore(best["step"], model)
        return best or history["train"][-1]

    def finish(self, model: Any, results: dict[str, Any], keep_checkpoints: bool) -> dict[str, Any]:
        """Put the model's files in the run's folder. It is a model once `config.json` is there."""
        if self.workers.is_chief:
            with scratch_folder(self.folder.path) as scratch:
                save(model, scratch / "model")
                sync(scratch)
                for file in sorted(scratch.glob("model/*"), key=lambda f: f.name == "config.json"):
                    file.replace(self.folder.path / file.name)
            self.folder.note(results=results)
            self.folder.prune(self.folder.steps() if keep_checkpoints else ())
            log.info("Saved the model in %s.", self.folder.path)
        self.workers.gather(0)
        return results

    @property
    def _on_tpu(self) -> bool:
        return isinstance(self.strategy, tf.distribute.TPUStrategy)

    def _buckets(self, max_length: int) -> tuple[int, ...] | None:
        if self._on_tpu:
            return (max_length,)
        return length_buckets(max_length) if self.recipe.xla else None

    def _explained(self, error: tf.errors.OpError) -> Exception:
        cause = next((line for line in error.message.splitlines()[::-1] if line.strip()), "")
        if isinstance(error, tf.errors.ResourceExhaustedError):
            return TrainingError(f"Out of memory or disk; for memory, try --accumulate. {cause}")
        if isinstance(error, tf.errors.DataLossError):
            return InputError(f"A TFRecord file is cut off or corrupt. {cause}")
        if self.workers.several:
            return TrainingError(
                f"A worker failed. Restart them all to resume. {error.message[-400:]}"
            )
        return TrainingError(f"A step failed: {error.message[-800:]}")
