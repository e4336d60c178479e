"""No output holds a URL's user, password or query. The server is on loopback."""

import json
import logging
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import pytest

import keras_bert_layers as kbl
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.io.places import place_of
from tests.helpers import randomised, small_encoder
from tests.workflows.bulk.support import answers_in, contents

pytest.importorskip("aiohttp")
pytestmark = pytest.mark.eager


class Signed(SimpleHTTPRequestHandler):
    def send_head(self):
        if "sig=SECRET" in self.path and self.headers["Authorization"]:
            return super().send_head()
        return self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A folder, and a function that gives the signed URL of a file in it."""
    folder = tmp_path_factory.mktemp("served")
    (folder / "rows.csv").write_text("text,label\ngood tea,0\nbad tea,1\n")
    (folder / "labels.txt").write_text("good\nbad\n")
    model = randomised(kbl.Classifier(small_encoder(num_layers=1), ["0", "1"]))
    kbl.save(model, folder / "model")
    kbl.save(model.encoder, folder / "base.keras", format="keras")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Signed, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def url(name, token=1):
            login = f"SECRETuser:SECRETword{token}"
            return f"http://{login}@127.0.0.1:{server.server_port}/{name}?k=a/b&sig=SECRET{token}"

        yield folder, url
        server.shutdown()


def holding_secrets(folder):
    return [name for name, data in contents(folder).items() if b"SECRET" in data]


def test_parts_hold_no_secret_and_resume_when_signed_anew(served, tmp_path, kbl_command):
    folder, url = served
    out = tmp_path / "out"

    def predict(token):
        words = "--input", url("rows.csv", token), "--out", f"{out}/"
        [report] = kbl_command("predict", folder / "model", *words)
        assert "SECRET" not in kbl_command.log and not holding_secrets(out)
        return report["kept"]

    assert [predict(1), predict(2)] == [0, 1] and len(answers_in(out)) == 2
    record = json.loads((out / "_job/job.json").read_text())
    record["settings"]["inputs"] = ["b&sig=SECRET1"]  # as an earlier release stored it
    (out / "_job/job.json").write_text(json.dumps(record))
    assert predict(3) == 1


def test_a_run_that_stored_a_secret_resumes_when_signed_anew_and_drops_it(served, tmp_path):
    _, url = served
    settings = {"task": "classify", "labels": url("labels.txt")}
    record = {"format_version": 1, "settings": settings, "files": []}
    (tmp_path / "run.json").write_text(json.dumps(record))
    folder = RunFolder(tmp_path)
    with pytest.raises(kbl.InputError, match=r"labels was .*labels\.txt and is now .*other\.txt"):
        folder.check_settings(settings | {"labels": url("other.txt")}, {})
    signed_anew = settings | {"labels": url("labels.txt", 2)}
    folder.check_settings(signed_anew, {})
    folder.begin(signed_anew)
    assert not holding_secrets(tmp_path)


@pytest.mark.slow
def test_a_finished_run_and_its_log_hold_no_secret(served, tmp_path, kbl_command):
    _, url = served
    for token in (1, 2):
        files = {"--model": "base.keras", "--train": "rows.csv", "--labels": "labels.txt"}
        words = [word for flag, name in files.items() for word in (flag, url(name, token))]
        kbl_command("finetune", "classify", *words, "--steps", 1, "--lora", 2, "--out", tmp_path)
        assert "SECRET" not in kbl_command.log and not holding_secrets(tmp_path)
    assert "already finished" in kbl_command.log and (tmp_path / "adapter").exists()


def test_errors_and_logs_in_python_hold_no_secret(served, caplog):
    folder, url = served
    caplog.set_level(logging.INFO, "keras_bert_layers")
    model = kbl.Classifier(kbl.load(url("base.keras")), ["0", "1"])
    kbl.evaluate(model, url("rows.csv"))
    for call in [
        partial(kbl.evaluate, model, url("none.csv")),
        partial(kbl.evaluate, model, url("labels.txt")),
        partial(kbl.evaluate, model, folder / "rows.csv", errors=url("errors.csv")),
        partial(kbl.load, url("rows.csv")),
        partial(kbl.load, Path(url("model"))),
        place_of(url("none.csv")).read_bytes,
    ]:
        with pytest.raises(kbl.InputError) as refusal:
            call()
        assert "SECRET" not in "".join(traceback.format_exception(refusal.value))
    assert "rows.csv" in caplog.text and "SECRET" not in caplog.text


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://me:p%40ss@host:8/a.csv?token", "https://host:8/a.csv"),
        ("https://host/my file.csv?sig=a/b/", "https://host/my file.csv"),
        ("s3://KEY:SE/CRET@bucket/a.csv?versionId=1", "s3://bucket/a.csv"),
        ("zip://a.csv::https://me:pw@host/b.zip?sig=1", "zip://a.csv::https://host/b.zip"),
        ("hdfs://me@host:8020/a@b/day?/x=1", "hdfs://host:8020/a@b/day?/x=1"),
    ],
)
def test_a_url_is_shown_without_secrets_and_opened_with_them(given, shown):
    assert str(place_of(given)) == shown
    assert str(kbl.InputError(f"{given}, line 2: is it?")) == f"{shown}, line 2: is it?"
    with mock.patch("fsspec.url_to_fs", return_value=(mock.Mock(), "")) as opening:
        with mock.patch("fsspec.get_filesystem_class"):
            place_of(given).read_bytes()
        opening.assert_called_once_with(given)
