"""How a classifier's labels are found in a table, and parsed."""

from collections.abc import Iterable, Iterator

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import Cells, Label, as_label, as_text
from keras_bert_layers.data.reading import ValueLabels
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import ParsedRow, Roles, Schema
from keras_bert_layers.data.source import SkippedRows
from keras_bert_layers.data.table import Record
from keras_bert_layers.errors import quote
from keras_bert_layers.tasks import pairs


class ClassLabels(ValueLabels):
    """One column of classes, lists of them or numbers; or a column of 0 and 1 for each class.

    For pairs, a query's positives and negatives may stand for the labels 1 and 0.
    """

    settings = ("labels",)

    def may_be_left_out(self, schema: Schema) -> bool:
        return _takes_pairs(schema) or not schema.needs_label

    def choose_before_inputs(self, roles: Roles) -> None:
        if _takes_pairs(roles.schema):
            _choose_positives_and_negatives(roles)

    def choose_after_inputs(self, roles: Roles) -> None:
        if _takes_pairs(roles.schema):
            pairs.choose_lists(roles)
        super().choose_after_inputs(roles)
        if roles.schema.needs_label and not self.label_columns(roles):
            roles.take_only("label", [])
        pairs.check_negatives(roles)

    def choose_unnamed(self, roles: Roles) -> None:
        if "negative" in roles.columns:
            pairs.choose_verdict(roles)
        else:
            super().choose_unnamed(roles)

    def label_columns(self, roles: Roles) -> list[int]:
        if "negative" in roles.columns:  # where `_labelled_pairs` puts the label
            return [roles.columns["negative"]]
        return roles.all_of("label")

    def advice(self, roles: Roles, role: str) -> str:
        return " (or several 0/1 columns: a,b)" if role == "label" else ""

    def parse(
        self, roles: Roles, records: Iterable[Record], skipped: SkippedRows
    ) -> Iterator[ParsedRow]:
        if "negative" in roles.columns:
            records = _labelled_pairs(roles, pairs.matches(roles, records, skipped, strict=False))
        elif "text_pair" in roles.columns:
            records = pairs.one_pair_each(roles, records, strict=False)
        return super().parse(roles, records, skipped)

    def label_of(self, roles: Roles, line: int, cells: Cells) -> Label:
        if len(roles.labels) > 1:
            return _marked_columns(roles, line, cells)
        label = as_label(cells[roles.labels[0]])
        if label is None:
            cause = "is missing, or holds an object instead of a value"
            raise roles.table.origin.error(line, f"{roles.table.describe(*roles.labels)} {cause}.")
        return label

    def finish(self, roles: Roles, rows: Rows) -> Rows:
        """Objects of 0s and 1s that each mark exactly one name are single classes."""
        if not (roles.labels and isinstance(roles.table.sample[0][roles.labels[0]], dict)):
            return rows
        if all(isinstance(label, tuple) and len(label) == 1 for label in rows["label"]):
            return rows.adding(label=[name for (name,) in rows["label"]])
        return rows


def _takes_pairs(schema: Schema) -> bool:
    return "text_pair" in schema.all_inputs


def _choose_positives_and_negatives(roles: Roles) -> None:
    has_label = "label" not in roles.named and roles.called(names.LABELS)
    if has_label or "label" in roles.columns or roles.table.roles:
        return
    queries = roles.all_of("text") or roles.called(names.QUERIES)
    positives = roles.all_of("text_pair") or roles.called(names.POSITIVES)
    negatives = pairs.columns_of_negatives(roles)
    if queries and positives and negatives and roles.contents[positives[-1]].holds_words:
        roles.take_by_name("text", [names.QUERIES])
        roles.take_by_name("text_pair", [names.POSITIVES])
        roles.take("negative", negatives)


def _labelled_pairs(roles: Roles, matches: Iterable[pairs.Match]) -> Iterator[Record]:
    """Yield a row for each positive and negative, whose label takes the place of the negatives."""
    second = roles.columns["text_pair"]
    negative = roles.columns["negative"]
    for line, cells, positives, negatives in matches:
        for label, texts in ("1", positives), ("0", negatives):
            for text in texts:
                yield line, pairs.with_cells(cells, {second: text, negative: label})


def _marked_columns(roles: Roles, line: int, cells: Cells) -> Label:
    """Return the names of the label columns that hold a 1."""
    table = roles.table
    marked = []
    for column in roles.labels:
        value = as_text(cells[column]).strip().casefold()
        if value in names.YES:
            marked.append(table.names[column] or str(column + 1))
        elif value not in names.NO:
            cause = f"{table.describe(column)} must be 0 or 1, but is {quote(cells[column])}."
            raise table.origin.error(line, cause)
    return tuple(marked)
