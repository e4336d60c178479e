"""A contestant of `benchmarks.gpu_answers`, which answers as those of `sides.py` do."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import sides

MAX_LENGTH = 256
BATCH_SIZES = (128, 512)  # from which the peer gets its best, in float16
CLIENTS, ROWS_IN_REQUEST = 8, 256  # of the export


def timed(answer):
    """`answer` takes a list of texts, and whatever else a call has."""

    def run(calls):
        calls = [call | {"text": call["text"].tolist()} for call in calls]
        began = time.perf_counter()
        for call in calls:
            answer(call.pop("text"), **call)
        return time.perf_counter() - began, None

    return run


def ours(task, folder, precision):
    import keras_bert_layers as kbl
    from keras_bert_layers.inference.predictor import Predictor

    model = kbl.load(folder / "model")

    def answer(texts, arrays=False):
        if not arrays:
            return kbl.predict(model, texts, precision=precision)
        predictor = Predictor.of(model, precision=precision).with_arrays()
        return list(predictor.stream({"text": text} for text in texts))

    return timed(answer)


def exported(task, folder):
    """Concurrent clients call the export's signature, with no server between."""
    import tensorflow as tf

    import keras_bert_layers as kbl

    loaded = tf.saved_model.load(kbl.export(kbl.load(folder / "model"), folder / "x", target="gpu"))
    pool = ThreadPoolExecutor(CLIENTS)

    def request(texts):
        outputs = loaded.signatures["serving_default"](text=tf.constant(texts))
        return [x.numpy() for x in outputs.values()]

    def answer(texts):
        requests = [
            texts[at : at + ROWS_IN_REQUEST] for at in range(0, len(texts), ROWS_IN_REQUEST)
        ]
        return request(texts) if len(requests) == 1 else list(pool.map(request, requests))

    return timed(answer)


def their_embedder(folder, dtype):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder / "model"), model_kwargs={"dtype": dtype}).encode


def their_labeller(folder, dtype, head):
    """Batches sorted by length, as far as each row's or token's label and score: no entities."""
    import torch
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    kind = getattr(transformers, f"AutoModelFor{head}Classification")
    model = kind.from_pretrained(folder / "model", dtype=dtype).to(device).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model")
    options = {"padding": True, "truncation": True, "max_length": MAX_LENGTH}

    @torch.inference_mode()
    def answer(texts, batch_size):
        texts, found = sorted(texts, key=len, reverse=True), []
        for at in range(0, len(texts), batch_size):
            arrays = tokenizer(texts[at : at + batch_size], return_tensors="np", **options)
            inputs = {name: torch.from_numpy(x).to(device) for name, x in arrays.items()}
            found.append(model(**inputs).logits.float().softmax(-1).max(-1))
        return [x.cpu() for best in found for x in best]

    return answer


def peer(task, folder, dtype, batch_sizes):
    head = {"Classifier": "Sequence", "Tagger": "Token"}.get(task)
    answer = their_labeller(folder, dtype, head) if head else their_embedder(folder, dtype)

    def run(calls):
        sizes = batch_sizes if len(calls) == 1 else batch_sizes[:1]
        return min(timed(partial(answer, batch_size=size))(calls)[0] for size in sizes), None

    return run


SIDES = {
    "Ours, float32": partial(ours, precision=None),
    "Ours, float16": partial(ours, precision="mixed_float16"),
    "Ours, export": exported,
    "Peer, float32": partial(peer, dtype="float32", batch_sizes=(32,)),  # as it comes
    "Peer, float16": partial(peer, dtype="float16", batch_sizes=BATCH_SIZES),
}

if __name__ == "__main__":
    sides.main(*sys.argv[1:], SIDES)
