"""A whole new task in one file, which the package knows only through the `Task` contract.

It counts a word: each token gets a weight, and the answer is their sum.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras, register
from keras_bert_layers.fitting.objectives import Objective, Term
from keras_bert_layers.fitting.supervisor import Supervisor
from keras_bert_layers.models.kinds import MODELS
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.loader import Request
from keras_bert_layers.tasks.entry import TASKS, TaskEntry
from keras_bert_layers.tasks.stored_head import StoredHead
from keras_bert_layers.tasks.task import Axis, Output, Scored, Task
from tests.files.test_columns import as_csv
from tests.helpers import small_encoder, weights_of
from tests.serving.support import difference, id_batch, run_batches


@dataclass(frozen=True, kw_only=True)
class Count(Task):
    name = "count"
    outputs: ClassVar = {"weights": Output((Axis.ROW, Axis.TOKEN, Axis.FEATURE), at_padding=-1)}
    directions: ClassVar = {"exact": "max"}
    stored = StoredHead(
        {"huggingface": {"weigher": "counter"}, "google": {"weigher": "cls/counter"}},
        identifying_weights=("weigher/kernel",),
    )

    unit: str = "cups"

    def build(self, body):
        return body.logits(1, "weigher")(body.states())

    def objective(self):
        return Counting()

    def finish(self, setup, outputs, prepared):
        return {self.unit: total(outputs["weights"], prepared.inputs)}

    def score(self, rows, predict):
        found = [round(row[self.unit]) for row in predict.stream(rows.records("text"))]
        return Scored({"exact": float(np.mean(np.equal(found, rows["target"])))})


@register
class Counter(TaskModel):
    TASK = Count


def total(weights, inputs):
    return tf.reduce_sum(weights[:, :, 0] * tf.cast(inputs["padding_mask"], tf.float32), axis=1)


class Counting(Objective):
    """Calls the model twice, and owns a weight: the log of the errors' variance."""

    def __init__(self):
        self.terms = {"count": Term(), "agreement": Term(weight=0.1)}
        self.variables = {"spread": keras.Variable(np.float32(0))}

    def counts(self, batch):
        return [tf.cast(tf.size(batch.targets), tf.float32)] * 2

    def sums(self, model, batch, training):
        first, second = (total(model(batch.inputs, training=training), batch.inputs) for _ in "12")
        spread = 0.01 * self.variables["spread"]
        errors = tf.square(first - batch.targets) * tf.exp(-spread) + spread
        return [(tf.reduce_sum(errors), 0.0), (tf.reduce_sum((first - second) ** 2), 0.0)], first


RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(["tea", "snow", "film"], RNG.integers(1, 7))) for _ in range(64)]
COUNTS = [text.count("tea") for text in TEXTS]


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(TASKS, Count.name, TaskEntry(Count, lambda: Count, "count a word"))
        patch.setitem(MODELS, Count.name, Counter)
        yield


@pytest.fixture(scope="module")
def trained():
    keras.utils.set_random_seed(0)
    model = Counter(small_encoder(num_layers=1), unit="pots")
    model.compile(kbl.optimizer(0.02, steps=200), accumulate=2)
    history = model.fit(kbl.dataset(model, text=TEXTS, labels=COUNTS).repeat(100), verbose=0)
    assert set(history.history) == {"loss", "count_loss", "agreement_loss"}
    return model


def test_it_learns_and_predicts(trained):
    assert [round(row["pots"]) for row in kbl.predict(trained, TEXTS)] == COUNTS
    assert trained.training_steps.objective.variables["spread"].numpy() < 0


@pytest.mark.parametrize(
    ("form", "name"), [("huggingface", "a"), ("google", "b"), ("keras", "c.keras")]
)
def test_it_saves_and_loads(form, name, trained, tmp_path):
    kbl.save(trained, tmp_path / name, format=form)
    loaded = kbl.load(tmp_path / name)
    assert type(loaded) is Counter and loaded.unit == "pots"
    np.testing.assert_equal(weights_of(loaded), weights_of(trained))


@pytest.mark.slow
def test_it_exports_with_its_declared_axes(trained, tmp_path):
    export = kbl.export(trained, tmp_path)
    assert check(export)["problems"] == []
    assert difference(kbl.predict(export, TEXTS), kbl.predict(trained, TEXTS)) < 1e-5
    ids = id_batch(rows=3, width=200)
    [outputs] = run_batches(export, [Request("tokens", ids)])
    expected = np.where(ids["padding_mask"][:, :, None], trained(ids), -1)
    np.testing.assert_allclose(outputs["weights"], expected, atol=1e-5)


def test_it_fine_tunes_from_a_file_with_its_objective_in_the_checkpoints(tmp_path, monkeypatch):
    kbl.save(small_encoder(num_layers=1), tmp_path / "start")
    (data := tmp_path / "train.csv").write_text(
        as_csv([("text", "label"), *zip(TEXTS, COUNTS, strict=True)])
    )
    recipe = {"dev": data, "epochs": 2, "checkpoint_every": 1}
    kept = {}

    def peek(self, logs=None):
        kept.update(safetensors.numpy.load_file(max(tmp_path.glob("run/*/*/state.safetensors"))))

    monkeypatch.setattr(Supervisor, "on_train_end", peek)
    best = kbl.finetune("count", tmp_path / "start", data, tmp_path / "run", **recipe)
    assert kbl.evaluate(tmp_path / "run", data) == {"exact": pytest.approx(best["exact"])}
    assert kept["weight/objective/spread"] != 0 and "m/objective/spread" in kept


def test_an_objective_can_forbid_splitting(monkeypatch):
    monkeypatch.setattr(Counting, "splittable", False)
    with pytest.raises(kbl.InputError, match="needs whole batches"):
        Counter(small_encoder()).compile(accumulate=2)
