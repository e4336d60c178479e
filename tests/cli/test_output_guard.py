"""No output replaces an input, another output or a late arrival, and none fails after the work."""

import errno
import io
import os
import resource
import stat
import sys
import uuid
from pathlib import Path
from unittest import mock

import fsspec
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.checkpoints import formats
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.jobs import results, vocab
from tests.helpers import randomised, small_encoder
from tests.judgements import random_collection, write_beir
from tests.workflows.bulk.support import contents

pytestmark = pytest.mark.eager


@pytest.fixture(scope="module")
def embedder():
    return randomised(kbl.Embedder(small_encoder(num_layers=1)))


@pytest.fixture
def run(embedder, kbl_command, tmp_path, monkeypatch):
    """The command, in a folder with a `model`, some `text.txt` and the judgements `beir`."""
    monkeypatch.chdir(tmp_path)
    kbl.save(embedder, "model")
    corpus, queries, judged = random_collection(12, 3)
    write_beir(Path("beir"), corpus, queries, train=judged, test=judged)
    Path("text.txt").write_text("Good tea.\n\nSnow in Oslo.\n")

    def command(line, **options):
        return kbl_command(*line.split(), **options)

    return command


def after(function, event):
    """`function`, followed by something that another command does."""

    def both(*given, **more):
        function(*given, **more)
        event()

    return both


@pytest.mark.parametrize("links", [True, False], ids=["hard links", "no hard links"])
def test_a_file_that_appears_during_the_work_stays_and_so_does_the_work(links, run, monkeypatch):
    """It appears after the last look, so only an atomic step can spare it."""
    monkeypatch.setattr(os, "fsync", lambda _: Path("a.jsonl").write_text("theirs"))
    if not links:
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=PermissionError))
    said = run("predict model tea --out a.jsonl", status=2)
    [kept] = Path().glob("a-*.jsonl")
    assert Path("a.jsonl").read_text() == "theirs"
    assert kept.name in said and "embedding" in kept.read_text()


def test_an_object_that_appears_during_the_work_stays(run, monkeypatch):
    store = fsspec.filesystem("memory")
    url = f"memory://{uuid.uuid4().hex}"
    late = after(results.write_rows, lambda: store.pipe(f"{url}/a.jsonl", b"theirs"))
    monkeypatch.setattr(results, "write_rows", late)
    said = run(f"predict model tea --out {url}/a.jsonl", status=2)
    kept, theirs = sorted(store.find(url))
    assert store.cat(theirs) == b"theirs"
    assert b"embedding" in store.cat(kept) and Path(kept).name in said


@pytest.mark.parametrize("empty_before", [True, False])
def test_a_folder_that_fills_during_the_work_stays_and_so_does_the_work(
    empty_before, run, monkeypatch
):
    def theirs():
        Path("out").mkdir(exist_ok=True)
        Path("out/vocab.txt").write_text("theirs")

    if empty_before:
        Path("out").mkdir()
    writer = vocab.huggingface_tokenizer
    monkeypatch.setattr(writer, "write", after(writer.write, theirs))
    said = run("vocab text.txt --size 100 --out out", status=2)
    [kept] = Path().rglob("out-*")
    assert Path("out/vocab.txt").read_text() == "theirs"
    assert kept.name in said and "[CLS]" in kbl.Tokenizer.load(kept).vocabulary


def test_a_keras_file_that_appears_during_a_save_stays(embedder, tmp_path, monkeypatch):
    path = tmp_path / "a.keras"
    late = after(formats.WRITERS["keras"], lambda: path.write_text("theirs"))
    monkeypatch.setitem(formats.WRITERS, "keras", late)
    with pytest.raises(kbl.InputError, match=r"saved as .*a-\w+\.keras"):
        kbl.save(embedder, path, format="keras")
    assert path.read_text() == "theirs"


def test_a_models_own_files_are_inputs_and_results_beside_them_are_not(run):
    before = contents(Path("model"))
    Path("weights.jsonl").symlink_to("model/model.safetensors")
    for line in [
        "evaluate model beir --run model/model.safetensors",
        "evaluate model beir --run model/1_Pooling/config.json",
        "evaluate other beir --rerank model --run model/vocab.txt",
        "predict model tea --out weights.jsonl",
        "mine model --train beir --out weights.jsonl",
        "convert model --to huggingface --out model",
    ]:
        assert "is an input" in run(f"{line} --overwrite", status=2), line
    with pytest.raises(kbl.InputError, match="is an input"):
        kbl.evaluate(kbl.load("model"), "beir", run="model/config.json", overwrite=True)
    assert contents(Path("model")) == before
    Path("model/run.txt").write_text("an earlier run")
    run("evaluate model beir --run model/run.txt --overwrite")
    assert " Q0 " in Path("model/run.txt").read_text()


def test_two_outputs_cannot_name_one_file_by_two_paths(run):
    Path("here").symlink_to(".")
    for other in ("here/a.csv", "beir/../a.csv", Path("a.csv").absolute()):
        line = f"evaluate model beir --errors a.csv --run {other} --overwrite"
        assert "name the same file" in run(line, status=2)


def test_a_finished_corpus_is_replaced_only_when_asked(run):
    Path("other.txt").write_text("A bad film.\n" * 30_000)  # large enough for a shard of its own
    run("corpus other.txt text.txt --model model --out tokens")
    before = contents(Path("tokens"))
    Path("third.txt").write_text("Bad tea.")
    for other in ("third.txt", "other.txt", "other.txt text.txt --no-lowercase"):
        said = run(f"corpus {other} --model model --out tokens", status=2)
        assert "holds a finished corpus" in said and "--overwrite" in said
        assert contents(Path("tokens")) == before
    [counts] = run("corpus third.txt --model model --out tokens --overwrite")
    assert counts["documents"] == 1


def test_an_overwritten_file_keeps_its_mode(run, embedder):
    Path("a.jsonl").touch()
    for private in (Path("a.jsonl"), Path("model/model.safetensors")):
        private.chmod(0o600)
    run("predict model tea --out a.jsonl --overwrite")
    kbl.save(embedder, "model", overwrite=True)
    assert "embedding" in Path("a.jsonl").read_text()
    for private in (Path("a.jsonl"), Path("model/model.safetensors")):
        assert stat.S_IMODE(private.stat().st_mode) == 0o600


def test_a_link_stays_and_its_target_is_written(run):
    Path("target").write_text("old")
    Path("a.jsonl").symlink_to("target")
    run("predict model tea --out a.jsonl --overwrite")
    assert Path("a.jsonl").is_symlink() and Path("target").read_text().startswith('{"embedding"')


def test_a_fifo_stays_and_its_reader_gets_the_answers(run):
    os.mkfifo("a.jsonl")
    with os.fdopen(os.open("a.jsonl", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run("predict model tea --out a.jsonl --overwrite")
        assert Path("a.jsonl").is_fifo() and b"embedding" in reader.read()


@pytest.mark.parametrize("line", ["mine model --train beir --out", "evaluate model beir --run"])
def test_a_place_that_cannot_be_written_stops_before_the_search(line, run, monkeypatch):
    monkeypatch.setattr(Predictor, "of", mock.Mock(side_effect=AssertionError("the work began")))
    before = sorted(Path().iterdir())
    assert "text.txt is not a folder" in run(f"{line} text.txt/a.csv", status=2)
    assert "too long" in run(f"{line} new/{'a' * 300}.csv", status=2)
    assert "is a wildcard" in run(f"{line} memory://bucket/a[1].csv", status=2)
    read_only = OSError(errno.EROFS, os.strerror(errno.EROFS))
    with mock.patch.object(os, "mkdir", side_effect=read_only):
        assert "Read-only file system" in run(f"{line} new/a.csv", status=2)
    assert sorted(Path().iterdir()) == before


@pytest.mark.parametrize(("name", "cause"), [("loop", "symbolic links"), ("a" * 300, "too long")])
def test_a_path_that_cannot_be_looked_up_gets_one_message(name, cause, run):
    Path("loop").symlink_to("loop")
    for line in [
        f"predict model --input {name}",
        f"predict model --input text.txt --out {name}/",
        f"corpus {name} --model model --out tokens",
        f"corpus text.txt --model model --out {name}",
        f"convert model --to huggingface --out {name}",
        f"finetune embed --model model --train beir --out {name}",
    ]:
        assert cause in run(line, status=2), line


def test_a_limit_on_a_files_size_gets_one_message(run):
    Path("text.txt").write_text("Good tea and snow.\n" * 20_000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        said = run("corpus text.txt --model model --out tokens", status=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "ulimit -f" in said


@pytest.mark.parametrize("buffer", [1, 1 << 20], ids=["while it works", "at the end"])
def test_standard_output_on_a_full_disk_gets_one_message(buffer, run, monkeypatch):
    class Full(io.FileIO):
        def write(self, data):
            if stat.S_ISREG(os.fstat(self.fileno()).st_mode):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(data)

    disk = io.BufferedWriter(Full("answers", "w"), buffer)
    with io.TextIOWrapper(disk, write_through=True) as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert "standard output: No space left" in run("predict model tea", status=2)


def test_a_missing_tensorflow_text_gets_one_message(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_text", None)
    assert "pip install tensorflow-text" in run("predict model tea", status=2)
