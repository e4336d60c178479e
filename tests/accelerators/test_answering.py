"""Answering as on a GPU: wide passes, half precision, threads, and too little memory."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert_layers as kbl
from keras_bert_layers.devices import passes
from keras_bert_layers.devices.hardware import Device
from keras_bert_layers.inference import signatures
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.layers.lanes import fill_lanes
from tests.accelerators.answers import TASKS, model_of, overflowing, rows_for, share_that_agrees
from tests.helpers import NEWER, slow_except, small_encoder
from tests.serving.support import difference

CASES = [f"{task}:bert" for task in TASKS] + [f"embed:{family}" for family in NEWER]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Models are taken to lie on an old GPU, and a chunk has 50 rows."""
    monkeypatch.setattr(f"{Predictor.__module__}.device_of_model", lambda model: Device("GPU"))
    chunking = passes.chunking_for(Device("GPU"))._replace(rows=50, threads=4)
    monkeypatch.setattr(f"{Predictor.__module__}.chunking_for", lambda device: chunking)


def one_by_one(model, texts):
    return [model(model.tokenizer(text, special_tokens=False)).numpy()[0] for text in texts]


@settings(max_examples=25)
@given(st.lists(st.integers(1, 16), min_size=1, max_size=60), st.integers(1, 6), st.integers(1, 4))
def test_filled_lanes_never_overlap_and_leave_no_row_that_would_fit(lengths, lanes, rounds):
    lengths = np.array(sorted(lengths, reverse=True), "int32")
    taken, starts = (x.numpy() for x in fill_lanes(tf.constant(lengths), lanes, 16, rounds))
    used, counts = np.zeros((lanes, 16), int), np.bincount(starts // 16, minlength=lanes)
    for start, length in zip(starts, lengths[taken], strict=True):
        assert start % 16 + length <= 16
        used[start // 16, start % 16 : start % 16 + length] += 1
    assert used.max() == 1 and counts.max() <= rounds and taken[0] == 0
    if len(left := np.delete(lengths, taken)):
        assert np.all((counts == rounds) | (16 - used.sum(1) < left.min()))


def test_lanes_of_sentences_are_nearly_full():
    lengths = np.sort(np.random.default_rng(0).integers(6, 40, 1500))[::-1].astype("int32")
    taken, _ = fill_lanes(tf.constant(lengths), 256, 64, passes.ROWS_IN_LANE)
    assert lengths[taken].sum() > 0.95 * 256 * 64


@pytest.mark.parametrize(
    ("max_length", "packed", "count"),
    [(32, True, 3), (512, True, 5), (512, False, 7), (8192, True, 8)],
)
def test_a_model_has_a_handful_of_shapes(max_length, packed, count):
    shapes = passes.static_shapes(passes.GPU_SLOTS, max_length, packed)
    assert len(shapes) == count and shapes[0].lanes == 1 and shapes[-1].width == max_length
    assert max(shape.lanes * shape.width for shape in shapes) == passes.GPU_SLOTS


@pytest.mark.parametrize("case", slow_except(CASES, "embed:bert", sample=["qa:bert", "own:bert"]))
def test_half_precision_is_near_float32_and_leaves_the_model_as_it_was(case):
    task, family = case.split(":")
    model, rows = model_of(task, family), rows_for(task, 60)
    half = kbl.predict(model, **rows, precision="mixed_float16")
    exact = kbl.predict(model, **rows)
    assert share_that_agrees(half, exact, 2e-2) > 0.9 and half != exact
    assert {layer.dtype_policy.name for layer in model.layers[3:]} == {"float32"}


def test_a_gpus_passes_are_wide_and_its_answers_exact_and_in_order(as_on_a_gpu):
    model, texts = model_of("embed"), rows_for("embed", 230)["text"]
    found = [row["embedding"] for row in kbl.predict(model, texts)]
    assert Predictor.of(model).functions.run.slots == passes.GPU_SLOTS
    np.testing.assert_allclose(found[::10], one_by_one(model, texts[::10]), atol=1e-5)


def test_the_host_works_on_later_chunks_while_the_device_runs_one(as_on_a_gpu, monkeypatch):
    """No chunk's call ends before three others have begun theirs."""
    meeting, trace = threading.Barrier(4, timeout=20), signatures.Signatures._trace

    def traced(self, *given):
        function = trace(self, *given)

        def call(**texts):
            outputs = function(**texts)
            meeting.wait()
            return outputs

        return call

    monkeypatch.setattr(signatures.Signatures, "_trace", traced)
    assert len(kbl.predict(model_of("classify"), ["good tea"] * 400)) == 400


def short_of_memory(monkeypatch, most_slots):
    """Has every function fail whose passes have more slots. Gives the sizes that were traced."""
    trace, sizes = signatures.Signatures._trace, []

    def failing(**texts):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    def traced(self, *given):
        sizes.append(self.run.slots)
        return trace(self, *given) if self.run.slots <= most_slots else lambda **x: failing(**x)

    monkeypatch.setattr(signatures.Signatures, "_trace", traced)
    return sizes


def test_out_of_memory_passes_are_halved_and_no_row_is_lost(as_on_a_gpu, monkeypatch):
    rows = rows_for("tag", 230)
    expected = kbl.predict(model_of("tag"), **rows)
    sizes = short_of_memory(monkeypatch, 4096)
    assert difference(kbl.predict(model_of("tag"), **rows), expected) < 1e-5
    assert sizes == [16384, 8192, 4096]


def test_a_device_that_cannot_hold_one_row_says_so(as_on_a_gpu, monkeypatch):
    monkeypatch.setattr(passes, "GPU_SLOTS", 256)
    short_of_memory(monkeypatch, 0)
    with pytest.raises(kbl.InputError, match="too little free memory"):
        kbl.predict(model_of("embed"), ["tea", "snow"])


@pytest.mark.slow
def test_an_overflow_stops_and_names_the_precision_that_holds_it():
    model = overflowing()
    with pytest.raises(kbl.InputError, match="precision='mixed_bfloat16'"):
        kbl.predict(model, "tea", precision="mixed_float16")
    half = kbl.predict(model, "tea", precision="mixed_bfloat16")
    assert difference(half, kbl.predict(model, "tea")) < 2e-2


def test_a_precision_that_cannot_apply_is_refused(exported):
    model, export = exported("embed")
    with pytest.raises(kbl.InputError, match="must be one of float32"):
        kbl.predict(model, "tea", precision="half")
    with pytest.raises(kbl.InputError, match="This export computes in float32"):
        kbl.predict(export, "tea", precision="mixed_float16")


def test_parts_in_one_precision_are_not_resumed_in_another():
    model = model_of("embed")
    marks = [
        Predictor.of(model, precision=x).fingerprint() for x in (None, "float32", "mixed_float16")
    ]
    assert marks[0] == marks[1] != marks[2]


@pytest.mark.slow
def test_each_command_that_answers_takes_a_precision(tmp_path, kbl_command, monkeypatch):
    kbl.save(model_of("embed"), model := tmp_path / "model")
    pairs = tmp_path / "pairs.csv"
    pairs.write_text("query,pos\nwho left,the film\ngood tea,tea is good\nsnow,snow in oslo\n")
    used, runner_for = [], signatures.runner_for

    def noting(model, max_length, passes, **options):
        used.append((passes.precision, passes.compiled))
        return runner_for(model, max_length, passes, **options)

    monkeypatch.setattr(signatures, "runner_for", noting)
    half = "--precision", "mixed_bfloat16"
    kbl_command("predict", model, "tea", *half)
    kbl_command("evaluate", model, pairs, *half)
    kbl_command("mine", model, "--train", pairs, "--out", tmp_path / "mined.jsonl", *half)
    assert used == [("mixed_bfloat16", True)] * 3


@pytest.mark.slow
@pytest.mark.traced
def test_threads_that_ask_for_different_precisions_leave_the_model_in_float32():
    model = kbl.Embedder(small_encoder(num_layers=1))
    [expected] = one_by_one(model, ["good tea"])

    def embed(precision):
        return kbl.predict(model, "good tea", precision=precision)[0]["embedding"]

    precisions = ["mixed_float16", None, "mixed_bfloat16", "mixed_float16"]
    with ThreadPoolExecutor(len(precisions)) as pool:
        vectors = list(pool.map(embed, precisions))
    np.testing.assert_allclose(vectors[1], expected, atol=1e-5)
    np.testing.assert_allclose(vectors, [expected] * len(precisions), atol=0.1)
    np.testing.assert_array_equal(one_by_one(model, ["good tea"]), [expected])
