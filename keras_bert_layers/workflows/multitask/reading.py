"""How the labels of several heads are found in one table, and parsed."""

from collections.abc import Iterable, Iterator, Mapping

from keras_bert_layers.data.cells import is_absent
from keras_bert_layers.data.formats.folders import PARALLEL, join_lines, parallel_folder
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.reading import parse_inputs, read_rows
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import LabelReader, ParsedRow, Roles, Schema
from keras_bert_layers.data.source import SkippedRows
from keras_bert_layers.data.table import Reading, Record, Table
from keras_bert_layers.data.types import Row
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.io.remote import Url


class HeadLabels(LabelReader):
    """A column for each head, which that head's own reader parses.

    The column `label/NAME` of the result has each row as that head reads it, or None.
    """

    keywords = ("words", "labels")

    def __init__(self, heads: Mapping[str, LabelReader | None]) -> None:
        self.heads = {name: reader for name, reader in heads.items() if reader}
        if any("offsets" in reader.settings for reader in self.heads.values()):
            self.settings = ("offsets",)

    def open_path(self, path: PathLike | Url, reading: Reading) -> Table | None:
        """Open a folder with `seq.in`, in which each head has a file with a line for each text.

        That is the file of its name; or else `seq.out` for a tagger, and `label` for a classifier.
        """
        folder = parallel_folder(path)
        if folder is None:
            return None
        files: dict[str, str] = {}
        for head, reader in self.heads.items():
            column = reading.columns.get(f"label/{head}", head)
            usual = PARALLEL["tags" if reader.points_into_text else "label"]
            has_own_file = column != head or (folder / head).is_file()
            file = column if has_own_file else usual
            if not (folder / file).is_file():
                raise InputError(f"{folder} has no file {file}, for the labels of the head {head}.")
            rivals = [other for other in files if files[other] == file]
            if rivals:
                raise InputError(
                    f"{folder / file} could hold the labels of {rivals[0]} or of {head}. Give each "
                    "of the two a file that is called as the head is."
                )
            files[column] = file
        return join_lines(folder, files, reading.encoding)

    def choose_before_inputs(self, roles: Roles) -> None:
        """Take each head's labels from the column of its name."""
        heads_by_role = {f"label/{head}": head for head in self.heads}
        example = ", ".join(f"{head!r}: ..." for head in self.heads)
        cure = f"Call each column as its head is called, or in Python give labels as {{{example}}}."
        other_roles = roles.columns.keys() - heads_by_role.keys()
        if any(role.partition("/")[0] == "label" for role in other_roles):
            raise InputError(f"This model takes labels for {', '.join(self.heads)}. {cure}")
        for role, head in heads_by_role.items():
            if role not in roles.columns and not roles.take_by_name(role, [{name_key(head)}]):
                raise InputError(
                    f"{roles.table.origin.name} has no labels for the head {head}. Its columns "
                    f"are: {roles.table.listing()}. {cure}"
                )

    def parse(
        self, roles: Roles, records: Iterable[Record], skipped: SkippedRows
    ) -> Iterator[ParsedRow]:
        return parse_inputs(roles, records)

    def finish(self, roles: Roles, rows: Rows) -> Rows:
        by_head = {f"label/{head}": self._read_head(roles, rows, head) for head in self.heads}
        return rows.adding(**by_head)

    def _read_head(self, roles: Roles, rows: Rows, head: str) -> list[Row | None]:
        """Read the rows that have a label for one head, as a table of their own."""
        texts = rows.get("words") or rows["text"]
        if len(texts) != len(rows):
            raise InputError(f"{rows.origin.name} has texts in some rows, and words in others.")
        records = (
            (rows.lines[index], [texts[index], cell, index])
            for index, cell in enumerate(rows[f"label/{head}"])
            if not is_absent(cell)
        )
        table = Table(rows.origin, ["text", head, "index"], records)
        if not table.sample:
            return [None] * len(rows)
        reader = self.heads[head]
        offsets = roles.table.reading.offsets if "offsets" in reader.settings else None
        columns = {}
        if f"label/{head}" in roles.table.roles:  # given as a keyword
            table.roles = {"text": 0, "label": 1}
        else:
            columns = {"text": "1", "label": "2"}
        table.reading = Reading(columns, offsets=offsets, keep=["3"])
        own = read_rows(table, Schema(label=reader, words=roles.schema.words))
        indices = [kept["index"] for kept in own["kept"]]
        own_roles = [role for role in own.columns if role != "kept"]
        by_index = dict(zip(indices, own.records(*own_roles), strict=True))
        return [by_index.get(index) for index in range(len(rows))]
