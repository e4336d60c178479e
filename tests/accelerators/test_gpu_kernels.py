"""The Linux wheel registers its GPU kernels even where there is no GPU, so ops can be matched."""

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

import keras_bert_layers as kbl
from keras_bert_layers.serving.loader import read_graph
from tests.accelerators.steps import TASKS, step_of
from tests.serving.support import MODELS, small_model

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="a build without CUDA")

CONFIG = kbl.BertConfig(
    vocab_size=50, hidden_size=8, num_layers=2, num_heads=2, intermediate_size=8
)


def types_of(node, name):
    if name in node.attr:
        return [*node.attr[name].list.type] or [node.attr[name].type]
    return [a.default_value.type for a in op_def_registry.get(node.op).attr if a.name == name]


def runs_on_a_gpu(node):
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(
            set(types_of(node, limit.name)) <= set(limit.allowed_values.list.type)
            for limit in kernel.constraint
            if limit.allowed_values.list.type
        )
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
    )


def host_only(graph):
    """Each op with no GPU kernel for its types, and the names of those types."""
    functions = {f.signature.name: f.node_def for f in graph.library.function}
    nodes = [node for part in (graph.node, *functions.values()) for node in part]
    assert len(nodes) > 100
    found = set()
    for node in (n for n in nodes if n.op not in functions and not runs_on_a_gpu(n)):
        op = op_def_registry.get(node.op)
        codes = {arg.type for arg in (*op.input_arg, *op.output_arg)}
        codes |= {t for a in op.attr if "type" in a.type for t in types_of(node, a.name)}
        found.add((node.op, *sorted(tf.as_dtype(code).name for code in codes if code)))
    return found


def test_an_op_with_no_kernel_for_its_type_is_noticed():
    def graph(x):
        return [tf.math.cumsum(tf.cast(x, tf.int8)), *(x + n for n in range(60))]

    traced = tf.function(graph).get_concrete_function(tf.TensorSpec([3]))
    assert host_only(traced.graph.as_graph_def()) == {("Cumsum", "int32", "int8")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "precision", "algorithm"),
    [
        *((task, "float32", "adamw") for task in TASKS),
        *((task, "mixed_float16", "adamw") for task in ("classify", "tag", "pretrain")),
        *((task, "mixed_bfloat16", "lamb") for task in ("regression", "qa", "pretrain")),
        ("pretrain", "mixed_bfloat16", "muon"),
    ],
)
def test_every_op_of_a_step_has_a_gpu_kernel(task, precision, algorithm):
    step, batch = step_of(task, CONFIG, precision, algorithm=algorithm)
    traced = tf.function(step, autograph=False).get_concrete_function(batch)
    assert host_only(traced.graph.as_graph_def()) <= {("Const", "string")}  # an error's text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "precision"),
    [
        *((name, "float32") for name in MODELS),
        ("qa", "mixed_float16"),
        ("pretrain", "mixed_bfloat16"),
    ],
)
def test_an_export_leaves_only_text_and_indices_to_the_host(name, precision, exported, tmp_path):
    model, export = exported(name) if precision == "float32" else (small_model(name), None)
    export = export or kbl.export(model, tmp_path, precision=precision)
    left = host_only(read_graph(export).graph_def)
    with_floats = {op for op, *types in left if any("float" in dtype for dtype in types)}
    assert with_floats <= {"SaveV2", "RestoreV2", "RaggedTensorToTensor"}  # the last lists entities
    assert left, "the tokenizer runs on the host"
