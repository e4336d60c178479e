"""The real Hub client, against a small server of our own and an empty cache."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import HfApi, constants, hf_hub_url

import keras_bert_layers as kbl
from tests.checkpoints.support import edit_json


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        listing = re.fullmatch(r"/api/models/(\w+/\w+)(?:/revision/(\w+))?\??", self.path)
        file = re.fullmatch(r"/(\w+/\w+)/resolve/(\w+)/(.+)", self.path)
        if not (match := listing or file) or match[1] != "someone/bert":
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        commits = {name: hashlib.sha1(name.encode()).hexdigest() for name in self.server.revisions}
        revision = next((n for n in commits if (match[2] or "main") in (n, commits[n])), None)
        if revision is None:
            return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        folder, commit = self.server.revisions[revision], commits[revision]
        if listing:
            names = [p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()]
            record = {"id": match[1], "sha": commit, "siblings": [{"rfilename": n} for n in names]}
            return self.answer(200, json.dumps(record).encode(), {})
        data = (folder / file[3]).read_bytes()
        self.server.asked.add(file[3])
        self.answer(200, data, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(self.server.status or status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(saved, tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.revisions = {"main": saved("Embedder"), "old": saved("Tagger")}
    server.asked, server.status = set(), None
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    assert hf_hub_url("a/b", "file", endpoint=HfApi().endpoint).startswith(address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    disconnect(server)


def disconnect(server):
    server.shutdown()
    server.server_close()


def test_only_the_weights_that_are_read_are_downloaded(hub):
    others = {"tf_model.h5", "pytorch_model.bin", "model.onnx", "custom.py"}
    for name in others:
        (hub.revisions["main"] / name).write_text(name)
    kbl.Tokenizer.load("someone/bert")
    assert "model.safetensors" not in hub.asked
    assert kbl.load("someone/bert").pooling == "max"
    assert not hub.asked & others


def test_a_question_answerers_card_is_fetched_and_no_other(hub, saved):
    hub.revisions["qa"] = folder = saved("QuestionAnswerer")
    edit_json(folder / "config.json", keras_bert_layers=...)
    for home in hub.revisions.values():
        (home / "README.md").write_text("---\ndatasets:\n- squad_v2\n---\n")
    kbl.load("someone/bert")
    assert "README.md" not in hub.asked
    assert kbl.load("someone/bert", revision="qa").allow_no_answer


def test_a_cached_model_loads_in_silence_and_without_the_hub(hub, capfd):
    kbl.load("someone/bert")
    kbl.load("someone/bert", revision="old")
    capfd.readouterr()
    kbl.load("someone/bert")
    assert capfd.readouterr() == ("", "")
    disconnect(hub)
    assert type(kbl.load("someone/bert")) is kbl.Embedder
    assert type(kbl.load("someone/bert", revision="old")) is kbl.Tagger


def test_each_failure_has_its_own_message(hub, monkeypatch):
    with pytest.raises(kbl.InputError, match=r"^There is no file or folder someone/else, nor"):
        kbl.load("someone/else")
    with pytest.raises(kbl.InputError, match="no revision 'v9'"):
        kbl.load("someone/bert", revision="v9")
    kbl.Tokenizer.load("someone/bert")  # a cache without weights is no answer
    hub.status = 403
    with pytest.raises(kbl.InputError, match=r"could not be fetched.*status 403"):
        kbl.load("someone/bert")
    disconnect(hub)
    with pytest.raises(kbl.InputError, match=r"could not be fetched.*check the network"):
        kbl.load("someone/bert")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(kbl.InputError, match="HF_HUB_OFFLINE is set"):
        kbl.load("someone/bert")


def test_a_refusal_comes_before_the_weights_are_downloaded(hub):
    (hub.revisions["main"] / "config.json").write_text('{"model_type": "roformer"}')
    with pytest.raises(kbl.InputError, match="roformer"):
        kbl.load("someone/bert")
    assert "model.safetensors" not in hub.asked


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_asked_again(hub, status, monkeypatch):
    hub.status = status
    monkeypatch.setattr("time.sleep", lambda seconds: setattr(hub, "status", None))
    assert type(kbl.load("someone/bert")) is kbl.Embedder


def test_a_model_in_a_subfolder_and_a_revision_on_the_command_line(hub, kbl_command):
    shutil.copytree(hub.revisions["old"], hub.revisions["main"] / "runs" / "best")
    assert type(kbl.load("someone/bert/runs/best")) is kbl.Tagger
    assert "entities" in kbl_command("predict", "someone/bert", "--revision", "old", "tea")[0]
    disconnect(hub)
    assert type(kbl.load("someone/bert/runs/best")) is kbl.Tagger
