"""What a run shows of itself: a progress line, TensorBoard logs, and a picture of its curves."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from keras_bert_layers.backend import tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.remote import Url
from keras_bert_layers.io.storage import new_file


class Reporter:
    """Shows a run's progress line, and writes its TensorBoard logs."""

    def __init__(self, logs: Place, start: int, total: int) -> None:
        self.bar = progress("Training", unit="steps", total=total, initial=start, smoothing=0.05)
        self.logs = logs
        self.shown = start
        self.local = tempfile.TemporaryDirectory(prefix="kbl-")  # for logs that go to a store
        folder = self.local.name if isinstance(logs, Url) else str(logs)
        self.writer = tf.summary.create_file_writer(folder)
        self.first_shown: tuple[float, int] | None = None  # the time, and the tokens by then

    def show(self, step: int, metrics: Mapping[str, float], tokens: int) -> None:
        """Show the latest metrics. The speed leaves out the first step, which traces the graph."""
        shown = [f"{name} {value:.3f}" for name, value in metrics.items()]
        if self.first_shown:
            start_time, start_tokens = self.first_shown
            speed = (tokens - start_tokens) / (time.perf_counter() - start_time)
            shown.append(f"{speed:,.0f} tokens/s")
        else:
            self.first_shown = time.perf_counter(), tokens
        self.bar.set_postfix_str(", ".join(shown), refresh=False)
        self.bar.update(step - self.shown)
        self.shown = step

    def write(self, group: str, step: int, values: Mapping[str, object]) -> None:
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
    path: Place, train: Sequence[Mapping[str, float]], dev: Sequence[Mapping[str, float]]
) -> None:
    """Plot losses on the left and accuracies on the right. Dev scores are dashed."""
    from matplotlib.figure import Figure

    names = list(train[0])
    kinds = [kind for kind in ("loss", "accuracy") if any(name.endswith(kind) for name in names)]
    if sum(name.endswith("_loss") for name in names) == 1:  # the total would repeat that one
        names = [name for name in names if name != "loss"]
    figure = Figure(figsize=(5 * len(kinds), 3.6), layout="constrained")
    for axes, kind in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
        of_kind = [name for name in names if name.endswith(kind)]
        for number, name in enumerate(of_kind):
            curves = (train, name, "-"), (dev, f"{name}, dev", ".--")
            for records, label, style in curves:
                steps = [record["step"] for record in records if name in record]
                values = [record[name] for record in records if name in record]
                if steps:
                    axes.plot(steps, values, f"C{number}{style}", label=label)
        axes.set(xlabel="step", title=kind.capitalize())
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    with new_file(path) as temporary:
        figure.savefig(temporary, dpi=120)
