"""Jobs in a real S3 server on loopback, killed again and again, each time on an empty disk."""

import json
import shutil
import signal
import sys

import pytest

from tests.fitting.support import pretraining, weights
from tests.helpers import KBL, run, slow_except
from tests.s3 import FETCH, FILL, KILLED
from tests.workflows.bulk.support import answers_in


class InStore:
    def __truediv__(self, name):
        return f"s3://bucket/in/{name}"


@pytest.mark.slow
def test_a_run_killed_during_uploads_ends_bit_identical(inputs, beside_a_store, tmp_path):
    run(KBL, *pretraining(inputs, tmp_path / "straight"))
    beside_a_store(sys.executable, "-c", FILL, inputs)
    command = pretraining(InStore(), "s3://bucket/run")
    resumed = []
    for file in (
        "work/00000.json",
        "step-10/state.safetensors",
        "step-15/history.json",
        "config.json",
    ):
        log = beside_a_store(sys.executable, "-c", KILLED, file, *command, status=-signal.SIGKILL)
        resumed.append(log.stderr.partition("Resuming after step ")[2].partition(" ")[0])
    assert resumed == ["", "", "5", "10"]
    beside_a_store(sys.executable, "-c", KILLED, "never", *command)
    beside_a_store(sys.executable, "-c", FETCH, tmp_path / "fetched")
    assert weights(tmp_path / "fetched") == weights(tmp_path / "straight")
    assert not list(tmp_path.glob("fetched/.*"))


@pytest.mark.parametrize("rows", slow_except([25_000, 1_000_000], sample=[25_000]))
def test_scoring_killed_twice_gives_each_row_once(rows, exported, beside_a_store, tmp_path):
    shutil.copytree(exported("classify")[1], tmp_path / "in" / "export")
    (tmp_path / "in" / "a.csv").write_text("id,text\n" + "".join(f"{n},tea\n" for n in range(rows)))
    beside_a_store(sys.executable, "-c", FILL, tmp_path / "in")
    asked = "--input", InStore() / "*.csv", "--keep", "id", "--out", "s3://bucket/run/"
    command, last = ("predict", InStore() / "export", *asked), (rows - 1) // 10_000
    for part in (last // 2, last):
        killed = KILLED, f"run/part-00000-{part:05d}", *command
        beside_a_store(sys.executable, "-c", *killed, status=-signal.SIGKILL)
    report = json.loads(beside_a_store(sys.executable, "-c", KILLED, "never", *command).stdout)
    assert (report["parts"], report["kept"]) == (last + 1, last)
    beside_a_store(sys.executable, "-c", FETCH, tmp_path / "fetched")
    assert [int(row["id"]) for row in answers_in(tmp_path / "fetched")] == [*range(rows)]
