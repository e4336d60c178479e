"""Text that a spreadsheet would run as a formula, and the apostrophe that keeps it text."""

from keras_bert_layers.data.names import is_number

SIGNS = tuple("=+-@＝＋－＠")


def escaped(text: str) -> str:
    """A text as a cell of a CSV. One that already looks escaped gets a further apostrophe."""
    if _needs_apostrophe(text):
        return f"'{text}"
    return text


def unescaped(cell: str) -> str:
    """The text that `escaped` made a cell from."""
    if cell.startswith("'") and _needs_apostrophe(cell):
        return cell[1:]
    return cell


def _needs_apostrophe(text: str) -> bool:
    bare = text.lstrip("'")
    risky = bare.lstrip().startswith(SIGNS) or bare.startswith(("\t", "\r", "\n"))
    return risky and not is_number(bare)
