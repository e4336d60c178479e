"""Sides in processes of their own, which take turns at the same work."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.sides import EXPORTS
from keras_bert_layers.serving.instructions import variables

QUIET = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


class Side:
    def __init__(self, name, task, folder, args, script="sides.py"):
        ours = name in EXPORTS or name.startswith(("Ours", "Keras"))
        self.name, self.column = name, name.partition("/")[0]
        self.log = folder / f"{name.replace('/', ' ')}.log"
        script = Path(__file__).with_name(script)
        command = [sys.executable if ours else args.peers, script, name, task, folder]
        env = QUIET | (variables(name.lower()) if name in EXPORTS else {})
        if (
            name.startswith("int8") and len(os.sched_getaffinity(0)) == 2
        ):  # as the export's notes advise
            env["TF_NUM_INTRAOP_THREADS"] = "1"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, env=env, **pipes)

    def run(self, workload):
        time.sleep(0.2)  # the last side's threads spin for a while after their work
        print(workload, file=self.process.stdin, flush=True)
        if not (reply := self.process.stdout.readline()):
            sys.exit(f"{self.name} failed:\n{self.log.read_text()[-3000:]}")
        reply = json.loads(reply)
        self.peak_mb, self.added_mb = reply["peak_mb"], reply["added_mb"]
        return reply


@contextlib.contextmanager
def started(names, task, folder, args, script="sides.py"):
    with contextlib.ExitStack() as stack:
        sides = [Side(name, task, folder, args, script) for name in names]
        for side in sides:
            stack.enter_context(side.process)
        yield sides


def write_work(folder, workloads):
    arrays = {
        f"{name}/{index}/{column}": np.asarray(values)
        for name, batches in workloads.items()
        for index, batch in enumerate(batches)
        for column, values in batch.items()
    }
    np.savez(folder / "work.npz", **arrays)


def race(entries, rounds):
    """The median seconds of each row and column, for the best of that column's entries.

    An entry is a row's name, a side that has been warmed up, and a workload. After two rounds, one
    that is far behind another of its own column drops out.
    """
    times = {entry: [] for entry in entries}

    def best(entry, measure):
        rivals = (t for e, t in times.items() if (e[0], e[1].column) == (entry[0], entry[1].column))
        return min(map(measure, rivals))

    for number in range(rounds):
        if number == 2:
            times = {entry: t for entry, t in times.items() if min(t) < 1.2 * best(entry, min)}
        for (_, side, workload), found in times.items():
            found.append(side.run(workload)["seconds"])
    table = {}
    for entry in times:
        table.setdefault(entry[0], {})[entry[1].column] = best(entry, statistics.median)
    return table
