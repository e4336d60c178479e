"""Rows in lanes give the update of the plain batch, and cost about their own tokens."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.devices import choices, graph_kernels
from keras_bert_layers.fitting import shapes
from keras_bert_layers.fitting.shapes import Shape
from keras_bert_layers.layers.block import EncoderBlock
from keras_bert_layers.layers.lanes import Packing, first_fit
from keras_bert_layers.models.feeds import FEEDS, batches_of, plan_shapes
from keras_bert_layers.models.surgery import rebuild
from tests.data import data_path
from tests.helpers import (
    NEWER,
    TINY,
    WORDS,
    newer_encoder,
    published,
    randomised,
    slow_except,
    small_encoder,
)
from tests.reading import read_labelled

RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(WORDS.split(), size)) for size in (3, 40, 5, 9, 1, 14, 2, 4, 7, 7, 12)]
FIRST_WORDS = [[(0, len(text.split()[0]), "A")] for text in TEXTS]
CLASSES, TAGS = [0, 1] * 5 + [1], ["O", "B-A", "I-A"]


def two_heads(body):
    return kbl.MultiTask({"a": kbl.Classifier(body, 2), "b": kbl.Tagger(body, TAGS)})


TASKS = {
    "classify": (lambda body: kbl.Classifier(body, 2), {"text": TEXTS, "labels": CLASSES}),
    "windows": (
        lambda body: kbl.Classifier(body, 2, long_texts="windows", max_length=16),
        {"text": TEXTS, "labels": CLASSES},
    ),
    "tag": (lambda body: kbl.Tagger(body, TAGS), {"text": TEXTS, "entities": FIRST_WORDS}),
    "crf": (
        lambda body: kbl.Tagger(body, TAGS, head="crf"),
        {"text": TEXTS, "entities": FIRST_WORDS},
    ),
    "spans": (
        lambda body: kbl.Tagger(body, TAGS, head="spans"),
        {"text": TEXTS, "entities": FIRST_WORDS},
    ),
    "qa": (
        kbl.QuestionAnswerer,
        {"question": ["who"] * 11, "context": TEXTS, "answers": [(x.split()[0], 0) for x in TEXTS]},
    ),
    "embed": (kbl.Embedder, {"text": TEXTS, "text_pair": TEXTS[1:] + TEXTS[:1]}),
    "heads": (two_heads, {"text": TEXTS, "labels": {"a": CLASSES, "b": FIRST_WORDS}}),
    "pretrain": (
        lambda body: kbl.Pretrainer(body, nsp=False),
        {"text": TEXTS, "steps": 2, "max_length": 256},
    ),
}


def trained(model, columns, epochs=1, **options):
    """The losses and the weights after shuffled batches of 8 and 3."""
    model.compile(keras.optimizers.SGD(0.02), **options)
    data = kbl.dataset(model, batch_size=8, seed=3, **columns)
    losses = model.fit(data, epochs=epochs, verbose=0).history["loss"]
    return np.concatenate([np.log1p(losses), *(weight.ravel() for weight in model.get_weights())])


def plainly_trained(model, columns, **options):
    """With padding in every slot, and no compiler."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph_kernels, "SHORT_ROW", 1 << 30)
        return trained(rebuild(model, unpad=False), columns, run_eagerly=True, **options)


@pytest.fixture
def free_compiler(monkeypatch):
    monkeypatch.setattr(choices, "tokens_per_compilation", lambda *_: 0)


@pytest.fixture
def always_packed(monkeypatch):
    monkeypatch.setattr(graph_kernels, "SHORT_ROW", 0)
    monkeypatch.setattr(graph_kernels, "MOST_FILL", 2)


@settings(max_examples=30)
@given(st.lists(st.integers(0, 20), min_size=1, max_size=12))
def test_rows_go_longest_first_into_the_first_lane_with_room(lengths):
    lanes, expected = [[] for _ in lengths], [0] * len(lengths)
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        lane = next(n for n, slots in enumerate(lanes) if len(slots) + lengths[row] <= 20)
        expected[row] = 20 * lane + len(lanes[lane])
        lanes[lane] += [row + 1] * lengths[row]
    owners = [slots + [0] * (20 - len(slots)) for slots in lanes if slots] or [[0] * 20]

    [starts], [count] = first_fit(tf.constant([lengths]), 20)
    assert (starts.numpy().tolist(), count) == (expected, len(owners))
    assert Packing.of(starts, tf.constant(lengths), count, 20).owners.numpy().tolist() == owners


@pytest.mark.parametrize("task", TASKS)
def test_every_task_has_the_plain_update_in_lanes(task, always_packed):
    make, columns = TASKS[task]
    model = randomised(make(small_encoder()))
    expected = plainly_trained(model, columns)
    assert_allclose(trained(model, columns, run_eagerly=True), expected, atol=1e-5)


@pytest.mark.parametrize(
    "task", slow_except(TASKS, "tag", sample=["classify", "crf", "embed", "pretrain"])
)
def test_every_task_has_the_plain_update_in_compiled_lanes(task, monkeypatch):
    if task == "pretrain":  # whose rows are drawn, so that lanes need a second shape
        monkeypatch.setattr(choices, "tokens_per_compilation", lambda *_: 0)
    make, columns = TASKS[task]
    model = randomised(make(small_encoder()))
    expected = plainly_trained(model, columns)
    assert_allclose(trained(model, columns, jit_compile=True), expected, atol=1e-5)
    assert model.training_steps.shapes[0].lanes


@pytest.mark.parametrize(
    "case",
    slow_except(
        [*NEWER, *(f"{family}, compiled" for family in NEWER)],
        *NEWER,
        sample=["modernbert, compiled", "mpnet, compiled", "deberta-v2, compiled"],
    ),
)
def test_every_family_has_the_plain_update_in_lanes(case, always_packed):
    family, _, xla = case.partition(", ")
    model, columns = randomised(kbl.Classifier(newer_encoder(family), 2)), TASKS["classify"][1]
    expected = plainly_trained(model, columns)
    options = {"jit_compile": True} if xla else {"run_eagerly": True}
    assert_allclose(trained(model, columns, **options), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("xla", [False, True])
def test_long_rows_in_lanes_are_cut_into_windows_and_chunks_and_computed_again(xla):
    columns = {"text": ["tea is good " * 230, *TEXTS[1:]], "entities": [[], *FIRST_WORDS[1:]]}
    model = randomised(
        kbl.Tagger(newer_encoder("modernbert", max_positions=999), TAGS, max_length=999)
    )
    expected = plainly_trained(model, columns)
    model.encoder.remat = True
    assert_allclose(trained(model, columns, jit_compile=xla), expected, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("tag", {}),
        ("tag", {"accumulate": 3, "metrics": ["accuracy"]}),
        ("embed", {"accumulate": 3}),
        ("windows", {"steps_per_execution": 3}),
    ],
)
def test_two_shapes_and_uneven_pieces_give_the_plain_update(task, options, free_compiler):
    make, columns = TASKS[task]
    columns = {name: values + values[2:] * 2 for name, values in columns.items()}
    if task == "embed":
        columns["text_pair"] = [f"tea {number}" for number in range(len(columns["text"]))]
    model = randomised(make(small_encoder(num_layers=1)))
    plain = {key: options[key] for key in options.keys() & {"metrics"}}
    expected = plainly_trained(model, columns, epochs=3, **plain)
    assert_allclose(trained(model, columns, 3, jit_compile=True, **options), expected, atol=1e-5)
    assert len(model.training_steps.shapes) == 2


@pytest.mark.parametrize("family", ["modernbert", "deberta-v2"])
def test_long_rows_that_stay_in_their_own_lanes_have_the_plain_update(family):
    texts = ["tea is good " * size for size in (200, 150, 199, 120)]
    columns = {"text": texts, "labels": CLASSES[:4]}
    model = kbl.Classifier(newer_encoder(family, max_positions=999), 2, max_length=999)
    expected = plainly_trained(randomised(model), columns)
    assert_allclose(trained(model, columns, run_eagerly=True), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("xla", [False, True])
def test_remat_in_lanes_draws_the_same_masks_again(xla):
    columns = {"text": ["tea is good " * 190, *TEXTS[1:]], "labels": CLASSES}
    encoder = newer_encoder("modernbert", max_positions=999, num_layers=2)
    model, found = randomised(kbl.Classifier(encoder, 2, max_length=999)), []
    for remat in (False, True):
        copy = rebuild(model, remat=remat)
        keras.utils.set_random_seed(0)
        found.append(trained(copy, columns, jit_compile=xla, dropout=0.3))
    assert_allclose(*found, atol=1e-5)


def test_a_piece_with_no_rows_changes_nothing(always_packed):
    model, columns = randomised(kbl.Classifier(small_encoder(), 2)), TASKS["classify"][1]
    expected = plainly_trained(model, columns)
    assert_allclose(trained(model, columns, run_eagerly=True, accumulate=4), expected, atol=1e-5)


def with_holes():
    """Data that has no plan, with padding before and among its tokens, and an empty row."""
    real = RNG.random((6, 24)) < 0.8
    real &= np.arange(24) < np.array([[24], [5], [3], [0], [9], [7]])
    x = {"token_ids": RNG.integers(5, 50, (6, 24)), "segment_ids": np.zeros((6, 24))}
    x |= {"padding_mask": real, "mask_positions": np.tile([2, 1, 2, 0], (6, 1))}
    y = np.where(real[:, [2, 1, 2, 0]], 7, -100)
    return tf.nest.map_structure(np.int32, (x, {"mlm_logits": y}))


@pytest.mark.parametrize("xla", slow_except([False, True], False))
def test_a_users_own_batch_has_the_plain_update_in_lanes(xla, always_packed):
    model, batch = randomised(kbl.Pretrainer(small_encoder(), nsp=False)), with_holes()
    plain = rebuild(model, unpad=False)
    plain.compile(keras.optimizers.SGD(0.1), run_eagerly=True)
    model.compile(keras.optimizers.SGD(0.1), jit_compile=xla)
    assert_allclose(model.train_on_batch(*batch), plain.train_on_batch(*batch), atol=1e-5)
    for found, expected in zip(model.get_weights(), plain.get_weights(), strict=True):
        assert_allclose(found, expected, atol=1e-5)


def test_one_long_row_among_short_ones_takes_two_lanes_without_xla(monkeypatch):
    seen, transform = [], EncoderBlock.transform

    def noted(block, x, positions, *more):
        seen.append((len(x), *positions.layout.mask.shape))
        return transform(block, x, positions, *more)

    monkeypatch.setattr(EncoderBlock, "transform", noted)
    model = kbl.Classifier(small_encoder(num_layers=1), 2)
    model.compile(run_eagerly=True)
    model.fit(["tea " * 398] + ["tea"] * 31, [0, 1] * 16, verbose=0)
    assert seen == [(400 + 31 * 3, 2, 400)]


def planned(model, steps, **columns):
    model.compile(jit_compile=True)
    feed = FEEDS[kbl.dataset(model, **columns)]
    return feed, plan_shapes(model, feed, 0, steps)


def test_one_long_row_gets_a_shape_of_its_own_in_a_run_that_repays_it():
    model, texts = kbl.Classifier(small_encoder(), 2), ["tea " * 398] + ["tea"] * 3199
    columns = {"text": texts, "labels": [0, 1] * 1600}
    assert planned(model, 100, **columns)[1] == (Shape(400, 400, 2),)
    model = kbl.Classifier(small_encoder(hidden_size=256, intermediate_size=1024, num_layers=4), 2)
    assert planned(model, 1000, **columns)[1] == (Shape(8, 8, 16), Shape(400, 400, 2))


def test_full_rows_are_not_packed_and_buckets_name_the_lengths():
    model, columns = kbl.Classifier(small_encoder(), 2), {"labels": [0, 1] * 16}
    assert planned(model, 9, text=["tea " * 13] * 32, **columns)[1] == (Shape(16, 16, None),)
    found = planned(model, 9, text=["tea " * 13] * 32, buckets=(8, 30, 64), **columns)[1]
    assert found == (Shape(30, 30, 16),)


def test_a_batch_that_does_not_fit_its_plan_stops_the_run():
    model = kbl.Classifier(small_encoder(), 2)
    feed, [shape] = planned(model, 1, text=TEXTS, labels=CLASSES)
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not fit its plan"):
        next(iter(batches_of(model, feed, 0, [shape._replace(lanes=shape.lanes - 1)])))


def test_an_epoch_of_sst2_has_one_shape_and_a_quarter_of_the_padding():
    texts = read_labelled(data_path("sst2/train.tsv"))["text"][:6400]
    model = kbl.Classifier(published(kbl.load, TINY).encoder, 2)
    feed, [shape] = planned(model, 200, text=texts, labels=[0] * len(texts))
    batches = [shapes.batch_of(data) for data in batches_of(model, feed, 0, [shape]).take(200)]
    assert {tuple(batch.packing.owners.shape) for batch in batches} == {
        (1, shape.lanes, shape.width)
    }
    tokens = sum(np.sum(batch.inputs["padding_mask"]) for batch in batches)
    assert sum(np.count_nonzero(batch.packing.owners) for batch in batches) == tokens
    assert 200 * shape.lanes * shape.width - tokens < (200 * 32 * shape.length - tokens) / 4
