"""Devices of type GPU that compute on the CPU. They show placement and copies, not speed."""

import ctypes
import hashlib
import subprocess
import tempfile
from pathlib import Path

import filelock
import tensorflow as tf
from tensorflow.python.distribute import collective_util, mirrored_strategy

SOURCE = Path(__file__).with_name("device.cc")


def built():
    """The library for the installed TensorFlow. Compiling it takes about a minute, once."""
    mark = hashlib.sha256(SOURCE.read_bytes() + tf.__file__.encode()).hexdigest()[:12]
    library = SOURCE.parents[3] / "build" / f"standin-{tf.__version__}-{mark}.so"
    library.parent.mkdir(exist_ok=True)
    with filelock.FileLock(f"{library}.lock"), tempfile.TemporaryDirectory(dir=library.parent) as d:
        if not library.exists():
            flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
            command = ["g++", "-w", "-DNDEBUG", "-fPIC", "-shared", SOURCE, "-o", f"{d}/new.so"]
            subprocess.run([*command, *flags], check=True)
            Path(d, "new.so").rename(library)
    return library


class StandIns:
    """Make this before TensorFlow makes its devices."""

    def __init__(self, count):
        self.count, self.library = count, ctypes.CDLL(str(built()), ctypes.RTLD_GLOBAL)
        self.library.standin_register(count)
        for counter in (self.library.standin_bytes_to_host, self.library.standin_products):
            counter.restype = ctypes.c_long
        _exchange_by_ring()

    def counts(self):
        """So far: the bytes copied to the host, and then each device's matrix products."""
        products = map(self.library.standin_products, range(self.count))
        return [self.library.standin_bytes_to_host(), *products]


def _exchange_by_ring():
    """There is no NCCL here, and MirroredStrategy has no public way to ask for a ring."""
    extended = mirrored_strategy.MirroredExtended
    stock = extended._make_collective_ops_with_fallbacks
    ring = collective_util.CommunicationImplementation.RING

    def by_ring(self):
        self._communication_options = collective_util.Options(implementation=ring)
        return stock(self)

    extended._make_collective_ops_with_fallbacks = by_ring
