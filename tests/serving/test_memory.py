"""What keeps a server small: one packed copy of each matrix, and kernels for few shapes."""

import platform
import re
from collections import Counter

import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.inference import cpu
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.instructions import variables
from keras_bert_layers.serving.loader import read_graph, signatures_of
from tests.helpers import VOCABULARY, randomised
from tests.serving import clients
from tests.serving.test_int8 import TEXTS
from tests.serving.test_own_models import answer, export_reporter

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is for x86-64")

OPTIONS = {
    "portable": ({}, ()),
    "x86": ({"target": "x86"}, ()),
    "bfloat16": ({"target": "x86", "precision": "mixed_bfloat16"}, (cpu.BFLOAT16,)),
    "int8": ({"precision": "int8", "calibrate": TEXTS}, (cpu.VNNI,)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIONS)
def test_each_matrix_is_packed_once_and_varied_requests_meet_few_shapes(
    name, tmp_path, monkeypatch
):
    options, needs = OPTIONS[name]
    if fault := cpu.fault_of(needs):
        pytest.skip(fault)
    # No count of tokens is rounded to 80, so a matrix with such a side holds weights.
    sizes = {"hidden_size": 80, "num_heads": 2, "intermediate_size": 208, "num_layers": 2}
    encoder = kbl.Encoder(
        kbl.BertConfig(vocab_size=len(VOCABULARY), **sizes), kbl.Tokenizer(VOCABULARY)
    )
    export = kbl.export(randomised(kbl.Embedder(encoder, pooling="cls")), tmp_path, **options)
    for key, value in (variables(name) | {"ONEDNN_VERBOSE": "1"}).items():
        monkeypatch.setenv(key, value)
    _, log = clients.ask(export, "varied", 500)

    def shapes(lines, kind):
        return Counter(line.split(",")[-2] for line in lines if f",exec,cpu,{kind}," in line)

    def packed(lines):
        found = shapes(lines, "reorder").items()
        return {s: n for s, n in found if re.fullmatch(r"(80|240|208|203)x(80|208|203)", s)}

    warm = log.index(clients.WARM)
    assert packed(log[warm:]) == {} and max(packed(log[:warm]).values(), default=2) == 2
    tokens = {int(re.match(r"mb(\d+)", shape)[1]) for shape in shapes(log, "inner_product")}
    assert 10 < len(tokens) <= 56 and min(tokens) > 1
    assert 10 < len(shapes(log, "matmul")) <= 220


@pytest.mark.slow
def test_rows_and_lengths_are_rounded_up_by_at_most_a_half(tmp_path):
    export = export_reporter(tmp_path)
    seen = [
        answer(export, *["tea " * words] * rows)["shape"][0] for rows, words in [(5, 31), (1, 255)]
    ]
    assert np.array(seen).tolist() == [[6, 48], [1, 320]]


def test_equal_signatures_name_the_same_tensors_and_so_share_their_kernels(exported):
    found = signatures_of(read_graph(exported("regression")[1]))
    assert found["pairs"] == found["serving_default"]
    found = signatures_of(read_graph(exported("classify")[1]))
    assert found["pairs"].outputs["label"].name != found["serving_default"].outputs["label"].name


@pytest.mark.slow
def test_the_check_gives_a_size_that_holds_a_varied_load(exported):
    _, export = exported("embed")
    memory = check(export)["memory_mb"]
    assert 100 < memory["libraries"] < memory["warmed_up"] <= memory["large_request"]
    assert memory["large_request"] <= memory["every_signature"] < memory["container"]
    found, _ = clients.ask(export, "varied", 4000)
    assert found["peak"] < memory["container"]
    assert found["sizes"][-1] - found["sizes"][4] < 25
