"""What a release offered is still offered. The files in `released/` are never edited."""

import functools
import hashlib
import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest

import keras_bert_layers as kbl
from keras_bert_layers.cli.arguments import build_parser
from keras_bert_layers.inference import cpu
from keras_bert_layers.jobs.training import Training
from tests import surface
from tests.cli.test_relatives import FAMILIES
from tests.helpers import slow_except
from tests.released import make_5ce0794, make_991b0fe
from tests.serving.support import difference

TESTS = Path(__file__).parent
RELEASES = {path.stem: json.loads(path.read_text()) for path in TESTS.glob("released/*.json")}
# What has been changed on purpose, and the words by which the changelog tells users.
BREAKS = {
    r"max.characters/default was 10000 and is 1000000": "--max-characters 10000",
    r"max.results/default was 128 and is None": "--max-results 128",
    r"outputs/\w+/shape was \[-1, 128(, 5)?\] and is \[-1, -1(, 5)?\]": "--max-results 128",
    r"allow_no_answer/default was False and is None": "allow_no_answer=False",
    r"--input/values was None and is '\+'": "Put the model's name first",
    r"pretrain.*--(warmup|weight-decay|optimizer|mask-rate)/default .* None": "--recipe paper",
    r"--precision/default was 'float32' and is 'auto'": "--precision float32",
    r"--xla/default was False and is None": "--no-xla",
    r"(pairs|inside_words|valid_tags)/default was False and is None": "`valid_tags=False`",
    r"long_texts/default was 'start' and is None": "--long-texts start",
    r"max_answer_length/default was 30 and is None": "`max_answer_length=30`",
    r"--keep-head/default was False and is None": "--no-keep-head",
    r"export.*precision/default was 'float32' and is None": "`--target gpu`",
    r"export.*xla/default was False and is None": "`--target gpu`",
    r"export.*[-/]batch\b.*": "`--batch` is gone",
    r".*x86-bf16.*": "--precision int8_bfloat16",
    r"EncoderBlock\.transform/.*": "EncoderBlock.transform",
}


def unannounced(old, new):
    changelog = (TESTS.parent / "CHANGELOG.md").read_text("utf-8")
    told = [pattern for pattern, words in BREAKS.items() if words in changelog]
    return [x for x in surface.losses(old, new) if not any(re.search(p + "$", x) for p in told)]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Gives a release's samples, and what that release made of them."""

    @functools.cache
    def unpack(release):
        folder = tmp_path_factory.mktemp(release)
        with tarfile.open(TESTS / "released" / f"{release}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        return folder, json.loads((folder / "expected.json").read_text())

    return unpack


def samples(release, models, others):
    names = [*models, *(f"{name}.keras" for name in models), *others]
    return [f"{release}/{name}" for name in names]


ANSWERING = [
    *samples("5ce0794", [*make_5ce0794.HEADS, *FAMILIES], make_5ce0794.EXPORTS),
    *samples("991b0fe", make_991b0fe.MODELS, [*make_991b0fe.EXPORTS, "finished"]),
]
RUNS = [*samples("5ce0794", [], make_5ce0794.RUNS), *samples("991b0fe", [], make_991b0fe.RUNS)]


@pytest.mark.eager
@pytest.mark.parametrize("sample", slow_except(ANSWERING, "5ce0794/spans", "5ce0794/batch"))
def test_a_stored_model_or_export_gives_the_same_answers(sample, stored):
    release, name = sample.split("/")
    folder, expected = stored(release)
    if name == "x86" and cpu.fault_of((cpu.X86,)):
        pytest.skip("needs Linux on x86-64")
    answers = kbl.predict(folder / name, expected["texts"])
    assert difference(answers, expected["answers"][name]) < 1e-5


@pytest.mark.parametrize("sample", slow_except(RUNS, "5ce0794/records"))
def test_a_stored_run_resumes_to_the_same_model(sample, stored, kbl_command, monkeypatch):
    release, name = sample.split("/")
    folder, expected = stored(release)
    monkeypatch.chdir(folder)
    prepared = [*folder.glob("*/corpus/records.json"), *folder.glob("tokens/shards/*")]
    times = {file: file.stat().st_mtime_ns for file in prepared}
    fit = Training.fit

    def check_and_fit(*arguments, **options):
        assert times or name != "records"
        assert all(file.stat().st_mtime_ns == time for file, time in times.items())
        return fit(*arguments, **options)

    monkeypatch.setattr(Training, "fit", check_and_fit)
    kbl_command(*expected["runs"][name]["command"].split(), "--out", name)
    # The fast recipe also keeps the last step before its decay.
    assert f"Resuming after step {6 if name == 'muon' else 5} of 10" in kbl_command.log
    assert not (folder / name / "corpus").exists()
    answers = kbl.predict(name, expected["texts"])
    assert difference(answers, expected["runs"][name]["answers"]) < 1e-4


@pytest.mark.eager
def test_a_stored_adapter_opens_on_its_base_and_provenance_is_read(stored, tmp_path):
    folder, expected = stored("991b0fe")
    adapter = shutil.copytree(folder / "finished/adapter", tmp_path / "adapter")
    config = json.loads((adapter / "adapter_config.json").read_text())
    config["base_model_name_or_path"] = str(folder / "base")  # which has moved
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    answers = kbl.predict(adapter, expected["texts"])
    assert difference(answers, expected["answers"]["finished/adapter"]) < 1e-5
    assert kbl.load(folder / "finished").encoder.provenance.record["job"] == "finetune classify"


@pytest.mark.eager
def test_stored_parts_are_kept(stored, kbl_command, monkeypatch):
    monkeypatch.chdir(stored("991b0fe")[0])
    assert kbl_command(*make_991b0fe.PARTS.split()) == [
        {"out": "parts", "rows": 40, "parts": 1, "kept": 1}
    ]


@pytest.mark.parametrize("release", RELEASES)
def test_released_names_and_flags_remain(release):
    today = {"python": surface.python_names(), "commands": surface.commands(build_parser())}
    assert unannounced({part: RELEASES[release][part] for part in today}, today) == []


def test_stored_samples_are_as_they_were_released():
    for line in (TESTS / "released" / "samples.sha256").read_text().splitlines():
        digest, name = line.split(maxsplit=1)
        assert hashlib.sha256((TESTS / name).read_bytes()).hexdigest() == digest, name


@pytest.mark.parametrize(
    ("today", "breaks"),
    [
        (lambda a, b=1, *, c=2, d=3: 0, False),
        (lambda a=0, b=1, *, c=2: 0, False),
        (lambda a, *, c=2: 0, True),
        (lambda a, d=0, b=1, *, c=2: 0, True),
        (lambda a, b=1, *, c=3: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
    ],
)
def test_a_break_is_told_from_an_addition(today, breaks):
    old = surface.parameters(lambda a, b=1, *, c=2: 0)
    assert bool(list(surface.losses(old, surface.parameters(today)))) == breaks
