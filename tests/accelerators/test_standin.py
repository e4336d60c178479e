"""Where the work is done when there are GPUs. `on_gpus.py` has the assertions."""

import shutil
import sys

import pytest
import tensorflow as tf

from tests.helpers import run, slow_except

pytestmark = pytest.mark.skipif(
    not (shutil.which("g++") and tf.test.is_built_with_cuda()),
    reason="the stand-in needs g++, and a TensorFlow with GPU kernels",
)

# Each task meets one GPU and two, and each family and precision meets at least one of those.
RUNS = {
    "one": "1 classify:bert:export tag:mpnet:mixed_bfloat16 qa:albert embed:gte "
    "pretrain:deberta-v2:mixed_float16 resume",
    "two": "2 classify:ernie:mixed_float16 tag:modernbert:export qa:nomic_bert:mixed_bfloat16 "
    "embed:bert pretrain:modernbert resume",
    "one, other heads": "1 crf:modernbert:export spans:ernie:export windows:nomic_bert:export "
    "qa:bert:export",
    "two, other heads": "2 crf:deberta-v2 spans:gte windows:albert embed:mpnet:export "
    "pretrain:bert:export",
}


@pytest.mark.parametrize("name", slow_except(RUNS, sample=["one", "two"]))
def test_the_arithmetic_is_on_the_gpus_and_little_is_copied_back(name, tmp_path):
    count, *cases = RUNS[name].split()
    result = run(sys.executable, "-m", "tests.accelerators.on_gpus", count, tmp_path, *cases)
    assert "no CPU kernel" not in result.stderr
    assert ("Resuming after step 15" in result.stderr) == ("resume" in cases)
