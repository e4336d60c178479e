"""How a model runs when it answers: the size of a pass, its precision, and its static shapes."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import NamedTuple

from keras_bert_layers.devices.hardware import Device

GPU_SLOTS = 16_384  # tokens in a pass, padding included. A GPU gains little from more
SMALL_SHARE = 8  # a compiled model also has passes this many times smaller
ROWS_IN_LANE = 8  # the most, so that the number of rows is static too
# The widths of lanes. Rows that cannot share a lane are padded to it, and so need more widths.
PACKED_WIDTHS = (64, 512, 2048)
PADDED_WIDTHS = (64, 256, 512, 2048)
MOST_THREADS = 32


@dataclass(frozen=True)
class Passes:
    """The default suits a CPU.

    Attributes:
        precision: of the encoder. None leaves a model as it was built.
        compiled: whether XLA compiles the model, for a few static shapes.
        slots: the most tokens in a pass. None leaves that to the CPU's kernels.
    """

    device: Device = Device("CPU")  # noqa: RUF009 (it is frozen)
    precision: str | None = None
    compiled: bool = False
    slots: int | None = None

    @classmethod
    def on(cls, device: Device, precision: str | None, compiled: bool | None = None) -> Passes:
        """Half precision is compiled unless `compiled` says otherwise: it is slower without."""
        if compiled is None:
            compiled = precision not in (None, "float32")
        return cls(device, precision, compiled, GPU_SLOTS if device.kind == "GPU" else None)


class Shape(NamedTuple):
    """Of a compiled pass: it holds at most `rows` rows, in `lanes` lanes of `width` tokens."""

    width: int
    lanes: int
    rows: int


def static_shapes(slots: int, max_length: int, packed: bool) -> list[Shape]:
    """A wide pass and a small one for each width, and one lane for a lone short request."""
    usual = PACKED_WIDTHS if packed else PADDED_WIDTHS
    widths = [width for width in usual if width < max_length] + [max_length]
    sizes = {(widths[0], 1)}
    for width in widths:
        sizes.add((width, max(slots // width, 1)))
        if slots // SMALL_SHARE >= width:
            sizes.add((width, slots // SMALL_SHARE // width))
    rows_in_lane = ROWS_IN_LANE if packed else 1
    return [Shape(width, lanes, lanes * rows_in_lane) for width, lanes in sorted(sizes)]


class Chunking(NamedTuple):
    """How a stream of rows is cut into the calls of a graph, which sorts each call's rows.

    Attributes:
        area: the most rows times the longest one's characters, as answers are padded to the widest.
        threads: how many calls run at once, so that the host tokenizes while the device computes.
    """

    rows: int
    characters: int
    area: int
    threads: int


def chunking_for(device: Device) -> Chunking:
    if device.kind != "GPU":
        return Chunking(rows=512, characters=100_000, area=1_000_000, threads=1)
    threads = min(max(os.cpu_count() or 1, 2), MOST_THREADS)
    return Chunking(rows=4096, characters=150_000, area=8_000_000, threads=threads)
