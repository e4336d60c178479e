"""Half precision and XLA. They are meant for GPUs, but their graphs also run on a CPU."""

import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.inspection import needs_xla, nodes_of
from keras_bert_layers.serving.loader import LoaderError, Request, read_graph
from tests.serving.support import difference, predicted, served, small_model

BATCHES = [Request("serving_default", {"text": ["Good tea.", "", "snow in Oslo " * 5]})]


def product_types(export):
    products = (node for node in nodes_of(read_graph(export)) if "MatMul" in node.op)
    return {tf.as_dtype(n.attr["T" if "T" in n.attr else "Ta"].type).name for n in products}


def test_both_options_are_off_by_default(exported):
    _, export = exported("embed")
    assert product_types(export) == {"float32"}
    assert not needs_xla(read_graph(export))


@pytest.mark.slow
@pytest.mark.parametrize(("half", "margin"), [("float16", 5e-3), ("bfloat16", 3e-2)])
def test_half_precision_computes_in_half_and_answers_nearly_the_same(
    exported, tmp_path, half, margin
):
    model, _ = exported("embed")
    export = kbl.export(model, tmp_path, precision=f"mixed_{half}")
    assert product_types(export) == {half}
    assert difference(served(export, BATCHES), predicted(model, BATCHES)) < margin


@pytest.mark.slow
def test_a_compiled_export_works_with_the_servers_flag_and_only_so(tmp_path):
    model = small_model("embed")
    export = kbl.export(model, tmp_path, max_length=32, xla=True)
    assert difference(served(export, BATCHES, xla=True), predicted(model, BATCHES)) < 1e-5
    with pytest.raises(LoaderError, match="XLA compilation disabled"):
        served(export, BATCHES)

    report = check(export)
    assert report["problems"] == []
    assert "--xla_gpu_compilation_enabled=true" in report["server_flags"]
