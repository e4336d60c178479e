"""Concurrent clients of an export's default signature, in the C++ loader's session.

`ask` runs this file as a script, which imports no TensorFlow.
"""

import json
import random
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

WORDS = ["the", "tea", "is", "good", "in", "oslo", "snow"]
WARM = "warmed up"


def ask(export, kind, requests):
    """What the script printed, whose last line is the result."""
    from keras_bert_layers.serving import loader
    from tests.helpers import run

    signature = loader.signatures_of(loader.read_graph(export))["serving_default"]
    outputs = {key: info.name for key, info in signature.outputs.items()}
    plan = json.dumps([str(loader.SCRIPT), str(export), signature.inputs["text"].name, outputs])
    *log, last = run(sys.executable, "-P", __file__, plan, kind, requests).stdout.splitlines()
    return json.loads(last), log


def varied(send, memory_mb, requests):
    """Eight threads send 1 to 40 rows of up to 512 tokens. Gives the memory after each tenth."""
    rng, sizes = random.Random(0), []

    def texts():
        rows = rng.choice([1, 1, 1, rng.randint(2, 8), rng.randint(2, 40)])
        most = min(int(2 ** rng.uniform(2, 9)), 2000 // rows)
        return [" ".join(rng.choices(WORDS, k=rng.randint(1, most))) for _ in range(rows)]

    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            assert not any(pool.map(send, [texts() for _ in range(requests // 10)]))
            sizes.append(memory_mb())
    return {"sizes": sizes, "peak": memory_mb("VmHWM")}


def impatient(send, memory_mb, requests):
    """Sixteen threads send one row each time. A quarter of the requests allow 1 to 20 ms."""
    rng = random.Random(0)
    texts = [[" ".join(rng.choices(WORDS, k=rng.randint(5, 25)))] for _ in range(requests)]
    limits = np.array([rng.randint(1, 20) * (rng.random() < 0.25) for _ in texts])
    with ThreadPoolExecutor(16) as pool:
        errors = np.array([*pool.map(send, texts, limits)])
    others = errors[limits == 0]
    return {
        "timed_out": np.mean(errors[limits > 0] != ""),
        "others_failed": np.mean(others != ""),
        "causes": sorted({*others} - {""}),
    }


def main(plan, kind, requests):
    script, export, feed, outputs = json.loads(plan)
    module = runpy.run_path(script)
    session = module["Session"](export.encode(), False)

    def send(texts, milliseconds=0):
        """The error, if there is one."""
        options = bytes([2 << 3, milliseconds])  # RunOptions.timeout_in_ms, where 0 is none
        try:
            session.run({feed: np.char.encode(texts).astype(object)}, outputs, options)
        except module["Refused"] as error:
            return str(error).partition("\n")[0]
        return ""

    assert not send(["tea"])
    print(WARM, flush=True)
    result = {"varied": varied, "impatient": impatient}[kind](
        send, module["memory_mb"], int(requests)
    )
    print(json.dumps(result | {"libraries": session.libraries_mb}))


if __name__ == "__main__":
    main(*sys.argv[1:])
