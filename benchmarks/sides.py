"""One contestant in a process of its own, which times its work whenever it is asked to.

    python sides.py SIDE TASK FOLDER

FOLDER holds `model/` and `work.npz`. Each line of input names a workload; the reply is a line of
JSON with the seconds that it took, its outputs, the peak memory, and how much of that came after
the side's libraries were loaded.
"""

import importlib
import json
import os
import re
import runpy
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

THREADS = len(os.sched_getaffinity(0))
OURS = ("token_ids", "segment_ids", "padding_mask")
THEIRS = ("input_ids", "token_type_ids", "attention_mask")
EXPORTS = {  # our sides, and how each is exported
    "Portable": {},
    "x86": {"target": "x86"},
    "bfloat16": {"target": "x86", "precision": "mixed_bfloat16"},
    "int8": {"precision": "int8"},
    "int8 and bfloat16": {"precision": "int8_bfloat16"},
}
LIBRARIES = {  # by how a side's name begins
    "Ours": "keras_bert_layers.checkpoints",
    "KerasHub": "keras_hub",
    "PyTorch": "transformers.models.bert.modeling_bert",
    "ONNX": "onnxruntime",
    "OpenVINO": "openvino",
}


def renamed(batch, convert, names=THEIRS):
    pairs = zip(OURS, THEIRS, strict=True)
    return {theirs: convert(batch[ours]) for ours, theirs in pairs if theirs in names}


def answering(folder, dtype="float32"):
    """A folder's classifier, or its embedder that takes [CLS], as a module with one output."""
    import torch
    import transformers

    embeds = (folder / "modules.json").exists()
    kind = transformers.AutoModel if embeds else transformers.AutoModelForSequenceClassification

    class Answering(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = kind.from_pretrained(folder, dtype=getattr(torch, dtype))

        def forward(self, input_ids, attention_mask, **more):
            outputs = self.model(input_ids=input_ids, attention_mask=attention_mask, **more)
            return outputs.last_hidden_state[:, 0] if embeds else outputs.logits

    return Answering().eval()


def through_fit(model, targets_of):
    """Time the steps of `model.fit`, leaving out what it does once for each call."""
    import keras
    import tensorflow as tf

    def run(batches):
        marks = []
        clock = keras.callbacks.LambdaCallback(
            on_train_batch_begin=lambda batch, logs: marks.append(time.perf_counter()),
            on_train_batch_end=lambda batch, logs: marks.append(time.perf_counter()),
        )
        inputs = {name: x for name, x in batches[0].items() if name not in ("labels", "targets")}
        data = tf.data.Dataset.from_tensors((inputs, *targets_of(batches[0]))).repeat(len(batches))
        model.fit(data, callbacks=[clock], verbose=0, shuffle=False)
        return float(np.sum(np.diff(marks)[::2])), None

    return run


def batch_by_batch(step):
    def run(batches):
        began = time.perf_counter()
        outputs = [step(batch) for batch in batches]
        return time.perf_counter() - began, outputs[0] if outputs[0] is None else np.vstack(outputs)

    return run


def served(task, folder, name):
    """An export in TensorFlow's C++ loader, warmed up as in a server, with no Python TensorFlow."""
    plan = json.loads((folder / f"{name}.json").read_text())
    session = runpy.run_path(plan["script"])["Session"](plan["export"].encode(), False)

    def run(signature, batch):
        inputs, outputs = plan["signatures"][signature]
        feeds = {inputs[key]: np.asarray(batch[key]) for key in inputs}
        feeds = {
            key: x.astype("int32") if x.dtype.kind == "i" else np.char.encode(x).astype(object)
            for key, x in feeds.items()
        }
        return session.run(feeds, outputs)

    for signature, batch in plan["warmup"]:
        run(signature, batch)
    raw = "logits" if "logits" in plan["signatures"]["tokens"][1] else "embedding"
    side = batch_by_batch(
        lambda b: run("serving_default", b)["scores"] if "text" in b else run("tokens", b)[raw]
    )
    side.libraries_mb = session.libraries_mb
    return side


def precision_in(folder):
    """That of a training step."""
    return file.read_text() if (file := folder / "precision").exists() else "float32"


def ours(task, folder, lora=None):
    import keras

    import keras_bert_layers as kbl

    keras.mixed_precision.set_global_policy(precision_in(folder))
    model = kbl.load(folder / "model")
    if lora:
        model.encoder.enable_lora(lora)
    model.compile(kbl.optimizer(2e-5, steps=1000))
    if task == "tune":
        return through_fit(model, lambda b: [b["labels"]])
    return through_fit(model, lambda b: [{"mlm_logits": b["targets"], "nsp_logits": b["labels"]}])


def kerashub(task, folder, xla=False):
    import keras
    import keras_hub
    import tensorflow as tf

    keras.mixed_precision.set_global_policy(precision := precision_in(folder))
    backbone = keras_hub.models.Backbone.from_preset(str(folder / "preset"), dtype=precision)
    if task == "pretrain":
        model = keras_hub.models.BertMaskedLM(backbone, preprocessor=None)
    else:
        model = keras_hub.models.BertTextClassifier(backbone, 2, preprocessor=None)
        model.output_dense.set_weights(list(np.load(folder / "head.npz").values()))
    if task == "infer":
        spec = dict.fromkeys(OURS, tf.TensorSpec((None, None), tf.int32))
        call = tf.function(lambda x: model(x), input_signature=[spec], jit_compile=xla)
        return batch_by_batch(lambda batch: call({name: batch[name] for name in OURS}).numpy())
    optimizer = keras.optimizers.AdamW(2e-5, 0.01, epsilon=1e-6, global_clipnorm=1.0)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer=optimizer, loss=loss, jit_compile=xla)
    if task == "tune":
        return through_fit(model, lambda b: [b["labels"]])
    return through_fit(model, lambda b: [b["targets"].clip(0), np.float32(b["targets"] >= 0)])


def pytorch(task, folder, dtype="float32", compiled=False):
    import torch
    import transformers
    from torch.nn.functional import cross_entropy

    torch.set_num_threads(THREADS)

    def tensor(array):
        return torch.from_numpy(array).long()

    if task == "infer":
        run = torch.inference_mode()(answering(folder / "model", dtype))
        return batch_by_batch(lambda batch: run(**renamed(batch, tensor)).float().numpy())
    head = "PreTraining" if task == "pretrain" else "SequenceClassification"
    model = getattr(transformers, f"BertFor{head}").from_pretrained(folder / "model").train()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, eps=1e-6, fused=True)

    def loss_of(inputs, labels, rows=None, positions=None, targets=None):
        if task != "pretrain":
            return model(**inputs, labels=labels).loss
        states, pooled = model.bert(**inputs).to_tuple()  # its own step projects every position
        words, follows = model.cls(states[rows, positions], pooled)
        return cross_entropy(words, targets) + cross_entropy(follows, labels)

    forward = torch.compile(loss_of) if compiled else loss_of
    halved = precision_in(folder) == "mixed_bfloat16"

    def step(batch):
        masked = ()
        if task == "pretrain":
            at = np.nonzero(batch["targets"] >= 0)
            masked = map(tensor, (at[0], batch["mask_positions"][at], batch["targets"][at]))
        with torch.autocast("cpu", torch.bfloat16, enabled=halved):
            loss = forward(renamed(batch, tensor), tensor(batch["labels"]), *masked)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return batch_by_batch(step)


def onnx(task, folder, name):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(folder / "peers" / f"{name}.onnx", options)
    names = [x.name for x in session.get_inputs()]
    return batch_by_batch(lambda batch: session.run(None, renamed(batch, np.int64, names))[0])


def openvino(task, folder, name, rest="f32"):
    """`rest` is the precision of all that is not int8. Left alone, it may choose bfloat16."""
    import openvino

    options = {"PERFORMANCE_HINT": "LATENCY"} | ({"INFERENCE_PRECISION_HINT": rest} if rest else {})
    model = openvino.Core().compile_model(folder / "peers" / f"{name}.xml", "CPU", options)
    request, names = model.create_infer_request(), [n for x in model.inputs for n in x.names]
    return batch_by_batch(lambda batch: request.infer(renamed(batch, np.int64, names))[0])


# What follows a slash is one set-up of a side. The tables show each side's best.
SIDES = {
    "Ours": ours,
    "Ours, LoRA": partial(ours, lora=8),
    **{name: partial(served, name=name) for name in EXPORTS},
    "KerasHub/graph": kerashub,
    "KerasHub/XLA": partial(kerashub, xla=True),
    "PyTorch": pytorch,
    "PyTorch/compiled": partial(pytorch, compiled=True),
    "ONNX Runtime/plain": partial(onnx, name="plain"),
    "ONNX Runtime/optimized": partial(onnx, name="optimized"),
    "OpenVINO": partial(openvino, name="float32"),
    "PyTorch, bfloat16": partial(pytorch, dtype="bfloat16"),
    "OpenVINO, default (bfloat16)": partial(openvino, name="float32", rest=None),
    "ONNX Runtime, int8/plain": partial(onnx, name="plain-int8"),
    "ONNX Runtime, int8/optimized": partial(onnx, name="optimized-int8"),
    "OpenVINO, int8/float32": partial(openvino, name="int8"),
    "OpenVINO, int8/its choice": partial(openvino, name="int8", rest=None),
}


def peak_mb():
    """Not `ru_maxrss`, which starts from the peak of the process that launched this one."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(side, task, folder, sides=SIDES, peak_mb=peak_mb):
    replies, sys.stdout = os.fdopen(os.dup(1), "w"), sys.stderr
    os.dup2(2, 1)  # libraries print; only replies may reach the caller
    workloads = {}
    for key, array in np.load(Path(folder) / "work.npz").items():
        name, index, column = key.split("/")
        workloads.setdefault(name, {}).setdefault(index, {})[column] = array
    for prefix, library in LIBRARIES.items():
        if side.startswith(prefix):
            importlib.import_module(library)
    before = peak_mb()
    run = sides[side](task, Path(folder))
    before = getattr(run, "libraries_mb", before)
    for line in sys.stdin:
        seconds, outputs = run(list(workloads[line.strip()].values()))
        outputs = None if outputs is None else outputs.tolist()
        memory = {"peak_mb": peak_mb(), "added_mb": peak_mb() - before}
        print(
            json.dumps({"seconds": seconds, "outputs": outputs} | memory), file=replies, flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
