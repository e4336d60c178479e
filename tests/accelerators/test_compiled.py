"""What XLA is given for a GPU. Plain ops stand in for cuDNN, which `test_on_a_gpu.py` runs."""

import functools
import json
import logging
import re
import sys
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.devices import cudnn
from keras_bert_layers.devices.compiled_kernels import without_some_keys
from keras_bert_layers.devices.hardware import Device
from keras_bert_layers.fitting import steps
from keras_bert_layers.layers.dropout import Dropout, dropout_key
from keras_bert_layers.models.launches import launching
from keras_bert_layers.models.surgery import rebuild
from tests.fitting.test_lanes import CLASSES, TASKS, TEXTS, trained
from tests.helpers import NEWER, randomised, run, slow_except, small_encoder

H100 = Device("GPU", (9, 0))
FORWARD = "__cudnn$fmhaSoftmax", "__cudnn$fmhaScaleBiasSoftmax"
FULL_ROWS = {"text": ["tea " * size for size in (37, 38, 30, 38)], "labels": [0, 1, 0, 1]}


@pytest.fixture
def h100(monkeypatch):
    monkeypatch.setattr(steps, "device_of", lambda strategy: H100)
    monkeypatch.setattr(cudnn, "works", functools.cache(cudnn.works.__wrapped__))


def encoder_of(family, **changes):
    sizes = {"hidden_size": 24, "num_heads": 3, "dtype": "mixed_bfloat16"}
    return small_encoder(family=family, **NEWER.get(family, {}) | sizes | changes)


def hlo_of(model, columns, algorithm="adamw"):
    model.compile(kbl.optimizer(1e-3, steps=9, algorithm=algorithm), jit_compile=True, dropout=0.1)
    batch = next(iter(launching(model, {"x": kbl.dataset(model, **columns)})["x"]))
    step = tf.function(model.train_step, jit_compile=True, autograph=False)
    return step.experimental_get_compiler_ir(batch)("hlo")


def instructions(hlo):
    return Counter(re.findall(r"^\s*(?:ROOT )?\S+ = .*? ([a-z-]+)\(", hlo, re.M))


def calls(hlo):
    return Counter(re.findall(r'custom_call_target="(__cudnn[^"]+)"', hlo))


@pytest.mark.parametrize(
    "family", slow_except(["bert", "modernbert", "mpnet", "deberta-v2"], "bert")
)
def test_a_step_is_static_waits_for_nothing_and_no_block_scatters(family):
    long = {"text": ["tea " * 300, *TEXTS[1:]], "labels": CLASSES}  # so that windows are cut out
    hlo = hlo_of(kbl.Classifier(encoder_of(family, num_layers=3), 2), long)
    found = instructions(hlo)
    assert found["dot"] > 30 and "<=" not in hlo
    waiting = {"while", "conditional", "infeed", "outfeed", "send", "recv"}
    assert not found.keys() & {*waiting, "rng", "rng-bit-generator"}
    # The table of tokens, and any of positions. On the way to the head, the lanes become rows
    # again, and where it reads only [CLS], those slots are first counted.
    assert found["scatter"] == {"bert": 4, "mpnet": 4, "deberta-v2": 3, "modernbert": 2}[family]


def test_pretraining_scatters_only_into_its_embeddings_and_muon_batches_its_matmuls():
    model = kbl.Pretrainer(encoder_of("bert", num_layers=3, intermediate_size=40), nsp=False)
    hlo = hlo_of(model, {"text": ["tea is good. " * 90], "max_length": 32}, "muon")
    assert instructions(hlo)["scatter"] == 2
    grams = re.findall(r"= bf16\[3,24,24\]\S* dot\(", hlo)
    assert len(grams) == 5 * (4 * 2 + 1)  # five rounds on four shapes, of which one is square


@pytest.mark.parametrize(
    ("family", "columns", "target"),
    [
        ("bert", TASKS["classify"][1], FORWARD[1]),
        ("bert", FULL_ROWS | {"batch_size": 4}, FORWARD[0]),
        pytest.param("modernbert", TASKS["classify"][1], FORWARD[1], marks=pytest.mark.slow),
        pytest.param("gte", FULL_ROWS | {"batch_size": 4}, FORWARD[0], marks=pytest.mark.slow),
    ],
)
def test_every_block_is_one_fused_call_each_way_with_no_scores_beside_it(
    family, columns, target, h100, monkeypatch
):
    monkeypatch.setattr(cudnn, "works", lambda *shape: True)
    model = kbl.Classifier(encoder_of(family, num_layers=3), 2)
    hlo = hlo_of(model, columns)
    assert calls(hlo) == {target: 3, f"{target}Backward": 3}
    width = model.training_steps.shapes[0].width
    assert re.search(rf"\[\d+,3,{width},8\]", hlo)
    assert not re.search(rf"\[\d+,3,{width},{width}\]", hlo)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "changes"),
    [("mpnet", {}), ("bert", {"dtype": "float32"}), ("bert", {"num_heads": 2})],
    ids=["a learned bias", "float32", "heads of 12"],
)
def test_what_cudnn_cannot_express_stays_plain(family, changes, h100, monkeypatch):
    monkeypatch.setattr(cudnn, "works", lambda *shape: True)
    assert not calls(hlo_of(kbl.Classifier(encoder_of(family, **changes), 2), TASKS["classify"][1]))


@pytest.mark.slow
def test_float16_is_fused_too(h100, monkeypatch):
    monkeypatch.setattr(cudnn, "works", lambda *shape: True)
    model = kbl.Classifier(encoder_of("bert", dtype="mixed_float16"), 2)
    assert calls(hlo_of(model, TASKS["classify"][1])) == {FORWARD[1]: 2, f"{FORWARD[1]}Backward": 2}


def dimensions(left, right, left_batch):
    return {
        "lhs_contracting_dimensions": [left],
        "rhs_contracting_dimensions": [right],
        "lhs_batch_dimensions": left_batch,
        "rhs_batch_dimensions": [0, 2],
    }


@pytest.mark.parametrize("form", ["lengths", "bias"])
def test_the_calls_have_the_operands_and_settings_that_ran_on_an_h100(form):
    given = {"lengths": tf.TensorSpec([2], tf.int32), "bias": tf.TensorSpec([2, 1, 16, 16])}

    def gradients(x, more):
        with tf.GradientTape() as tape:
            tape.watch(x)
            heads = cudnn.attention(x, x, x, 0.25, **{form: more})
        return tape.gradient(heads, x)

    specs = tf.TensorSpec([2, 3, 16, 8], tf.bfloat16), given[form]
    graph = tf.function(gradients, autograph=False).get_concrete_function(*specs).graph
    forward, backward = (op for op in graph.get_operations() if op.type == "XlaCustomCallV2")

    def types(tensors):
        return [f"{x.dtype.name}{x.shape.as_list()}" for x in tensors]

    tokens, heads = "bfloat16[2, 16, 3, 8]", "bfloat16[2, 3, 16, 8]"
    sums, workspace = "float32[2, 3, 16]", "uint8[0]"
    bias = ["bfloat16[2, 1, 16, 16]"] if form == "bias" else []
    ends = ["int32[2]"] * 2 if form == "lengths" else []
    assert types(forward.inputs) == [tokens] * 3 + bias + ends
    assert types(forward.outputs) == [heads, sums, workspace]
    assert types(backward.inputs) == [*[tokens] * 3, sums, tokens, *bias, tokens, *ends]
    assert types(backward.outputs) == [heads] * 3 + [workspace]
    names = [op.get_attr("call_target_name").decode() for op in (forward, backward)]
    assert names == [FORWARD[form == "bias"], FORWARD[form == "bias"] + "Backward"]

    shared = {
        "algorithm": {
            "math_type": "TENSOR_OP_MATH",
            "is_cudnn_frontend": True,
            "workspace_size": 0,
        },
        "fmha_scale": 0.25,
        "intermediate_tensor_shape": {
            "element_type": "BF16",
            "dimensions": [2, 3, 16, 16],
            "layout": {"minor_to_major": [3, 2, 1, 0]},
            "is_dynamic_dimension": [False] * 4,
        },
        "is_flash_attention": True,
        "mask_type": "PADDING" if ends else "NO_MASK",
        "max_seg_per_batch": 1,
    }
    found = [json.loads(op.get_attr("backend_config")) for op in (forward, backward)]
    assert found[0]["cudnn_fmha_backend_config"] == shared | {
        "bmm1_dot_dimension_numbers": dimensions(3, 3, [0, 2]),
        "bmm2_dot_dimension_numbers": dimensions(3, 1, [0, 1]),
    }
    assert found[1]["cudnn_fmha_backend_config"] == shared | {
        "bmm1_grad_gemm1_dot_dimension_numbers": dimensions(2, 1, [0, 1]),
        "bmm1_grad_gemm2_dot_dimension_numbers": dimensions(3, 1, [0, 1]),
        "bmm2_grad_gemm1_dot_dimension_numbers": dimensions(2, 1, [0, 1]),
        "bmm2_grad_gemm2_dot_dimension_numbers": dimensions(3, 3, [0, 2]),
    }


def imitated_call(target, operands, results, settings):
    """The call's contract in plain ops. It leaves NaN at padding, and in a row of no tokens."""
    backward, operands = target.endswith("Backward"), list(operands)
    qkv = [tf.cast(x, tf.float32) for x in operands[:3]]
    length = qkv[0].shape[1]
    bias = tf.cast(operands[5 if backward else 3], tf.float32) if "Bias" in target else 0.0
    real = tf.ones(qkv[0].shape[:2], tf.bool)
    if settings["mask_type"] == "PADDING":
        real = tf.sequence_mask(operands[-1], length)
        bias = tf.where(real, 0.0, -np.inf)[:, None, None]
    with tf.GradientTape() as tape:
        tape.watch(qkv)
        scores = tf.einsum("blad,bmad->balm", *qkv[:2]) * settings["fmha_scale"] + bias
        output = tf.einsum("balm,bmad->blad", tf.nn.softmax(scores), qkv[2])
    found = tape.gradient(output, qkv, tf.cast(operands[4], tf.float32)) if backward else [output]
    found = [tf.transpose(tf.where(real[..., None, None], x, np.nan), (0, 2, 1, 3)) for x in found]
    return [tf.cast(x, tf.bfloat16) for x in found] + [tf.zeros(results[1].shape)] * (not backward)


AROUND_THE_CALL = {
    "lanes": ("bert", TEXTS),
    "lengths, with rows that fill up": ("bert", ["tea is " * 19 + x for x in "abcdefghijk"]),
    "windows": ("modernbert", ["tea is " * 150, *TEXTS[1:]]),
}


def update_error(family, texts):
    """How far compiled steps in bfloat16 are from float32's, over how far plain ones are."""
    model, columns = randomised(kbl.Classifier(encoder_of(family), 2)), {"labels": CLASSES}
    columns["text"] = texts
    expected = trained(rebuild(model, dtype="float32"), columns, run_eagerly=True)
    plain = trained(rebuild(model), columns, run_eagerly=True)
    model.encoder.remat = family == "modernbert"
    found = trained(model, columns, jit_compile=True)
    return np.linalg.norm(found - expected) / np.linalg.norm(plain - expected)


@pytest.mark.slow
@pytest.mark.parametrize("case", AROUND_THE_CALL)
def test_a_step_around_the_call_has_float32s_update(case, h100, monkeypatch):
    called = []
    monkeypatch.setattr(cudnn, "_call", lambda *x: called.append(x[0]) or imitated_call(*x))
    assert update_error(*AROUND_THE_CALL[case]) < 1.5
    in_step = 3 * 3 if case == "windows" else 2 * 2  # with remat, each block's forward call twice
    assert len(called) == in_step + 2 * cudnn.works.cache_info().currsize


def test_a_kernel_that_is_missing_or_wrong_gives_way_to_the_plain_one(h100, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "keras_bert_layers")
    if not tf.config.get_visible_devices("GPU"):
        assert not cudnn.works(8, 8, True, "bfloat16")
        assert "Attention runs in plain kernels, as cuDNN's failed on 8 tokens" in caplog.text
    monkeypatch.setattr(cudnn, "_call", imitated_call)
    assert cudnn.works(16, 8, False, "bfloat16")
    assert cudnn.works(16, 8, True, "float16")
    monkeypatch.setattr(cudnn, "_call", lambda *x: [1.1 * y for y in imitated_call(*x)])
    assert not cudnn.works(24, 8, False, "bfloat16")
    assert "its results are off by 0.1" in caplog.text


def test_the_hash_drops_its_share_and_neither_neighbours_nor_keys_go_together():
    @tf.function(jit_compile=True, autograph=False)
    def draw(seed, step):
        with dropout_key(seed, step):
            return [Dropout(0.1)(tf.ones((256, 1024)), training=True) for _ in range(2)]

    keys = [(0, 0), (0, 1), (1, 0), (0, 0)]
    *masks, first, second = (x.numpy() for key in keys for x in draw(*np.int64(key)))
    assert (first == masks[0]).all() and (second == masks[1]).all()
    assert_allclose(np.mean(masks, (1, 2)), 1, atol=0.003)
    assert_allclose(np.mean(np.equal(masks, 0), (1, 2)), 0.1, atol=0.003)
    shifted = [np.roll(first, 1, axis) for axis in (0, 1)]
    correlations = np.corrcoef([x.ravel() for x in (*masks, *shifted)])
    assert np.abs(correlations - np.eye(8)).max() < 0.01


def test_a_dropped_key_loses_its_whole_value_in_one_head():
    values = without_some_keys(tf.ones((9, 4, 50, 8)), lambda x: Dropout(0.2)(x, training=True))
    assert (np.ptp(values, axis=3) == 0).all() and np.ptp(values, axis=1).any()
    assert np.mean(values) == pytest.approx(1, abs=0.06)


@pytest.mark.slow
def test_a_run_compiles_once_and_a_model_of_ones_own_twice(tmp_path):
    script = sys.executable, "-m", "tests.accelerators.compilations", tmp_path
    printed = run(*script, XLA_FLAGS=f"--xla_dump_to={tmp_path}/dump --xla_dump_hlo_as_text").stdout
    once = dict.fromkeys(["finetune", "pretrain", "fit twice", "accumulating embedder"], 1)
    assert json.loads(printed.splitlines()[-1]) == once | {"own model": 2}


def test_short_steps_share_a_launch_unless_a_callback_watches_each(monkeypatch):
    model = kbl.Classifier(small_encoder(num_layers=1), 2)
    model.compile(jit_compile=True)
    data = kbl.dataset(model, text=TEXTS * 4, labels=CLASSES * 4, batch_size=2)

    def launches(*callbacks):
        given = launching(model, {"x": data, "callbacks": callbacks, "verbose": 0})
        launcher, batches, counts = model.train_function, iter(given["x"]), []
        launcher._run = lambda batch, count=1: counts.append(int(count)) or {"loss": 0}
        logs = [launcher(batches) for _ in range(2 * 22)]
        return counts, sum(map(bool, logs))

    assert launches(keras.callbacks.EarlyStopping()) == ([16, 6, 16, 6], 2)
    assert launches(keras.callbacks.TerminateOnNaN()) == ([1] * 44, 44)
