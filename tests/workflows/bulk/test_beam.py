"""Bulk work as Beam pipelines. Those with servers or other processes get a network of their own."""

import json
import sys
from collections import Counter
from unittest import mock

import pytest

import keras_bert_layers as kbl
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.tasks.pretrain import tokenizing
from keras_bert_layers.workflows.bulk import job as bulk
from keras_bert_layers.workflows.bulk.pipeline import LOCAL_RUNNER
from tests.fitting.cluster import private_network
from tests.fitting.support import weights
from tests.helpers import run, slow_except
from tests.serving.support import difference
from tests.shortcuts import AS_THIS_PROCESS
from tests.workflows.bulk.support import answers_in, contents

beam = pytest.importorskip("apache_beam")
RETRYING = "--runner=BundleBasedDirectRunner"

# Runs each command, with small pieces. It notes which process finished each, and on Dask it first
# starts a scheduler and two workers.
IN_PIECES = """
import contextlib, json, os, sys
from keras_bert_layers.cli import main
from keras_bert_layers.workflows.bulk import pipeline
from keras_bert_layers.workflows.bulk import job as bulk
from keras_bert_layers.tasks.pretrain import tokenizing

def noting(split, finish, *rest, run=pipeline.run_pipeline, notes=sys.argv[2]):
    def noted(piece, tick):
        finish(piece, tick)
        with open(notes, "a") as file:
            print(type(finish.__self__).__name__, os.getpid(), file=file)
    run(split, noted, *rest)

if __name__ == "__main__":
    bulk.PART_ROWS, tokenizing.SHARD_CHARACTERS, tokenizing.SMALL_FILE = 10, 500, 1000
    pipeline.run_pipeline = noting
    with contextlib.ExitStack() as stack:
        options = "--direct_num_workers=2 --direct_running_mode=multi_processing"
        if sys.argv[1] == "dask":
            from distributed import LocalCluster
            cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
            address = stack.enter_context(cluster).scheduler_address
            options = "--runner=apache_beam.runners.dask.dask_runner.DaskRunner"
            options += f" --dask_client_address={address}"
        for command in json.loads(sys.argv[3]):
            assert main([*command, "--beam", options]) == 0
"""


@pytest.mark.parametrize("runner", slow_except(["processes", "dask"], sample=["processes"]))
def test_one_file_is_spread_over_processes_and_gives_what_one_process_does(
    runner, corpus, tables, pretrainer, exported, small_pieces, tmp_path, kbl_command
):
    def commands(out):
        asked = "--input", tables / "a.csv", "--keep", "id", "--out", f"{out}/answers/"
        return [
            [
                *map(
                    str,
                    ["corpus", corpus / "a.txt", "--model", pretrainer, "--out", out / "tokens"],
                )
            ],
            [*map(str, ["predict", exported("classify")[1], *asked])],
        ]

    (tables / "a.csv").write_text("id,text\n" + "".join(f"{n},tea {n}\n" for n in range(200)))
    (corpus / "a.txt").write_bytes(b"\n\n".join(contents(corpus).values()))
    (script := tmp_path / "in_pieces.py").write_text(IN_PIECES)
    alone, spread, notes = tmp_path / "alone", tmp_path / "spread", tmp_path / "notes"
    with private_network() as prefix:
        words = sys.executable, script, runner, notes, json.dumps(commands(spread))
        run(*prefix, *words, **AS_THIS_PROCESS)
    for command in commands(alone):
        kbl_command(*command)
    assert contents(spread) == contents(alone)
    workers = Counter(line.split()[0] for line in {*notes.read_text().splitlines()})
    assert workers == {"Tokenizing": 2, "Answering": 2}

    for out in (alone, spread):
        flags = "--model", pretrainer, "--steps", 3, "--batch-size", 4, "--out", out / "run"
        kbl_command("pretrain", out / "tokens", *flags)
    assert weights(spread / "run") == weights(alone / "run")


def failing_once(write, failed):
    """Fails before the second file is written, and after the fourth is."""

    def flaky(file, *given, **more):
        failed.append(file.name)
        if len(failed) == 2:
            raise ConnectionResetError
        write(file, *given, **more)
        if len(failed) == 4:
            raise ConnectionResetError

    return flaky


@pytest.mark.slow
def test_work_that_fails_is_retried_and_comes_out_once(
    corpus, tables, pretrainer, exported, small_pieces, tmp_path, kbl_command, monkeypatch
):
    making = "corpus", corpus, "--model", pretrainer, "--out"
    kbl_command(*making, tmp_path / "unbroken")
    shards, parts = [], []
    monkeypatch.setattr(tokenizing, "write_shard", failing_once(tokenizing.write_shard, shards))
    monkeypatch.setattr(bulk, "write_rows", failing_once(bulk.write_rows, parts))
    kbl_command(*making, tmp_path / "retried", "--beam", RETRYING)
    assert contents(tmp_path / "retried") == contents(tmp_path / "unbroken")
    asked = "--input", tables, "--keep", "id", "--out", f"{tmp_path}/out/", "--beam", RETRYING
    kbl_command("predict", exported("classify")[1], *asked)
    assert [row["id"] for row in answers_in(tmp_path / "out")] == [*map(str, range(45))]
    assert all(len(tried) > len({*tried}) for tried in (shards, parts))


def test_a_workers_refusal_is_the_commands(corpus, pretrainer, tmp_path, kbl_command, monkeypatch):
    making = "corpus", corpus, "--model", pretrainer, "--out", tmp_path / "out", "--beam"
    (corpus / "d.jsonl").write_text('{"text": "Tea."}\n{"body": "Snow."}\n')
    said = kbl_command(*making, "", status=2)
    assert f"error: {corpus}/d.jsonl, line 2" in said and said.endswith("with --text.")
    assert "Unexpected pipeline runner" in kbl_command(*making, "--runner=Nobody", status=2)
    assert "'direct_num_wrokers'" in kbl_command(*making, "--direct_num_wrokers=2", status=2)

    (corpus / "d.jsonl").unlink()
    with mock.patch.object(tokenizing, "write_shard"):  # as if to a disk of the worker's own
        assert "must see that same folder" in kbl_command(*making, "", status=2)
    monkeypatch.setitem(sys.modules, "keras_bert_layers.workflows.bulk.pipeline", None)
    assert 'pip install ".[beam]"' in kbl_command(*making, "", status=2)


@pytest.mark.slow
def test_each_key_may_have_a_handler_of_its_own(exported):
    from apache_beam.ml.inference.base import KeyedModelHandler, KeyModelMapping, RunInference
    from apache_beam.testing.util import assert_that

    names = "classify", "embed"
    expected = {name: kbl.predict(exported(name)[0], "Good tea.")[0] for name in names}
    handlers = [KeyModelMapping([x], kbl.beam_handler(exported(x)[1])) for x in names]

    def right(results):
        assert difference({key: result.inference for key, result in results}, expected) < 1e-5

    with beam.Pipeline(LOCAL_RUNNER, argv=[]) as pipeline:
        rows = pipeline | beam.Create([(name, "Good tea.") for name in names])
        assert_that(rows | RunInference(KeyedModelHandler(handlers)), right)


def test_the_handler_answers_in_a_users_pipeline_and_loads_once(exported, tmp_path):
    from apache_beam.ml.inference.base import RunInference
    from apache_beam.testing.util import assert_that

    model, export = exported("qa")
    rows = [{"id": n, "question": "who", "context": f"snow in oslo {n}"} for n in range(30)]
    expected = kbl.predict(model, rows)

    def right(results):
        found = sorted(results, key=lambda result: result.example["id"])
        assert [result.example for result in found] == rows
        assert difference([result.inference for result in found], expected) < 1e-5

    handler = kbl.beam_handler(export.parent)
    loading = mock.patch.object(Predictor, "of", side_effect=Predictor.of)
    with loading as load, beam.Pipeline(LOCAL_RUNNER, argv=["--direct_num_workers=3"]) as pipeline:
        assert_that(pipeline | beam.Create(rows) | RunInference(handler), right)
    load.assert_called_once_with(str(export))

    [pair] = handler.run_inference([("who", "snow in oslo 0")], predictor := handler.load_model())
    assert difference(pair.inference, expected[0]) < 1e-5
    for element in ("who", {"question": "who"}, ("who", None), ("a", "b", "c")):
        with pytest.raises(kbl.InputError, match="takes question and context"):
            handler.run_inference([element], predictor)
    with pytest.raises(kbl.InputError, match="is not an export"):
        kbl.beam_handler(tmp_path)
