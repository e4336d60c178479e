"""A real S3 server on loopback, with made-up keys."""

import os
import socket
import subprocess
import sys

import pytest

from tests.fitting.cluster import private_network

# The command, killed in its request to write a file whose name has argv[1]. Half of the body
# has been sent by then. Its leases expire quickly.
KILLED = """
import os, signal, socket, sys, s3fs
from keras_bert_layers.io import locks
from keras_bert_layers.cli import main
locks.BEAT, locks.EXPIRY = 0.2, 1.0
put = s3fs.S3FileSystem._put_file

async def struck(self, local, path, **options):
    if sys.argv[1] in path:
        body = open(local, "rb").read()
        server = socket.create_connection(("127.0.0.1", int(os.environ["PORT"])))
        head = f"PUT /{path} HTTP/1.1\\r\\nContent-Length: {len(body)}\\r\\n\\r\\n"
        server.sendall(head.encode() + body[: len(body) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    await put(self, local, path, **options)

s3fs.S3FileSystem._put_file = struck
sys.exit(main(sys.argv[2:]))
"""
FILL = """
import sys, s3fs
store = s3fs.S3FileSystem(config_kwargs={"retries": {"max_attempts": 10}})
store.mkdir("bucket")
store.put(sys.argv[1], "bucket/in", recursive=True)
"""
FETCH = "import sys, s3fs; s3fs.S3FileSystem().get('bucket/run', sys.argv[1], recursive=True)"


@pytest.fixture
def beside_a_store(tmp_path):
    """Runs a command where the store is, with made-up keys and a new temporary folder."""
    from tests.helpers import (
        run,
    )  # not above, or the process that only starts workers imports Keras

    pytest.importorskip("moto"), pytest.importorskip("s3fs")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = dict.fromkeys(name for name in os.environ if name.upper().endswith("_PROXY"))
    env |= {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up", "PORT": str(port)}
    env |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_EC2_METADATA_DISABLED": "true"}
    serve = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with (
        private_network() as prefix,
        subprocess.Popen([*prefix, *serve], stderr=subprocess.DEVNULL) as server,
    ):

        def command(*words, status=0):
            (disk := tmp_path / f"disk-{len(list(tmp_path.iterdir()))}").mkdir()
            return run(*prefix, *words, status=status, TMPDIR=str(disk), **env)

        try:
            yield command
        finally:
            server.kill()
