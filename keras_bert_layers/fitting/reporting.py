"""What a run shows of itself: a progress line, TensorBoard logs, and a picture of its curves."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from keras_bert_layers.backend import tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.remote import Url
from keras_bert_layers.io.storage import new_file


class Reporter:
    def __init__(self, logs: Place, start: int, total: int) -> None:
        self.bar = progress("Training", unit="steps", total=total, initial=start, smoothing=0.05)
        self.logs, self.shown = logs, start
        self.local = tempfile.TemporaryDirectory(prefix="kbl-")  # for logs that go to a store
        folder = self.local.name if isinstance(logs, Url) else str(logs)
        self.writer = tf.summary.create_file_writer(folder)
        self.since: tuple[float, int] | None = None

    def show(self, step: int, metrics: Mapping[str, float], tokens: int) -> None:
        """Show the latest metrics. The rate leaves out the first step, which traces the graph."""
        shown = [f"{name} {value:.3f}" for name, value in metrics.items()]
        if self.since:
            rate = (tokens - self.since[1]) / (time.perf_counter() - self.since[0])
            shown.append(f"{rate:,.0f} tokens/s")
        self.since = self.since or (time.perf_counter(), tokens)
        self.bar.set_postfix_str(", ".join(shown), refresh=False)
        self.bar.update(step - self.shown)
        self.shown = step

    def write(self, group: str, step: int, values: Mapping[str, Any]) -> None:
        with self.writer.as_default(step):
            for name, value in values.items():
                if isinstance(value, float):
                    tf.summary.scalar(f"{group}/{name}", value)

    def flush(self) -> None:
        self.writer.flush()
        if isinstance(self.logs, Url):
            for file in Path(self.local.name).iterdir():
                (self.logs / file.name).upload(file)

    def close(self) -> None:
        self.bar.close()
        # An earlier error matters more than one in uploading.
        with self.local, closing(self.writer), suppress(InputError):
            self.flush()


def draw_curves(
    path: Place, train: Sequence[Mapping[str, Any]], dev: Sequence[Mapping[str, Any]]
) -> None:
    """Losses on the left, accuracies on the right. Held-out scores are dashed."""
    from matplotlib.figure import Figure

    parts = [name for name in train[0] if name.endswith("_loss")]
    names = [name for name in train[0] if name != "loss" or len(parts) != 1]  # a sum of one part
    kinds = [kind for kind in ("loss", "accuracy") if any(n.endswith(kind) for n in train[0])]
    figure = Figure(figsize=(5 * len(kinds), 3.6), layout="constrained")
    for axes, kind in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
        for number, name in enumerate(name for name in names if name.endswith(kind)):
            for rows, label, style in (train, name, "-"), (dev, f"{name}, dev", ".--"):
                if points := [(row["step"], row[name]) for row in rows if name in row]:
                    axes.plot(*zip(*points, strict=True), f"C{number}{style}", label=label)
        axes.set(xlabel="step", title=kind.capitalize())
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    with new_file(path) as temporary:
        figure.savefig(temporary, dpi=120)
