"""The processes that train together. With one process, nothing is exchanged."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.errors import InputError, TrainingError

T = TypeVar("T")
ROLES = ("chief", "worker")


def cluster_size() -> int:
    """Count the workers that TF_CONFIG names. If it names any, it must say which this one is."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = config.get("cluster", {})
        task = config.get("task") or {}
        places = []
        for role in ROLES:
            places += [(role, index) for index in range(len(cluster.get(role, [])))]
        here = task.get("type"), int(task.get("index", 0))
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"TF_CONFIG does not describe a cluster: {error}.") from error
    if len(places) > 1 and here not in places:
        last = json.dumps({"type": places[-1][0], "index": places[-1][1]})
        found = json.dumps(task) if task else "missing"
        raise InputError(
            f'TF_CONFIG\'s "task" must say which of its {len(places)} workers this is, such as '
            f"{last}. It is {found}."
        )
    return len(places)


class Workers:
    """Exchanges values among the workers, which must all make the same calls in the same order."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.several = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
        self.is_chief = not self.several or strategy.extended.should_checkpoint
        self._strategy = strategy

        @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)], autograph=False)
        def exchange(codes: tf.Tensor) -> tf.Tensor:
            return strategy.gather(strategy.run(tf.identity, (codes,)), axis=0)

        self._exchange = exchange

    def gather(self, value: T) -> list[T]:
        """Return every worker's value, which JSON must be able to hold. The chief's is first."""
        if not self.several:
            return [value]
        codes = np.frombuffer(f"{json.dumps(value)}\n".encode(), np.uint8)
        lines = np.uint8(self._exchange(np.int64(codes))).tobytes().splitlines()
        replicas_each = len(self._strategy.extended.worker_devices)  # each sends the same line
        return [json.loads(line) for line in lines[::replicas_each]]

    def on_chief(self, work: Callable[[], T]) -> T:
        """Run something on the chief alone. All wait for it, and get its result or its refusal."""
        try:
            result = work() if self.is_chief else None
        except (InputError, TrainingError) as error:
            self.gather([None, str(error)])
            raise
        shared, refusal = self.gather([result, None])[0]
        if refusal:
            raise InputError(f"The chief has stopped: {refusal}")
        return shared  # type: ignore[return-value]

    def compare(self, settings: Mapping[str, object]) -> None:
        """Refuse to go on unless all have the same settings."""
        first, *others = self.gather(dict(settings))
        for number, other in enumerate(others, 1):
            differences = [
                f"{name} is {first.get(name)} on the first and {other.get(name)} on worker {number}"
                for name in first | other
                if first.get(name) != other.get(name)
            ]
            if differences:
                raise InputError(
                    f"The workers have different data or settings: {'; '.join(differences)}. "
                    "Give them all the same command and files."
                )
