"""Our exports beside the peers, on a classifier that has been fine-tuned on SST-2."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import keras_bert_layers as kbl
from benchmarks.contest import QUIET, race, started, write_work
from benchmarks.report import precision_of
from benchmarks.sides import EXPORTS, SIDES
from keras_bert_layers.inference import cpu
from keras_bert_layers.serving import calibration, loader, warmup
from tests.reading import read_labelled

IN_ORDER, SORTED, SINGLE = "SST-2, file order", "SST-2, peers' rows sorted", "1 x 16"
REPEATS = {IN_ORDER: 3, SORTED: 3, SINGLE: 20}  # batches in a workload, where more than one


def timeable(names):
    """Where our export of some precision does not run, no side's is timed."""
    needs = {"int8": cpu.VNNI, "bfloat16": cpu.BFLOAT16}
    lacking = [word for word, need in needs.items() if cpu.fault_of((need,))]
    return [name for name in names if not any(word in name for word in lacking)]


def paragraphs(args):
    return [line for line in (args.data / "enwiki/wiki_00").read_text("utf-8").split("\n") if line]


def fine_tuned(args, source, rate):
    """100 steps give a model whose accuracy means something. A finished run is kept."""
    out = args.out / source.rpartition("/")[2]
    train = args.data / "sst2/train.tsv"
    kbl.finetune("classify", source, train, out, steps=100, learning_rate=rate)
    return kbl.load(out)


def lay_out(args, model, folder):
    """Every side's form of the model. All that calibrate do so on the same texts."""
    kbl.save(model, folder / "model")
    kbl.save(model.encoder, folder / "preset", format="kerashub")
    np.savez(folder / "head.npz", *model.head["classifier"].get_weights())
    texts = read_labelled(args.data / "sst2/train.tsv")["text"][:1000]
    seen, _ = calibration.split([{"text": text} for text in texts])
    np.savez(folder / "calibration.npz", **model.tokenizer([row["text"] for row in seen]))
    convert = [args.peers, Path(__file__).with_name("convert.py"), folder, *timeable(["int8"])]
    subprocess.run(convert, check=True, env=QUIET, stdout=2)
    export_all(model, folder, texts)


def export_all(model, folder, texts, names=EXPORTS, max_length=512):
    for name in timeable(names):
        options = EXPORTS[name] | ({"calibrate": texts} if "int8" in name else {})
        options |= {"max_length": max_length, "warm_up": ["tokens"]}
        write_plan(kbl.export(model, folder / name, **options), folder, name)


def write_plan(export, folder, name):
    """What a side needs to run an export without TensorFlow's Python."""
    signatures = {
        key: [{k: info.name for k, info in part.items()} for part in (s.inputs, s.outputs)]
        for key, s in loader.signatures_of(loader.read_graph(export)).items()
    }
    requests = [
        [key, {k: x.tolist() if x.dtype != object else [x[0].decode()] for k, x in row.items()}]
        for key, row in warmup.read_warmup(export / warmup.WARMUP)
    ]
    plan = {"script": str(loader.SCRIPT), "export": str(export), "signatures": signatures}
    (folder / f"{name}.json").write_text(json.dumps(plan | {"warmup": requests}))


def workloads_of(args, encode, texts):
    def in_calls(rows, size):
        return [encode(rows[at : at + size]) for at in range(0, len(rows), size)]

    def by_length(rows):
        return [rows[i] for i in np.argsort(encode(rows)["padding_mask"].numpy().sum(1))]

    prose = [" ".join(paragraphs(args)[at : at + 12]) for at in range(2, 98, 12)]
    batches = [texts[at : at + 32] for at in (0, 32, 64)]
    sixteen = prose[0][: encode.tokenize_with_offsets(prose[:1])[2][0, 13]]
    return {
        IN_ORDER: in_calls(texts[:96], 32),
        "each batch sorted, in four calls": [c for b in batches for c in in_calls(by_length(b), 8)],
        "all three batches sorted together": in_calls(by_length(texts[:96]), 32),
        SINGLE: [encode(prose[:1], max_length=16)] * REPEATS[SINGLE],
        "8 x 128": [encode(prose, max_length=128)],
        "2 x 512": [encode(prose[:2], max_length=512)],
        "dev": in_calls(texts, 32),
        "one as text": [{"text": [sixteen]}] * REPEATS[SINGLE],
        "as text": [{"text": batch} for batch in batches],
        "long among short": [{"text": [prose[0], *texts[:31]]}],
        "long": [{"text": prose[:1]}],
        "short": [{"text": texts[:31]}],
    }


def measure(args, model, folder, names):
    dev = read_labelled(args.data / "sst2/dev.tsv")
    workloads = workloads_of(args, model.tokenizer, dev["text"])
    write_work(folder, workloads)
    shared = IN_ORDER, SINGLE, "8 x 128", "2 x 512"
    sortings = [name for name in workloads if "sorted" in name]
    expected = {name: np.vstack([model(batch) for batch in workloads[name]]) for name in shared}
    with started(names, "infer", folder, args) as sides:
        entries = [(name, side, name) for name in shared for side in sides]
        entries += [(SORTED, s, name) for name in sortings for s in sides if s.name not in EXPORTS]
        for _, side, name in entries:
            outputs = side.run(name)["outputs"]
            if name in expected and precision_of(side.name) == "float32":  # others give accuracy
                limit = 0.05 if side.column == "KerasHub" else 1e-4  # whose GELU is the tanh form
                np.testing.assert_allclose(outputs, expected[name], 0, limit, err_msg=side.name)
        seconds = race(entries, args.rounds)
        memory = {c: min(s.added_mb for s in sides if s.column == c) for c in seconds[IN_ORDER]}

        # After the memory is read, as these go to a second signature.
        [x86] = (side for side in sides if side.name == "x86")
        alone = IN_ORDER, "as text", SINGLE, "one as text", "long among short", "long", "short"
        x86.run("one as text")
        own = {n: row["x86"] for n, row in race([(n, x86, n) for n in alone], args.rounds).items()}
        accuracy = {}
        for side in (side for side in sides if precision_of(side.name) != "float32" or side is x86):
            answers = np.argmax(side.run("dev")["outputs"], 1)
            right = float(np.mean(answers == np.array(dev["label"], int)))
            accuracy.setdefault(side.column, []).append(right)

    seconds[SORTED] = {c: min(t, seconds[SORTED].get(c, t)) for c, t in seconds[IN_ORDER].items()}
    rows = IN_ORDER, SORTED, *shared[1:]
    times = {n: {c: 1000 * t / REPEATS.get(n, 1) for c, t in seconds[n].items()} for n in rows}
    return {
        "times": times,
        "accuracy": accuracy,
        "memory": memory,
        "long_among_short": own["long among short"] / (own["long"] + own["short"]),
        "text_over_ids": [own["as text"] / own[IN_ORDER], own["one as text"] / own[SINGLE]],
    }


def inference(args, source, rate):
    model = fine_tuned(args, source, rate)
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(args, model, Path(scratch))
        names = [name for name in timeable(SIDES) if not name.startswith("Ours")]  # which train
        return measure(args, model, Path(scratch), names)
