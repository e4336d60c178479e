"""Pipelines whose workers are elsewhere. No runner is reached: each is a mock."""

from unittest import mock

import pytest

beam = pytest.importorskip("apache_beam")
pipeline = pytest.importorskip("keras_bert_layers.workflows.bulk.pipeline")
DASK = "--runner=apache_beam.runners.dask.dask_runner.DaskRunner"


class Cluster(beam.runners.PipelineRunner):
    """Answers as Dataflow does, and runs the pipeline in this process."""

    def run_pipeline(self, graph, options):
        result = beam.runners.create_runner("FnApiRunner").run_pipeline(graph, options)
        result.job_id = lambda: "job-1234"
        return result


@pytest.fixture
def never_run(monkeypatch):
    monkeypatch.setattr(pipeline, "run_pipeline", mock.Mock(side_effect=KeyboardInterrupt))


@pytest.mark.parametrize(
    ("options", "remote"),
    [
        ("--runner=FlinkRunner --flink_master=cluster.invalid:8081", True),
        ("--runner=SparkRunner --spark_master_url=spark://cluster.invalid:7077", True),
        (f"{DASK} --dask_client_address=tcp://cluster.invalid:8786", True),
        ("--runner=FlinkRunner", False),
        (f"{DASK} --dask_client_address=tcp://127.0.0.1:8786", False),
    ],
)
def test_workers_elsewhere_are_not_given_a_folder_of_this_machine(
    options, remote, never_run, corpus, pretrainer, tmp_path, kbl_command
):
    out = tmp_path / "out"
    words = "corpus", f"local://{corpus}", "--model", pretrainer, "--out", out, "--beam", options
    said = kbl_command(*words, status=2 if remote else 130)
    assert (f"{out} is on this machine" in said) == remote
    assert out.exists() != remote


def test_a_cluster_needs_urls_and_pins_and_shows_its_job(
    tables, pretrainer, tmp_path, kbl_command, monkeypatch
):
    monkeypatch.setattr(pipeline, "create_runner", lambda _: Cluster())
    pins = tmp_path / "workers.txt"
    pins.write_text("gcsfs\nkeras==3.15.0\n")
    installing = (
        f"--extra_package=keras_bert_layers-0.1.0-py3-none-any.whl --requirements_file={pins}"
    )
    places = {"model": pretrainer, "input": tables / "b.jsonl", "out": tmp_path / "out"}

    def predict(options, status, on_this_machine=None):
        model, rows, out = (
            x if n == on_this_machine else f"local://{x}" for n, x in places.items()
        )
        words = model, "--input", rows, "--out", f"{out}/", "--beam", options
        return kbl_command("predict", *words, status=status)

    for name, place in places.items():
        assert f"{place} is on this machine" in predict("", 2, on_this_machine=name)
    assert "the newest tensorflow, tensorflow-text" in predict(installing, 2)
    pins.write_text("keras==3.15.0\ntensorflow==2.20.0\ntensorflow_text==2.20.0\n")
    with mock.patch.object(pipeline, "run_pipeline", side_effect=KeyboardInterrupt):
        predict(installing, 130)
    assert predict("", 0)[0]["rows"] == 13 and "job-1234" in kbl_command.log
