"""`pytorch_model.bin`: files that PyTorch wrote are read, and no other can do anything."""

import os
import pickle
import random
import shutil
import tracemalloc
import zipfile

import pytest

import keras_bert_layers as kbl
from keras_bert_layers.checkpoints.pytorch import MAGIC, in_pytorch
from tests.checkpoints.support import SAMPLES
from tests.checkpoints.test_relatives import assert_as_expected

FILE = "pytorch_model.bin"


@pytest.mark.parametrize("name", ["zipped", "legacy", "bfloat16", "parameters", "sharded"])
def test_each_layout_answers_as_in_transformers(name, relatives):
    assert_as_expected(kbl.load(relatives / name), relatives / name)


@pytest.mark.parametrize("protocol", [0, 2, 4])
@pytest.mark.parametrize("zipped", [False, True])
def test_another_callable_is_refused_by_name_and_not_run(zipped, protocol, relatives, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    folder, content = (
        shutil.copytree(relatives / "zipped", tmp_path / "a"),
        pickle.dumps(MakesAFolder(), protocol),
    )
    (folder / FILE).write_bytes(b"".join(pickle.dumps(x, 2) for x in (MAGIC, 1001, {})) + content)
    if zipped:
        with zipfile.ZipFile(folder / FILE, "w") as archive:
            archive.writestr("archive/data.pkl", content)
    with pytest.raises(kbl.InputError, match=rf"{FILE} asks for \w+\.mkdir\. "):
        kbl.load(folder)
    assert not (tmp_path / "made").exists()


def test_a_changed_weight_fails_its_checksum(relatives, tmp_path):
    path = shutil.copytree(relatives / "zipped", tmp_path / "a") / FILE
    path.write_bytes(with_a_bit_flipped(path))
    with pytest.raises(kbl.InputError, match=f"{FILE} is cut off or corrupt: the checksum"):
        kbl.load(path.parent)


def test_a_keras_files_checksums_are_read_too(tmp_path):
    (tmp_path / "a.keras").write_bytes(with_a_bit_flipped(SAMPLES / "Encoder.keras"))
    with pytest.raises(kbl.InputError, match="corrupt: the checksum"):
        kbl.load(tmp_path / "a.keras")


def with_a_bit_flipped(path):
    """A zip's bytes, with one change in the middle of its largest entry of weights."""
    with zipfile.ZipFile(path) as archive:
        entries = [archive.read(x) for x in archive.namelist() if "/data/" in x or ".h5" in x]
    content, largest = bytearray(path.read_bytes()), max(entries, key=len)
    content[content.index(largest) + len(largest) // 2] ^= 1
    return content


@pytest.mark.parametrize("name", ["zipped", "legacy"])
def test_a_damaged_file_is_read_or_refused_in_little_memory(name, relatives, tmp_path):
    whole, rng, refused = (relatives / name / FILE).read_bytes(), random.Random(0), 0
    tracemalloc.start()
    try:
        for _ in range(300):
            content = bytearray(
                whole[: rng.choice([len(whole)] * 5 + [rng.randrange(1, len(whole))])]
            )
            for _ in range(rng.randint(1, 3)):
                content[rng.randrange(len(content))] = rng.choice([0, 127, 255, rng.randrange(256)])
            (tmp_path / FILE).write_bytes(content)
            try:
                assert all(x.read().shape == x.shape for x in in_pytorch(tmp_path / FILE).values())
            except kbl.InputError as error:
                assert FILE in str(error)
                refused += 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 30 < refused < 300 and peak < 20_000_000
