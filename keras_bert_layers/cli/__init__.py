"""The `kbl` command. Results go to standard output; progress and logs to standard error."""

import logging
import os
import signal
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence

from keras_bert_layers.cli.arguments import flag, parse_command
from keras_bert_layers.cli.mistakes import with_twin
from keras_bert_layers.cli.standard_output import writing_results
from keras_bert_layers.errors import (
    InputError,
    Interrupted,
    TrainingError,
    spelling,
    without_secrets,
)
from keras_bert_layers.jobs.parser import Parser
from keras_bert_layers.workflows.contract import register_workflows

MOST_REMEMBERED = 10_000  # lines
TRITON_MATMULS = "--xla_gpu_enable_triton_gemm"
LOADED = b"\0"
# A process that collects the import's messages, and shows them if the import aborts this process.
WITNESS = f"""
import sys
said = sys.stdin.buffer.read()
if {LOADED!r} not in said:
    sys.stderr.buffer.write(said + b"kbl: error: importing TensorFlow ended the process.\\n")
"""


def main(argv: Sequence[str] | None = None) -> int:
    command, arguments = parse_command(argv)
    _set_up_output()
    _compile_sooner()
    usual_spelling = spelling.set(flag)
    try:
        _check_early(command, arguments)
        _import_tensorflow_quietly()
        _require_tensorflow_text()
        from keras_bert_layers.cli.commands import print_json

        register_workflows()
        result = arguments.run_command(arguments)
        if result is not None:
            print_json(result)
        with writing_results():
            sys.stdout.flush()
    except InputError as error:
        return _fail(2, f"error: {with_twin(str(error), command, arguments)}")
    except TrainingError as error:
        return _fail(1, f"error: {error}")
    except Interrupted as stop:
        return _fail(128 + stop.signal, str(stop))
    except KeyboardInterrupt:
        return _fail(128 + signal.SIGINT, "interrupted")
    except BrokenPipeError:  # as after `| head`
        return 128 + 13
    except OSError as error:  # the system's refusal, where nothing has explained it
        return _fail(2, f"error: {error}")
    finally:
        spelling.reset(usual_spelling)
    return 0


def _check_early(command: Parser, arguments: Namespace) -> None:
    """Stop at a mistake that shows without TensorFlow.

    A worker first joins its cluster. The others then hear that it has gone, and do not wait for it.
    """
    try:
        for check in command.checks:
            check(arguments)
    except InputError:
        name = getattr(arguments, "strategy", None)
        if name in ("auto", "multi-worker") and os.environ.get("TF_CONFIG"):
            _import_tensorflow_quietly()
            from keras_bert_layers.fitting.strategies import strategy

            strategy(name)
        raise


def _fail(status: int, message: str) -> int:
    print(f"kbl: {without_secrets(message)}", file=sys.stderr)
    return status


class _Handler(logging.Handler):
    """Writes above any progress bar. A file may be read twice, but its messages come once."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        line = prefix + without_secrets(record.getMessage())
        if line not in self.said:
            tqdm.write(line, sys.stderr)
        if len(self.said) < MOST_REMEMBERED:
            self.said.add(line)


def _import_tensorflow_quietly() -> None:
    """Hide the banners that its libraries write as they load, before they read the log level."""
    log_level = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if log_level != "3" or "tensorflow" in sys.modules:
        return
    standard_error = os.dup(2)
    command = [sys.executable, "-I", "-S", "-c", WITNESS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as witness:
        assert witness.stdin
        os.dup2(witness.stdin.fileno(), 2)
        try:
            import tensorflow  # noqa: F401
        finally:
            os.write(2, LOADED)
            os.dup2(standard_error, 2)
            os.close(standard_error)


def _require_tensorflow_text() -> None:
    import keras_bert_layers.backend  # noqa: F401 (it names a missing tf-keras, which fails both)

    try:
        import tensorflow_text  # noqa: F401
    except Exception as error:  # one built for another TensorFlow fails with that one's types
        raise InputError(
            f"The tokenizer needs tensorflow-text, which cannot be imported ({error}). Install the "
            "release that matches your TensorFlow's: pip install tensorflow-text"
        ) from error


def _compile_sooner() -> None:
    """Leave a GPU's matmuls to cuBLAS. It is as fast, and XLA need not tune a kernel for each."""
    flags = os.environ.get("XLA_FLAGS", "")
    names_a_file = bool(flags) and not flags.startswith("--")
    if TRITON_MATMULS not in flags and not names_a_file:
        os.environ["XLA_FLAGS"] = f"{flags} {TRITON_MATMULS}=false".strip()


def _set_up_output() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
    ours = logging.getLogger("keras_bert_layers")
    ours.handlers = [_Handler()]
    ours.propagate = False
    ours.setLevel(logging.INFO)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")
