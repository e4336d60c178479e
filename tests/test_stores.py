"""URLs, on fsspec's store in memory. `fitting/test_s3.py` kills runs against a real server."""

import itertools
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import keras_bert_layers as kbl
from keras_bert_layers.data.corpus import find_files
from keras_bert_layers.errors import TrainingError
from keras_bert_layers.io import locks, remote
from keras_bert_layers.io.places import place_of
from tests.data import ROOT
from tests.helpers import randomised, small_encoder, weights_of
from tests.serving.support import small_model

DATA, STORE = ROOT / "training" / "data", fsspec.filesystem("memory")


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(remote, "WAITS", (0, 0, 0))
    yield f"memory://{uuid.uuid4().hex}"
    assert not list(tmp_path.iterdir())


def same(a, b):
    return all((x == weights_of(b)[name]).all() for name, x in weights_of(a).items())


def names(url):
    return sorted(path.rpartition("/")[2] for path in STORE.ls(url, detail=False))


@pytest.mark.parametrize(
    ("form", "name", "read_as"),
    [
        ("huggingface", "model", "model/"),
        ("keras", "model.keras", "model.keras"),
        ("google", "model.zip", "model.zip"),
        ("google", "model", "model/bert_model.ckpt"),
    ],
)
def test_models_are_saved_loaded_and_not_overwritten_unasked(form, name, read_as, bucket):
    first, second = (randomised(kbl.Pretrainer(small_encoder()), seed) for seed in (1, 2))
    kbl.save(first, f"{bucket}/{name}", format=form)
    with pytest.raises(kbl.InputError, match=f"{bucket}/{name} .*ask to overwrite"):
        kbl.save(second, f"{bucket}/{name}", format=form)
    assert same(kbl.load(f"{bucket}/{read_as}"), first)
    kbl.save(second, f"{bucket}/{name}", format=form, overwrite=True)
    assert same(kbl.load(f"{bucket}/{read_as}"), second)
    assert kbl.Tokenizer.load(f"{bucket}/{read_as}").vocabulary == first.tokenizer.vocabulary


@pytest.mark.slow
def test_the_whole_job_runs_on_a_store_that_fails_every_fifth_request(
    bucket, kbl_command, monkeypatch
):
    STORE.put(str(DATA / "reviews.tsv"), f"{bucket}/reviews.tsv")
    kbl.save(small_encoder(num_layers=1), f"{bucket}/model")
    calls, ask = itertools.count(), MemoryFileSystem.invalidate_cache

    def flaky(self, path=None):
        if path is None and next(calls) % 5 == 0:
            raise ConnectionResetError("reset by peer")
        ask(self, path)

    monkeypatch.setattr(MemoryFileSystem, "invalidate_cache", flaky)
    table, run, served = (f"{bucket}/{name}" for name in ("reviews.tsv", "run", "served"))
    files = ("--model", f"{bucket}/model", "--train", table, "--dev", table, "--out", run)
    [scores] = kbl_command("finetune", "classify", *files, "--epochs", 2)
    assert "(reset by peer). Trying again" in kbl_command.log
    assert {"config.json", "curves.png", "logs", "run.json"} <= {*names(run)}
    assert not [name for name in names(run) if name.startswith(".")]
    printed = kbl_command("export", run, "--out", served)
    assert printed[0] == f"{served}/1" and "cannot read this store" in "".join(printed)
    assert kbl_command("evaluate", served, table)[0]["accuracy"] == scores["accuracy"]


def test_an_export_that_stops_midway_has_no_graph_and_the_next_clears_it(bucket, monkeypatch):
    model, rename = small_model("embed"), remote.Url.rename

    def until_the_last(self, target):
        if target.name == "saved_model.pb":
            assert STORE.exists(f"{bucket}/1/variables/variables.index")
            raise KeyboardInterrupt
        rename(self, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(remote.Url, "rename", until_the_last)
        kbl.export(model, bucket)
    assert names(bucket) == [".partial-1", "1"] and "saved_model.pb" not in names(f"{bucket}/1")
    assert kbl.export(model, bucket) == f"{bucket}/2"
    assert names(bucket) == ["2"]


def test_corpora_are_found_by_file_folder_and_glob(bucket):
    STORE.pipe({f"{bucket}/{n}": b"Tea." for n in ("a.txt", "b/c.txt", "b/.d", "run/e.txt")})

    def found(source):
        return [file.name for file in find_files([source], place_of(f"{bucket}/run"))]

    assert found(bucket) == ["a.txt", "c.txt"]
    assert found(f"{bucket}/*.txt") == found(f"{bucket}/a.txt") == ["a.txt"]


def test_a_lease_is_refused_while_it_beats_and_taken_over_when_it_stops(bucket, monkeypatch):
    monkeypatch.setattr(locks, "BEAT", 0.01)
    first = locks.Lease(folder := place_of(bucket))
    with first.held() as check:
        with pytest.raises(kbl.InputError, match="in use"), locks.locked(folder):
            pass
        first.done.set()  # as if its process had stalled
        monkeypatch.setattr(locks, "BEAT", 0.5)
        monkeypatch.setattr(locks, "EXPIRY", 0)
        with locks.locked(folder), pytest.raises(TrainingError, match="Another command took"):
            check()


def test_a_stalled_holder_is_not_taken_for_a_later_one_with_its_number(bucket, monkeypatch):
    monkeypatch.setattr(locks, "EXPIRY", 0)
    first, third = locks.Lease(folder := place_of(bucket)), locks.Lease(folder)
    with ExitStack() as stalled:
        check = stalled.enter_context(first.held())
        first.done.set()
        with locks.locked(folder):
            pass
        with third.held():
            assert third.number == first.number
            with pytest.raises(TrainingError, match="Another command took"):
                check()
            stalled.close()
            third.check()


def test_a_save_clears_what_a_killed_one_left(bucket):
    STORE.pipe({f"{bucket}/model/.partial-0123/model.safetensors": b"half"})
    kbl.save(small_encoder(), f"{bucket}/model")
    assert [name for name in STORE.find(bucket) if "/." in name] == []


def test_mistakes_name_the_url_and_the_cure(bucket, monkeypatch):
    model = kbl.Classifier(small_encoder(), 2)
    STORE.pipe(
        {f"{bucket}/bad.jsonl": b'{"text": "a", "label": 0}\n{', f"{bucket}/m/config.json": b"{"}
    )
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    for call, message in [
        (lambda: kbl.evaluate(model, f"{bucket}/bad.jsonl"), f"{bucket}/bad.jsonl, line 2"),
        (lambda: kbl.evaluate(model, f"{bucket}/none.tsv"), f"{bucket}/none.tsv: it is not found"),
        (lambda: kbl.load(f"{bucket}/m"), f"{bucket}/m/config.json is not valid JSON"),
        (lambda: kbl.load(f"{bucket}/none"), f"There is no file or folder {bucket}/none"),
        (lambda: kbl.save(model, "gs://made-up/model"), r'pip install "\.\[gcs\]"'),
        (lambda: kbl.save(model, "nosuch://made-up/model"), "Protocol not known"),
        (lambda: kbl.save(model, Path("gs://made-up/model")), "a URL that lost a slash"),
    ]:
        with pytest.raises(kbl.InputError, match=message):
            call()


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?"])
def test_nothing_is_written_to_a_url_with_a_wildcard(name, bucket):
    STORE.pipe_file(f"{bucket}/run1/notes.txt", b"mine")
    with pytest.raises(kbl.InputError, match="is a wildcard"):
        kbl.save(small_encoder(), f"{bucket}/{name}")
    assert [path.rpartition("/")[2] for path in STORE.find(bucket)] == ["notes.txt"]


class HttpError(Exception):
    """As gcsfs raises it."""

    def __init__(self, code):
        self.code = code


@pytest.mark.parametrize(
    ("error", "tries"),
    [
        (HttpError(401), 1),
        (OSError("Forbidden: b/bucket/o"), 1),
        (type("NoCredentialsError", (Exception,), {})(), 1),
        (HttpError(503), 4),
    ],
)
def test_a_denied_request_is_not_tried_again(error, tries, bucket):
    failing = mock.patch.object(MemoryFileSystem, "cat_file", side_effect=error)
    with failing as request, pytest.raises(kbl.InputError, match="Cannot read"):
        (place_of(bucket) / "file").read_bytes()
    assert request.call_count == tries


def test_a_deletion_that_leaves_a_file_in_silence_is_an_error(bucket, monkeypatch):
    STORE.pipe({f"{bucket}/old/{name}": b"x" for name in "ab"})
    monkeypatch.setattr(MemoryFileSystem, "rm", lambda self, path, **_: None)
    with pytest.raises(kbl.InputError, match="the store kept some of it"):
        place_of(f"{bucket}/old").remove()
    place_of(f"{bucket}/old/a").remove()  # by the request that does report a failure
    assert names(f"{bucket}/old") == ["b"]
