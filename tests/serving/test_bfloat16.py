"""bfloat16 on x86. Whatever needs it runs where there is some, and is imitated elsewhere."""

import platform

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.inference import cpu
from keras_bert_layers.inference.manifest import read_manifest
from keras_bert_layers.inference.packed import Packed
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.inference.signatures import Signatures
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.inspection import nodes_of
from keras_bert_layers.serving.instructions import instructions
from keras_bert_layers.serving.loader import LoaderError, Request, read_graph
from tests.helpers import KBL, randomised, run, slow_except, small_encoder
from tests.serving.support import MODELS, run_batches, small_model
from tests.serving.test_int8 import TEXTS

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is for x86-64")

HALF = {"target": "x86", "precision": "mixed_bfloat16"}


@pytest.fixture
def bfloat16():
    if fault := cpu.fault_of((cpu.BFLOAT16,)):
        pytest.skip(fault)


@pytest.fixture(scope="module")
def embedder():
    return randomised(kbl.Embedder(small_encoder(), normalize=True))


@pytest.fixture(scope="module", params=["bfloat16", "int8"])
def export(request, embedder, tmp_path_factory):
    int8 = {"precision": "int8_bfloat16", "calibrate": TEXTS}
    options = HALF if request.param == "bfloat16" else int8
    return kbl.export(embedder, tmp_path_factory.mktemp("half"), **options)


def cosines(model, vectors):
    return np.sum(vectors * model(model.tokenizer(TEXTS)).numpy(), axis=1)


def test_the_imitation_is_near_the_model_and_not_equal_to_it(embedder):
    signatures = Signatures(embedder, kernels=Packed("bfloat16", imitated=True))
    rows = Predictor(signatures.task, signatures).stream({"text": text} for text in TEXTS)
    assert 0.998 < cosines(embedder, np.array([row["embedding"] for row in rows])).mean() < 0.999999


@pytest.mark.slow
def test_attention_is_in_bfloat16_and_no_guard_reads_a_clock(export):
    nodes = nodes_of(read_graph(export))
    scores = {n.attr["T"].type for n in nodes if n.op == "_MklFusedBatchMatMulV2"}
    assert scores == {tf.bfloat16.as_datatype_enum}
    assert "Timestamp" not in {node.op for node in nodes}
    assert read_manifest(export)["needs"][-1] == "bfloat16"
    assert "--gpus" not in instructions(export)


@pytest.mark.slow
def test_the_manifest_and_errors_name_the_precision_that_was_asked_for(export):
    manifest = read_manifest(export)
    asked = "int8_bfloat16" if cpu.VNNI in manifest["needs"] else "mixed_bfloat16"
    assert manifest["precision"] == asked
    with pytest.raises(kbl.InputError, match=f"This export computes in {asked}\\."):
        kbl.predict(export, "tea", precision="float32")


@pytest.mark.slow
def test_it_answers_nearly_as_the_model_does_alone_and_in_a_batch(export, embedder, bfloat16):
    batches = [Request("serving_default", {"text": x}) for x in (TEXTS, *([t] for t in TEXTS))]
    together, *alone = (outputs["embedding"] for outputs in run_batches(export, batches))
    assert cosines(embedder, together).mean() > 0.998
    assert cosines(embedder, np.concatenate(alone)).mean() > 0.998
    assert check(export)["problems"] == []


@pytest.mark.slow
@pytest.mark.parametrize("isa", ["AVX2", "AVX2_VNNI", "AVX512_CORE_VNNI"])
def test_a_cpu_without_bfloat16_is_refused_and_no_server_loads_there(isa, export, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", isa)  # for new processes
    with pytest.raises(LoaderError, match="bfloat16"):
        run_batches(export, [])
    if read_manifest(export)["precision"] != "int8_bfloat16":
        assert "no fast bfloat16 kernel" in run(KBL, "predict", export, "tea", status=2).stderr


@pytest.mark.parametrize(
    "name",
    slow_except(
        [name for name in MODELS if name != "embed"],
        sample=["regression", "tag", "spans", "windows"],
    ),
)
def test_every_task_is_compared_with_float32_and_stores_half_the_bytes(name, tmp_path):
    export = kbl.export(small_model(name), tmp_path, **HALF)
    assert 0.998 < read_manifest(export)["agreement"]["value"] <= 1
    stored = tf.train.load_checkpoint(str(export / "variables" / "variables"))
    shapes, types = stored.get_variable_to_shape_map(), stored.get_variable_to_dtype_map()
    assert [types[key] for key in shapes if shapes[key] == [16, 48]] == [tf.bfloat16]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "calibrate"), [("embed", None), ("embed", TEXTS), ("qa", None)])
def test_poor_agreement_stops_the_export(name, calibrate, tmp_path):
    """A large value in the token table, which the segments take away, swallows the small ones."""
    model = small_model(name)
    embedding = model.encoder.embedding
    embedding.tokens.assign(embedding.tokens + 1000)
    embedding.segments.assign(embedding.segments - 1000)
    with pytest.raises(kbl.InputError, match="bfloat16 agrees poorly with float32"):
        kbl.export(model, tmp_path, calibrate=calibrate, **HALF)
    assert not [*tmp_path.iterdir()]
