"""x86 and int8 exports. Whatever needs VNNI runs where there is some, and is imitated elsewhere."""

import functools
import json
import platform

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.inference import cpu, onednn
from keras_bert_layers.inference.manifest import MANIFEST, read_manifest
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.inspection import ops_of
from keras_bert_layers.serving.loader import LoaderError, Request, read_graph
from keras_bert_layers.tasks.pretrain.task import with_a_mask
from tests.helpers import KBL, VOCABULARY, WORDS, randomised, run, slow_except, small_encoder
from tests.serving.support import (
    MODELS,
    difference,
    forced,
    predicted,
    requests_for,
    run_batches,
    served,
    small_model,
)

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is for x86-64")

RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(WORDS.split(), RNG.integers(3, 25))) for _ in range(120)]
PAIRS = list(zip(TEXTS, TEXTS[::-1], strict=True))


@pytest.fixture
def vnni():
    if fault := cpu.fault_of((cpu.VNNI,)):
        pytest.skip(fault)


def gap_in(values):
    """The middle of the widest gap that leaves at least a sixth of the values on each side."""
    inner = np.sort(values)[len(values) // 6 : -len(values) // 6]
    return inner[np.diff(inner).argmax() :][:2].mean()


def varied(name):
    """A small model whose answers differ between texts, as some with random weights do not."""
    model = small_model(name)
    if name == "crf":
        forced(model, "classifier", [("tea", 1, 5)])
    elif name == "multi-label":
        bias = model.head["classifier"].bias
        bias.assign(bias - np.float32([gap_in(model(model.tokenizer(TEXTS))[:, 0]), 0, 0, 0]))
    elif name == "pretrain":  # each mask gets one of the last two tokens
        inputs = model.tokenizer([*map(with_a_mask, TEXTS)], special_tokens=True)
        places = np.argmax(inputs["token_ids"] == VOCABULARY.index("[MASK]"), axis=1)[:, None]
        logits = model(inputs | {"mask_positions": tf.constant(places, tf.int32)})["mlm_logits"]
        bias = model.named_weights()["mlm/bias"]
        rise = [10, 10 + gap_in(logits[:, 0, -2] - logits[:, 0, -1])]
        bias.assign(bias + np.pad(np.float32(rise), (len(VOCABULARY) - 2, 0)))
    return model


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    @functools.cache
    def make(name):
        texts = PAIRS if name in ("regression", "qa") else TEXTS
        base = tmp_path_factory.mktemp(name)
        return kbl.export(varied(name), base, precision="int8", calibrate=texts)

    return make


@pytest.mark.parametrize("activation", slow_except(["gelu", "gelu_tanh", "relu"], sample=["gelu"]))
def test_an_x86_export_answers_as_the_model_does(activation, tmp_path, monkeypatch):
    model = randomised(kbl.Pretrainer(small_encoder(activation=activation)))
    export = kbl.export(model, tmp_path, target="x86")
    assert {"_MklNativeFusedMatMul", "_MklLayerNorm"} <= ops_of(read_graph(export))
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")  # as on a CPU with AVX2 alone
    requests = requests_for(export)
    assert difference(served(export, requests), predicted(model, requests)) < 1e-4


@pytest.mark.slow
def test_check_knows_what_an_x86_export_needs(tmp_path):
    export = kbl.export(small_model("tag"), tmp_path, target="x86")
    report = check(export)
    assert (report["problems"], report["target"], report["needs"]) == ([], "x86", ["x86-64"])
    manifest = read_manifest(export) | {"target": "portable"}
    (export / MANIFEST).write_text(json.dumps(manifest))
    assert "_MklLayerNorm" in check(export)["problems"][0]


@pytest.mark.parametrize("fused", [{}, {"activation": "relu"}, {"as_bytes": (-50.0, 205.0)}])
@pytest.mark.parametrize("imitated", [False, True])
def test_a_product_of_bytes_is_numpys(fused, imitated, request):
    if not imitated:
        request.getfixturevalue("vnni")
    x, kernel = RNG.integers(0, 256, (5, 70)), RNG.integers(-127, 128, (70, 9))
    steps, bias = np.float32(RNG.uniform(1e-4, 1e-3, 9)), np.float32(RNG.normal(size=9))
    expected = (x @ kernel) * steps.astype(float) + bias
    expected = np.maximum(expected, 0) if "activation" in fused else expected
    expected = np.clip(np.rint(expected + 50), 0, 255) if "as_bytes" in fused else expected

    @tf.function(autograph=False)
    def multiply(x):
        product = onednn.imitated_byte_product if imitated else onednn.byte_product
        y = product(onednn.to_bytes(x), tf.constant(kernel, tf.int8), steps, bias, **fused)
        return tf.bitcast(y, tf.uint8) if "as_bytes" in fused else y

    np.testing.assert_allclose(multiply(tf.constant(x + 0.3, tf.float32)), expected, atol=1e-3)


@pytest.mark.parametrize(
    "name", slow_except(MODELS, sample=["classify", "crf", "qa", "pretrain", "embed"])
)
def test_every_task_agrees_with_float32_on_texts_that_it_never_saw(name, quantized):
    manifest = read_manifest(quantized(name))
    agreement = manifest["agreement"]
    assert (agreement["calibrated_on"], agreement["compared_on"]) == (60, 60)
    assert agreement["value"] > (0.999 if name == "embed" else 0.9)
    assert (manifest["precision"], manifest["needs"]) == ("int8", ["x86-64", "VNNI"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tag", "pretrain"])
def test_an_int8_export_passes_the_check(name, quantized, vnni):
    assert check(quantized(name))["problems"] == []


@pytest.mark.slow
def test_a_row_has_one_answer_whatever_its_batch(quantized, vnni):
    export, model = quantized("embed"), small_model("embed")
    batches = [TEXTS, *([text] for text in TEXTS[:20]), [*TEXTS[:20], "tea " * 300]]
    outputs = run_batches(export, [Request("serving_default", {"text": b}) for b in batches])
    together, *alone, beside_long = (output["embedding"] for output in outputs)
    np.testing.assert_allclose(np.concatenate(alone), together[:20], atol=1e-6)
    np.testing.assert_allclose(beside_long[:20], together[:20], atol=1e-6)
    assert (together * model(model.tokenizer(TEXTS))).numpy().sum(1).min() > 0.999


@pytest.mark.slow
def test_int8_weights_take_under_three_tenths_of_the_space(tmp_path):
    config = kbl.BertConfig.named("tiny", vocab_size=len(VOCABULARY) + 4000, max_positions=32)
    model = kbl.Embedder(kbl.Encoder(config, kbl.Tokenizer(VOCABULARY), pooler=False))
    export = kbl.export(model, tmp_path, precision="int8", calibrate=TEXTS[:16])
    stored = sum(file.stat().st_size for file in export.glob("variables/*"))
    assert stored < 0.3 * 4 * model.count_params()


@pytest.mark.slow
def test_a_users_own_model_with_a_block_used_twice_is_quantized(tmp_path):
    keras.utils.set_random_seed(0)
    ids = keras.Input((None,), dtype="int32", name="token_ids")
    block = kbl.EncoderBlock(2, 24, initializer_range=0.3)
    x = block(block(kbl.PositionSegmentEmbedding(len(VOCABULARY), 16)(ids)))
    pooled = keras.layers.GlobalAveragePooling1D()(x)
    model = keras.Model(ids, {"topics": keras.layers.Dense(3)(pooled), "states": x})
    options = {"tokenizer": kbl.Tokenizer(VOCABULARY), "max_length": 32}
    export = kbl.export(model, tmp_path, precision="int8", calibrate=TEXTS, **options)
    assert "_QuantizedMatMul" in ops_of(read_graph(export))
    assert 0.998 < read_manifest(export)["agreement"]["value"] < 1


@pytest.mark.slow
def test_texts_that_all_get_one_answer_stop_the_export(tmp_path):
    model = small_model("classify")
    model.head["classifier"].bias.assign(100 * np.eye(len(model.labels), dtype="float32")[0])
    with pytest.raises(kbl.InputError, match="one answer, so they cannot show whether int8 agrees"):
        kbl.export(model, tmp_path, precision="int8", calibrate=TEXTS)
    assert not [*tmp_path.iterdir()]


def test_poor_agreement_stops_the_export(tmp_path):
    """One loud column of the token table leaves no steps for the columns that matter."""
    model = small_model("embed")
    embedding = model.encoder.embedding
    loud = 1000 * np.eye(16, dtype="float32")[0]
    embedding.tokens.assign(embedding.tokens + loud)
    embedding.segments.assign(embedding.segments - loud)
    with pytest.raises(kbl.InputError, match=r"int8 agrees poorly with float32 \(mean cosine: 0"):
        kbl.export(model, tmp_path, precision="int8", calibrate=TEXTS)
    assert not [*tmp_path.iterdir()]


@pytest.mark.slow
@pytest.mark.parametrize("isa", ["AVX2", "AVX512_CORE"])
def test_a_cpu_without_vnni_is_refused_and_no_server_loads_there(isa, quantized, monkeypatch):
    export = quantized("classify")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", isa)  # for new processes
    for command in (("predict", export, "tea"), ("check", export)):
        assert "Use a CPU with VNNI" in run(KBL, *command, status=2).stderr
    with pytest.raises(LoaderError, match="Use a CPU with VNNI"):
        run_batches(export, [])


@pytest.mark.slow
def test_the_command_calibrates_on_a_training_file_and_scores_the_export(tmp_path, kbl_command):
    sentences = [text.split() for text in TEXTS]
    tags = [[{"oslo": "B-LOC", "who": "B-PER"}.get(word, "O") for word in x] for x in sentences]
    file = tmp_path / "entities.conll"
    with file.open("w") as lines:
        for words, own_tags in zip(sentences, tags, strict=True):
            print(*map("{}\t{}\n".format, words, own_tags), sep="", file=lines)
    keras.utils.set_random_seed(0)
    tagger = kbl.Tagger(small_encoder(), ["O", "B-LOC", "B-PER"])
    tagger.compile(kbl.optimizer(1e-2))
    tagger.fit(file, epochs=12, verbose=0)
    kbl.save(tagger, model := tmp_path / "model")
    assert kbl_command("evaluate", model, file)[0]["f1"] == 1

    flags = ("--precision", "int8", "--calibrate", file, "--out", export := tmp_path / "export")
    assert "1.0000 (entity F1" in "\n".join(kbl_command("export", model, *flags))
    if not cpu.fault_of((cpu.VNNI,)):
        assert kbl_command("evaluate", export, file)[0]["f1"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "`precision='int8'` and `calibrate=` go together"),
        ({"calibrate": TEXTS}, "is for int8 or half precision; give `precision=`"),
        ({"precision": "float32", "calibrate": TEXTS}, "in place of `precision='float32'`"),
        (
            {"precision": "int8_bfloat16", "calibrate": TEXTS, "target": "portable"},
            "int8_bfloat16 runs only on x86-64",
        ),
        ({"precision": "int8", "calibrate": TEXTS, "target": "portable"}, "only on x86-64"),
        ({"precision": "int8", "calibrate": ["tea", " "] * 50}, "too few distinct texts: 1"),
        (
            {"precision": "int8", "calibrate": [*TEXTS[:3], None]},
            "row 3: 'text' is null, not a text",
        ),
        ({"precision": "int8", "calibrate": TEXTS, "text": "body"}, "`text=` is for a file"),
        ({"target": "x86", "xla": True}, "is for GPUs"),
        ({"target": "x86", "precision": "mixed_float16"}, "is for GPUs"),
        ({"target": "arm"}, "one of portable, x86, gpu"),
        ({"target": "gpu", "precision": "int8", "calibrate": TEXTS}, "leave out `target='gpu'`"),
        ({"precision": "int8_bfloat16"}, "go together"),
        ({"warm_up": ["examples"]}, "needs `examples=True`"),
        (
            {"warm_up": ["pairs"]},
            "none of this export's signatures: serving_default, tokens, about",
        ),
        ({"pairs": True}, "does not suit a model that takes text"),
    ],
)
def test_arguments_that_cannot_be_meant_are_refused(options, message, tmp_path):
    with pytest.raises(kbl.InputError, match=message):
        kbl.export(small_model("embed"), tmp_path, **options)
    assert not list(tmp_path.iterdir())
