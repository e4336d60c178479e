"""Shows that exports of every task load and answer the same on an older TensorFlow.

`make test-old-runtime` runs it. The exports are written in this environment, and run by the C++
libraries of the older one.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import keras_bert_layers as kbl
from benchmarks.inference import timeable
from benchmarks.sides import EXPORTS
from keras_bert_layers.inference.manifest import read_manifest
from keras_bert_layers.serving.loader import Request
from keras_bert_layers.serving.probing import Probe
from keras_bert_layers.serving.warmup import WARMUP, read_warmup
from tests.helpers import run
from tests.serving.support import MODELS, difference, requests_for, run_batches, small_model
from tests.serving.test_int8 import TEXTS

VERSIONS = """
from importlib.metadata import version
print(*(f"{name} {version(name)}" for name in ("tensorflow", "tensorflow-text")), sep=", ")
"""


def batches_for(export) -> list[Request]:
    """The warm-up, ordinary rows, and the check's awkward ones, for every signature."""
    manifest = read_manifest(export)
    answering = (item for item in manifest["signatures"].items() if item[0] != "about")
    probes = [Probe(name, inputs, manifest) for name, inputs in answering]
    awkward = [batch for probe in probes for batch in probe.batches]
    return [*read_warmup(export / WARMUP), *requests_for(export), *awkward]


def outputs_under(python, export, batches):
    results = run_batches(export, batches, python=python, xla=read_manifest(export)["xla"])
    return [{key: x.tolist() for key, x in outputs.items()} for outputs in results]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("python", type=Path, help="the interpreter of the older environment")
    pythons = sys.executable, str(parser.parse_args().python.absolute())
    new, old = (run(python, "-c", VERSIONS).stdout.strip() for python in pythons)
    if new == old:
        parser.error(f"that environment also has {new}")
    print(f"Written with {new}; compared on {old}")

    passed = []
    with tempfile.TemporaryDirectory() as folder:
        cases = {name: (name, {}) for name in MODELS} | {
            f"embed, {kind}": (
                "embed",
                EXPORTS[kind] | {"calibrate": TEXTS if "int8" in kind else None},
            )
            for kind in timeable(EXPORTS)[1:]
        }
        cases["tag, examples"] = "tag", {"examples": True}
        cases["embed, gpu"] = "embed", {"target": "gpu", "precision": "mixed_float16"}
        for name, (model, options) in cases.items():
            export = kbl.export(small_model(model), Path(folder, name), **options)
            batches = batches_for(export)
            gap = difference(*(outputs_under(p, export, batches) for p in pythons))
            print(f"{name}: {len(batches)} batches, largest difference {gap:.1e}", flush=True)
            passed.append(gap <= (5e-2 if "precision" in options else 1e-4))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
