"""Worker processes on 127.0.0.1. They listen on every interface, so they get their own network."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys

from tests.data import ROOT

HOLD_NETWORK = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # bring loopback up
print("ready", flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def private_network():
    """Yields the prefix that runs a command with loopback alone, or none if that is refused."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        yield []
        return
    user = ["--user", "--map-root-user"] if os.geteuid() else []
    command = ["unshare", *user, "--net", sys.executable, "-c", HOLD_NETWORK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        enter = ["nsenter", f"--target={holder.pid}", "--net"]
        enter += ["--user", "--preserve-credentials"] if user else []
        yield enter if holder.stdout.readline() else []


@contextlib.contextmanager
def two_workers(command_of, folder, **env):
    """Yields two running processes. Each has a `log()` of what it has printed."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    with private_network() as prefix, contextlib.ExitStack() as stack:
        workers = []
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            path = folder / f"worker-{index}.log"
            worker = subprocess.Popen(
                [*prefix, *map(str, command_of(index))],
                cwd=ROOT,
                env=os.environ | env | {"TF_CONFIG": config},
                stdout=stack.enter_context(path.open("w")),
                stderr=subprocess.STDOUT,
            )
            worker.log = path.read_text
            stack.callback(worker.wait)
            stack.callback(worker.kill)
            workers.append(worker)
        yield workers


def finish(workers):
    for worker in workers:
        assert worker.wait(400) == 0, worker.log()[-5000:]
