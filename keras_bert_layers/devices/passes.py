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
    """How rows go through a model, a group in each pass. The defaults suit a CPU.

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
        """Return the passes for a device. By default half precision is compiled, for speed."""
        if compiled is None:
            compiled = precision not in (None, "float32")
        if device.kind == "GPU":
            return cls(device, precision, compiled, GPU_SLOTS)
        return cls(device, precision, compiled)


class Shape(NamedTuple):
    """The shape of a compiled pass: at most `rows` rows, in `lanes` lanes of `width` tokens."""

    width: int
    lanes: int
    rows: int


def static_shapes(slots: int, max_length: int, packed: bool) -> list[Shape]:
    """List the shapes to compile, narrowest first.

    Each width has a full pass and a small one. The narrowest also has one lane, for a lone row.
    """
    if packed:
        usual: tuple[int, ...] = PACKED_WIDTHS
        rows_in_lane = ROWS_IN_LANE
    else:
        usual = PADDED_WIDTHS
        rows_in_lane = 1
    small_slots = slots // SMALL_SHARE
    widths = [width for width in usual if width < max_length] + [max_length]
    sizes = {(widths[0], 1)}
    for width in widths:
        sizes.add((width, max(slots // width, 1)))
        if small_slots >= width:
            sizes.add((width, small_slots // width))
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
    cores = os.cpu_count() or 1
    threads = min(max(cores, 2), MOST_THREADS)
    return Chunking(rows=4096, characters=150_000, area=8_000_000, threads=threads)
