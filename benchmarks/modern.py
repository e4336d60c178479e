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
OURS, PEERS = ("x86", "Portable"), ("PyTorch", "OpenVINO", "ONNX Runtime/plain")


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
            entries = [(name, side, name) for name in (IN_ORDER, SINGLE) for side in sides]
            expected = {}
            for name, side, _ in entries:
                warm_up(side, name, expected)
            seconds = race(entries, args.rounds)
        # One side at a time, for memory. ONNX Runtime holds all the scores, and needs over 23 GB.
        seconds[LONG], memory = {}, dict.fromkeys(seconds[SINGLE])
        for name in (*OURS, *PEERS[:-1]):
            with started([name], "infer", folder, args) as [side]:
                warm_up(side, LONG, expected)
                seconds[LONG] |= race([(LONG, side, LONG)], max(args.rounds // 3, 1))[LONG]
            memory[side.column] = side.added_mb
    times = {n: {c: 1000 * t / REPEATS.get(n, 1) for c, t in x.items()} for n, x in seconds.items()}
    return {"times": times, "memory": memory}


def warm_up(side, workload, expected):
    """Every side must give the outputs that the first one gave."""
    outputs = side.run(workload)["outputs"]
    first = expected.setdefault(workload, outputs)
    np.testing.assert_allclose(outputs, first, 0, 1e-3, err_msg=side.name)
