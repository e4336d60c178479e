import errno
import os
from pathlib import Path

import pytest
import safetensors.numpy

import keras_bert_layers as kbl
from tests.checkpoints.support import TARGETS

USERS_FILES = ("run.json", "checkpoints/step-7.ckpt.index", "logs/events", "assets/logo.png")


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@pytest.mark.parametrize("form", ["huggingface", "keras"])
def test_a_model_is_not_overwritten_unasked(models, tmp_path, form):
    path = tmp_path / TARGETS[form]
    kbl.save(models("Encoder"), path, format=form)
    before = contents(tmp_path)
    with pytest.raises(kbl.InputError, match="ask to overwrite"):
        kbl.save(models("Tagger"), path, format=form)
    assert contents(tmp_path) == before
    kbl.save(models("Tagger"), path, format=form, overwrite=True)
    assert type(kbl.load(path)) is kbl.Tagger


@pytest.mark.parametrize("old", ["huggingface", "google", "kerashub"])
def test_overwriting_keeps_other_files_and_none_of_the_old_model(models, saved, tmp_path, old):
    folder = tmp_path / "run"
    kbl.save(models("Embedder"), folder, format=old)
    names = USERS_FILES if old == "kerashub" else (*USERS_FILES, "metadata.json")
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"mine")
    kbl.save(models("Tagger"), folder, overwrite=True)
    assert contents(folder) == contents(saved("Tagger")) | dict.fromkeys(names, b"mine")
    assert not (folder / "1_Pooling").exists()
    assert type(kbl.load(folder)) is kbl.Tagger


def test_a_folder_that_holds_no_model_is_never_overwritten(models, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(kbl.InputError, match="holds no model"):
        kbl.save(models("Encoder"), tmp_path, overwrite=True)
    assert contents(tmp_path) == {"config.json": b"{}"}


def test_a_full_disk_leaves_everything_as_it_was(models, saved, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    folder, before = saved(), contents(tmp_path)
    monkeypatch.setattr(safetensors.numpy, "save_file", fail)
    for path in (folder, tmp_path / "new"):
        with pytest.raises(kbl.InputError, match="disk is full"):
            kbl.save(models("Tagger"), path, overwrite=True)
    assert contents(tmp_path) == before
    assert list(tmp_path.iterdir()) == [folder]


def test_an_interrupted_exchange_is_undone(models, saved, monkeypatch):
    folder, rename, moves = saved(), Path.rename, iter(range(100))
    before = contents(folder)

    def interrupted(origin, target):
        if next(moves) == 7:
            raise KeyboardInterrupt
        return rename(origin, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        kbl.save(models("Tagger"), folder, overwrite=True)
    assert contents(folder) == before


def test_the_working_directory_can_be_the_target(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kbl.save(models("Encoder"), ".")
    kbl.save(models("Tagger"), ".", overwrite=True)
    assert type(kbl.load(".")) is kbl.Tagger


@pytest.mark.parametrize("form", TARGETS)
def test_files_get_ordinary_permissions(models, tmp_path, form):
    (tmp_path / "plain").touch()
    kbl.save(models("Encoder"), tmp_path / TARGETS[form], format=form)
    assert len({(tmp_path / name).stat().st_mode for name in contents(tmp_path)}) == 1


@pytest.mark.parametrize(
    ("name", "form", "message"),
    [
        ("out", "onnx", "Unknown format 'onnx'"),
        ("out", "keras", "ending in .keras"),
        ("out.keras", "huggingface", "ending in .keras"),
        ("out.zip", "huggingface", "written as a zip"),
    ],
)
def test_a_name_must_suit_its_format(models, tmp_path, name, form, message):
    with pytest.raises(kbl.InputError, match=message):
        kbl.save(models("Encoder"), tmp_path / name, format=form)


def test_sources_that_are_no_model_are_explained(saved, tmp_path):
    folder = saved()
    for source, message in [
        (tmp_path / "absent", "no file or folder"),
        ("absent.keras", "no file or folder"),
        ("", "no file or folder"),
        (tmp_path, "holds no weights"),
        (folder / "vocab.txt", "not a checkpoint"),
        ({}, "not a dict"),
    ]:
        with pytest.raises(kbl.InputError, match=message):
            kbl.load(source)
    with pytest.raises(kbl.InputError, match="revision goes with a Hub name"):
        kbl.load(folder, revision="main")
