"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import logging
import sys
from collections.abc import Iterable

from tqdm import tqdm

log = logging.getLogger(__name__)


class _Lines:
    """Turns a bar's redrawings into log lines."""

    def write(self, text: str) -> None:
        if text.strip():
            log.info("%s", text.strip())

    def flush(self) -> None:
        pass


def progress(
    label: str, items: Iterable[object] | None = None, *, unit: str, **options: object
) -> tqdm:
    """Make a tqdm bar, which shows only for work that takes a while, and only at level INFO."""
    options = {"delay": 1.0, "unit_scale": unit in ("tokens", "lines")} | options
    if not sys.stderr.isatty():
        if options.get("total"):
            layout = "{n_fmt}/{total_fmt}{unit} [{elapsed}, {remaining} left{postfix}]"
        else:
            layout = "{n_fmt}{unit} [{elapsed}{postfix}]"
        options |= {"file": _Lines(), "mininterval": 10, "miniters": 1, "leave": False}
        options |= {"bar_format": "{desc}: " + layout}
    quiet = not log.isEnabledFor(logging.INFO)
    return tqdm(items, desc=label, unit=f" {unit}", disable=quiet, **options)
