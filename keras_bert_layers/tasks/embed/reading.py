"""How an embedder's pairs, with their negatives or scores, are found in a table, and parsed."""

import re
from collections.abc import Iterable, Iterator
from itertools import cycle, islice

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.reading import ValueLabels
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import ParsedRow, Roles
from keras_bert_layers.data.source import SkippedRows
from keras_bert_layers.data.table import Record
from keras_bert_layers.errors import InputError, argument, first_few
from keras_bert_layers.tasks import pairs

NAME_OF_SCORES = re.compile("score|similarity|rating|stars|relevance|评分")
SECOND_TEXTS = (names.POSITIVES, {"context"})  # further names, in tiers
NO_NEGATIVE = ""  # for a row whose list of negatives is empty


class PairScores(ValueLabels):
    """A score for each pair. Pairs with no scores all match, and may have negatives."""

    def choose_before_inputs(self, roles: Roles) -> None:
        roles.take_by_name("text", [{"anchor"}])
        roles.take_by_name("text_pair", SECOND_TEXTS)
        negatives = pairs.columns_of_negatives(roles)
        if negatives and "negative" not in roles.columns:
            roles.take("negative", negatives)

    def choose_after_inputs(self, roles: Roles) -> None:
        takes_pairs = "text_pair" in roles.schema.all_inputs
        if takes_pairs:
            pairs.choose_lists(roles)
        # Single texts have vectors to learn only if a user says so.
        if "text_pair" in roles.columns or "negative" in roles.columns:
            super().choose_after_inputs(roles)
        if takes_pairs:
            pairs.check_negatives(roles)
        if "text_pair" in roles.schema.optional and "text_pair" not in roles.columns:
            roles.table.awaited.update(*SECOND_TEXTS)

    def choose_unnamed(self, roles: Roles) -> None:
        if "negative" not in roles.columns:
            super().choose_unnamed(roles)
        if "label" not in roles.columns:
            pairs.choose_verdict(roles)

    def parse(
        self, roles: Roles, records: Iterable[Record], skipped: SkippedRows
    ) -> Iterator[ParsedRow]:
        if "text_pair" in roles.columns and "negative" in roles.columns:
            records = _triplets(roles, pairs.matches(roles, records, skipped, strict=True))
        elif "text_pair" in roles.columns:
            records = pairs.one_pair_each(roles, records, strict=True)
        return super().parse(roles, records, skipped)

    def finish(self, roles: Roles, rows: Rows) -> Rows:
        if roles.labels and "text_pair" in rows:
            _refuse_classes(roles, rows)
        return rows


def _triplets(roles: Roles, matches: Iterable[pairs.Match]) -> Iterator[Record]:
    """Yield as many rows for a query as the longer of its two lists has texts."""
    second = roles.columns["text_pair"]
    third = roles.columns["negative"]
    for line, cells, positives, negatives in matches:
        both = zip(cycle(positives), cycle(negatives or [NO_NEGATIVE]))
        for positive, negative in islice(both, max(len(positives), len(negatives))):
            yield line, pairs.with_cells(cells, {second: positive, third: negative})


def _refuse_classes(roles: Roles, rows: Rows) -> None:
    """Raise if the labels may be classes: NLI's 0, 1 and 2 would pull contradictions together."""
    if "label" in roles.named or NAME_OF_SCORES.search(roles.key_of("label") or ""):
        return
    found = {as_text(cell).strip().removesuffix(".0") for cell in rows["label"]}
    are_marks = found <= {"0", "1"} or found <= {"-1", "1"}
    if are_marks and roles.key_of("text") != "premise":
        return
    if all(cell.lstrip("-").isdecimal() for cell in found):
        raise InputError(
            f"{rows.origin.name}: the labels {first_few(sorted(found), 10)} may be classes, and "
            "an embedder would take a higher number for a closer pair. If they are such scores, "
            f"name their column with {argument('label')}."
        )
