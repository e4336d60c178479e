"""What a run shows of itself: a progress line, TensorBoard logs, and a picture of its curves."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_bert_layers.progress import progress
from keras_bert_layers.storage import new_file


class Reporter:
    def __init__(self, folder: Path, start: int, total: int) -> None:
        self.bar = progress("Training", unit="steps", total=total, initial=start, smoothing=0.05)
        self.writer = tf.summary.create_file_writer(str(folder / "logs"))
        self.since: tuple[float, int] | None = None

    def step(self, metrics: Mapping[str, float], tokens: int) -> None:
        """Show the latest metrics. The rate leaves out the first step, which traces the graph."""
        shown = [f"{name} {value:.3f}" for name, value in metrics.items()]
        if self.since:
            rate = (tokens - self.since[1]) / (time.perf_counter() - self.since[0])
            shown.append(f"{rate:,.0f} tokens/s")
        self.since = self.since or (time.perf_counter(), tokens)
        self.bar.set_postfix_str(", ".join(shown), refresh=False)
        self.bar.update()

    def write(self, group: str, step: int, values: Mapping[str, Any]) -> None:
        with self.writer.as_default(step):
            for name, value in values.items():
                if isinstance(value, float):
                    tf.summary.scalar(f"{group}/{name}", value)

    def close(self) -> None:
        self.bar.close()
        self.writer.close()


def draw_curves(path: Path, history: Sequence[Mapping[str, float]]) -> None:
    """Losses on the left, accuracies on the right."""
    from matplotlib.figure import Figure

    kinds = [kind for kind in ("loss", "accuracy") if any(n.endswith(kind) for n in history[0])]
    figure = Figure(figsize=(5 * len(kinds), 3.6), layout="constrained")
    for axes, kind in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
        for name in (name for name in history[0] if name.endswith(kind)):
            axes.plot([row["step"] for row in history], [row[name] for row in history], label=name)
        axes.set(xlabel="step", title=f"Training {kind}")
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    with new_file(path) as temporary:
        figure.savefig(temporary, dpi=120)
