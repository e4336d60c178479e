import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.tasks.pretrain import tokenizing
from keras_bert_layers.workflows.bulk import job as bulk
from tests.helpers import WORDS, randomised, small_encoder


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(bulk, "PART_ROWS", 10)
    monkeypatch.setattr(tokenizing, "SHARD_CHARACTERS", 500)
    monkeypatch.setattr(tokenizing, "SMALL_FILE", 1000)


@pytest.fixture(scope="session")
def pretrainer(tmp_path_factory):
    model = randomised(kbl.Pretrainer(small_encoder(num_layers=1, max_positions=32)))
    kbl.save(model, folder := tmp_path_factory.mktemp("pretrainer"))
    return folder


@pytest.fixture
def corpus(tmp_path):
    """Three files of nine documents. Some are longer than a small shard."""
    rng = np.random.default_rng(0)
    (folder := tmp_path / "text").mkdir()

    def document():
        sentences = (" ".join(rng.choice(WORDS.split(), 5)) for _ in range(rng.choice([1, 3, 50])))
        return "\n".join(f"{sentence.capitalize()}. 我们喜欢图书馆。" for sentence in sentences)

    for name in "abc":
        (folder / f"{name}.txt").write_text("\n\n".join(document() for _ in range(9)), "utf-8")
    return folder


@pytest.fixture
def tables(tmp_path):
    """45 rows in two files. The first has texts of two lines, and is not UTF-8."""
    (folder := tmp_path / "tables").mkdir()
    rows = (f'{n},"tea {n}\nis good"\n' for n in range(32))
    (folder / "a.csv").write_text("id,text\n" + "".join(rows), "utf-16")
    (folder / "b.jsonl").write_text(
        "".join(f'{{"id": "{n}", "text": "snow {n}"}}\n' for n in range(32, 45))
    )
    return folder
