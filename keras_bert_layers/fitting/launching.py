"""The `train_function` of a `fit` on our own data. It runs several short steps in one launch."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from keras_bert_layers.backend import HOST, LEGACY, Tensor, count_train_step, keras, tf

Logs = dict[str, Tensor]
Batch = tuple[Tensor, ...]  # inputs by name, targets, and perhaps weights


class Launcher:
    """Keras calls this for each step. A batch may wait until a launch is full, or is flushed.

    Args:
        whole: compile the whole of `train_step`, with its update. That needs one replica.
        per_launch: the most steps that such a function runs in one call.
        settings: whatever else its graphs depend on, for a later `fit` to compare.
    """

    def __init__(self, model: keras.Model, whole: bool, per_launch: int, settings: object) -> None:
        self.model = model
        self.whole = whole
        self.per_launch = per_launch
        self.settings = settings
        self.waiting: list[Batch] = []
        self.logs: Logs = {}
        if whole:
            run = self._several_steps if per_launch > 1 else model.train_step
            self._run = tf.function(run, jit_compile=True, autograph=False)
        elif model.run_eagerly:
            self._run = self._distributed_step
        else:
            # tf-keras lets a subclass's own step branch on tensors.
            self._run = tf.function(self._distributed_step, autograph=LEGACY)

    def begin(
        self,
        per_epoch: int,
        per_call: int,
        logs_each_step: bool,
        other_batches: Callable[[], Iterator[Batch] | None],
    ) -> None:
        """Prepare for a call of `fit`.

        Args:
            per_call: Keras's `steps_per_execution`.
            logs_each_step: whether anything reads the logs. Given any, Keras waits for the device.
            other_batches: is called at the first step. It may give an iterator in place of Keras's.
        """
        self.per_epoch = per_epoch
        self.per_call = per_call
        self.logs_each_step = logs_each_step
        self.other_batches = other_batches
        self.taken = 0
        self.waiting.clear()

    def __call__(self, iterator: Iterator[Batch]) -> Logs:
        if self.taken == 0:
            self.other_iterator = self.other_batches()
            del self.other_batches  # which would keep the data alive after the fit
        iterator = self.other_iterator or iterator
        left_in_epoch = self.per_epoch - self.taken % self.per_epoch
        for _ in range(min(self.per_call, left_in_epoch)):
            self.taken += 1
            if self.logs_each_step:
                count_train_step(self.model)
            if self.whole:
                self._add(next(iterator))
            else:
                self.logs = self._run(iterator)
        epoch_ends = self.taken % self.per_epoch == 0
        if epoch_ends or self.per_call > 1:
            self.flush()
        if epoch_ends or self.logs_each_step:
            return self.logs
        return {}

    def flush(self) -> None:
        """Run the batches that wait. Their number is an input, so fewer compile nothing new."""
        if not self.waiting:
            return
        batches = self.waiting
        self.waiting = []
        if self.per_launch == 1:
            self.logs = self._run(*batches)
            return
        spare = batches[-1:] * (self.per_launch - len(batches))
        with tf.device(HOST):
            stacked = tf.nest.map_structure(lambda *each: tf.stack(each), *batches, *spare)
            count = tf.constant(len(batches))
        self.logs = self._run(stacked, count)

    def _add(self, batch: Batch) -> None:
        if self.waiting and _shapes(batch) != _shapes(self.waiting[0]):
            self.flush()
        self.waiting.append(batch)
        if len(self.waiting) == self.per_launch:
            self.flush()

    def _several_steps(self, batches: Batch, count: Tensor) -> Logs:
        def step(number: Tensor) -> list[Tensor]:
            self.model.train_step(tf.nest.map_structure(lambda x: tf.gather(x, number), batches))
            return [number + 1]

        tf.while_loop(lambda number: number < count, step, [0], parallel_iterations=1)
        return self.model.get_metrics_result()

    def _distributed_step(self, iterator: Iterator[Batch]) -> Logs:
        """Every replica's metrics have the sums of all, so the first one's logs will do."""
        strategy = self.model.distribute_strategy
        logs = strategy.run(self.model.train_step, (next(iterator),))
        return strategy.experimental_local_results(logs)[0]


def _shapes(batch: Batch) -> list[tf.TensorShape]:
    return [x.shape for x in batch[0].values()]
