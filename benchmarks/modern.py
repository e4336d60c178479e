"""ModernBERT's float32 exports beside the peers that run it: on SST-2, and on one long row."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import keras_bert_layers as kbl
from benchmarks.contest import QUIET, race, started, write_work
from benchmarks.inference import IN_ORDER, REPEATS, SINGLE, export_all, paragraphs
from tests.reading import read_labelled

LONG = "1 x 8,192"
OURS, PEERS = ("x86", "Portable"), ("PyTorch", "ONNX Runtime/plain", "OpenVINO")


def modern(args, source):
    """An embedder as it is; any other model under a new classifier."""
    model = kbl.load(source)
    model = model if isinstance(model, kbl.Embedder) else kbl.Classifier(model.encoder, 2)
    texts, prose = read_labelled(args.data / "sst2/dev.tsv")["text"], " ".join(paragraphs(args))
    workloads = {
        IN_ORDER: [model.tokenizer(texts[at : at + 32]) for at in (0, 32, 64)],
        SINGLE: [model.tokenizer(prose[:200], max_length=16)] * REPEATS[SINGLE],
        LONG: [model.tokenizer(prose[:60_000], max_length=8192)],
    }
    with tempfile.TemporaryDirectory() as scratch:
        kbl.save(model, (folder := Path(scratch)) / "model")
        convert = [args.peers, Path(__file__).with_name("convert.py"), folder]
        subprocess.run(convert, check=True, env=QUIET, stdout=2)
        export_all(model, folder, texts, OURS, max_length=8192)
        write_work(folder, workloads)
        with started([*OURS, *PEERS], "infer", folder, args) as sides:
            seconds = race(agreeing(sides, [IN_ORDER, SINGLE]), args.rounds)
        # A peer may hold many gigabytes after a long row, so each meets ours alone.
        seconds[LONG], memory = {}, {}
        with started(OURS[:1], "infer", folder, args) as [ours]:
            for name in (*OURS[1:], *PEERS):
                with started([name], "infer", folder, args) as [other]:
                    found = race(agreeing([ours, other], [LONG]), max(args.rounds // 3, 1))[LONG]
                seconds[LONG] |= {c: min(t, seconds[LONG].get(c, t)) for c, t in found.items()}
                memory |= {side.column: side.added_mb for side in (ours, other)}
    times = {n: {c: 1000 * t / REPEATS.get(n, 1) for c, t in x.items()} for n, x in seconds.items()}
    return {"times": times, "memory": memory}


def agreeing(sides, workloads):
    """Entries for a race, of sides that are warm and have given the same outputs."""
    for name in workloads:
        first, *others = (side.run(name)["outputs"] for side in sides)
        for side, outputs in zip(sides[1:], others, strict=True):
            np.testing.assert_allclose(outputs, first, 0, 1e-3, err_msg=side.name)
    return [(name, side, name) for name in workloads for side in sides]
