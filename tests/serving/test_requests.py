"""An export under concurrent requests in the C++ loader's session, and requests of pairs."""

import json
import sys

import pytest

import keras_bert_layers as kbl
from keras_bert_layers.inference.manifest import read_manifest
from keras_bert_layers.serving import loader
from keras_bert_layers.serving.loader import Request, read_graph, signatures_of
from tests.helpers import run, small_encoder
from tests.serving import clients
from tests.serving.support import (
    TEXTS,
    difference,
    place_tagger,
    run_batches,
    small_model,
)
from tests.serving.test_own_models import export_reporter

# Sixteen clients send each kind of request in turn. Prints what each kind got.
CLIENTS = """
import json, runpy, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np

script, export, names = sys.argv[1], sys.argv[2].encode(), json.loads(sys.argv[3])
module = runpy.run_path(script)
session = module["Session"](export, False)
texts = lambda *shape: np.full(shape, b"good tea", object)
KINDS = {
    "one": [texts(1), texts(1)],
    "empty": [texts(0), texts(0)],
    "many": [texts(21), texts(21)],
    "matrix": [texts(2, 2), texts(2, 2)],
    "scalar": [texts(), texts()],
    "uneven": [texts(2), texts(3)],
    "lopsided": [texts(9), texts(1)],
    "query": [texts(1), texts(9)],
    "bare query": [texts(), texts(4)],
    "no passages": [texts(1), texts(0)],
    "nested query": [texts(1, 9), texts(9)],
    "long query": [np.full(1, b"tea " * 10_000, object), texts(2000)],
}

def ask(kind):
    try:
        shapes = session.run(dict(zip(names["inputs"], KINDS[kind])), names["outputs"])["shape"]
    except module["Refused"]:
        return kind, "refused"
    return kind, len(shapes)

with ThreadPoolExecutor(16) as pool:
    print(json.dumps(list(pool.map(ask, [*KINDS, *["one"] * 6] * 30))))
"""


@pytest.mark.slow
def test_no_request_can_hang_or_fail_another(tmp_path):
    export = export_reporter(tmp_path, pairs=True, max_length=16)
    signature = signatures_of(read_graph(export))["serving_default"]
    names = {
        "inputs": [signature.inputs[key].name for key in ("text", "text_pair")],
        "outputs": {key: info.name for key, info in signature.outputs.items()},
    }
    output = run(sys.executable, "-c", CLIENTS, loader.SCRIPT, export, json.dumps(names)).stdout
    replies = json.loads(output)
    assert {(kind, rows) for kind, rows in replies} == {
        *[("one", 1), ("empty", 0), ("many", 21), ("scalar", 1)],
        *[("matrix", "refused"), ("uneven", "refused"), ("lopsided", "refused")],
        *[("query", 9), ("bare query", 4), ("no passages", 0)],
        *[("nested query", "refused"), ("long query", "refused")],
    }


@pytest.mark.slow
def test_a_timeout_fails_no_other_request(exported):
    found, _ = clients.ask(exported("crf")[1], "impatient", 1000)
    assert found["timed_out"] > 0 and found["others_failed"] == 0


@pytest.mark.slow
def test_lists_are_as_wide_as_their_own_request_needs(tmp_path):
    export = kbl.export(place_tagger(), tmp_path)
    texts = (["tea"], ["snow oslo", "tea"], ["snow oslo and snow oslo"])
    outputs = run_batches(export, [Request("serving_default", {"text": t}) for t in texts])
    assert [output["texts"].tolist() for output in outputs] == [
        [[b""]],
        [[b"snow oslo"], [b""]],
        [[b"snow oslo", b"snow oslo"]],
    ]


@pytest.mark.parametrize(
    "mark",
    [{"sbert_ce_default_activation_function": "torch.nn.Identity"}, {"sentence_transformers": {}}],
)
def test_a_cross_encoder_takes_pairs_by_default(mark, tmp_path):
    kbl.save(kbl.Classifier(small_encoder()), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["keras_bert_layers"]
    (tmp_path / "config.json").write_text(json.dumps(config | mark))
    assert kbl.load(tmp_path).pairs


def test_pairs_can_be_made_the_default_of_any_classifier(tmp_path):
    model = small_model("classify")
    export = kbl.export(model, tmp_path, pairs=True)
    signatures = read_manifest(export)["signatures"]
    assert signatures["serving_default"] == signatures["pairs"] == ["text", "text_pair"]
    rows = {"text": TEXTS, "text_pair": TEXTS[::-1]}
    assert difference(kbl.predict(export, **rows), kbl.predict(model, **rows)) < 1e-5
    assert not model.pairs


@pytest.mark.slow
def test_an_export_takes_one_query_with_many_passages(tmp_path):
    export = kbl.export(kbl.Classifier(small_encoder(), pairs=True), tmp_path)
    queries = (["good tea"], ["good tea"] * len(TEXTS))
    requests = [Request("serving_default", {"text": x, "text_pair": TEXTS}) for x in queries]
    once, repeated = run_batches(export, requests)
    assert len(set(repeated["score"].tolist())) > 1
    assert once["score"].tolist() == repeated["score"].tolist()
