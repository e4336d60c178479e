"""Which column has which role: by a flag, then by its name, then by content if only one fits."""

import logging
from collections.abc import Sequence

from keras_bert_layers.data import names, pair_roles
from keras_bert_layers.data.checks import check_columns
from keras_bert_layers.data.columns import Columns
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.source import IN_MEMORY
from keras_bert_layers.data.table import Reading, Schema, Table
from keras_bert_layers.errors import InputError, argument

logger = logging.getLogger(__name__)

ANSWER_NAMES = {"sampleweight"}.union(*names.LABEL, *names.ANSWERS, names.TAGS, names.SPANS)


class Roles(Columns):
    """A table's columns, given to the roles that a model wants, and then checked."""

    def __init__(self, table: Table, schema: Schema, reading: Reading) -> None:
        super().__init__(table, schema)
        self._learns_pairs = (
            schema.label in ("classes", "scores") and "text_pair" in schema.all_inputs
        )
        self._take_declared(reading)
        for name in reading.keep:
            column = self.find("keep", name)
            self.kept[table.names[column] or f"column {column + 1}"] = column
        if schema.label and "sample_weight" not in self.named:
            self.by_name("sample_weight", [{"sampleweight"}])
        if schema.label == "entities" and "label" not in self.named:
            self._choose_entities()
        if schema.label == "heads":
            self._choose_for_heads()
        self._choose_inputs()
        if schema.label not in (None, "heads") and "label" not in {*self.named, *self.columns}:
            self._choose_label()
        if schema.label == "classes" and schema.needs_label and not self.labels:
            self.take_only("label", [])
        if self._learns_pairs:
            pair_roles.check_negatives(self)
        self.guessed = self._guessed()
        check_columns(self)
        self._refuse_other_labels()
        table.awaited = self._awaited()
        self._announce()

    @property
    def is_mined(self) -> bool:
        """Whether a classifier is to learn from positives and negatives."""
        return self.schema.label == "classes" and "negative" in self.columns

    @property
    def labels(self) -> list[int]:
        """The label's column, or its several columns of 0 and 1."""
        if self.is_mined:
            return [self.columns["negative"]]
        return self.all_of("label")

    def _take_declared(self, reading: Reading) -> None:
        schema, table = self.schema, self.table
        known = [*schema.all_inputs, *["label", "sample_weight"] * bool(schema.label)]
        declared = {*reading.columns, *table.roles}
        if stray := sorted(role for role in declared if role.partition("/")[0] not in known):
            takes = " and ".join(schema.inputs)
            raise InputError(f"This model takes {takes}, so {argument(stray[0])} has no use.")
        self.named = {role.partition("/")[0] for role in declared}
        self.columns |= table.roles
        for role, value in reading.columns.items():
            if role in table.roles:
                continue
            parts = [value]
            if self._may_have_parts(role) and not self.matches(value):
                may_lack = self._learns_pairs or not schema.needs_label
                if role == "label" and value == "none" and may_lack:
                    continue
                parts = value.split(",")
            for part in parts:
                if (column := self.find(role, part)) not in self.free():
                    raise self.refusal(role, f"{table.describe(column)} is named twice")
                self.take(role, [*self.all_of(role), column])

    def _may_have_parts(self, role: str) -> bool:
        """A text whose answers have offsets is never joined to another."""
        if role in ("text", "text_pair"):
            return not self.schema.words and role not in self.schema.raw
        return role in ("label", "negative") and role not in self.schema.raw

    def _choose_for_heads(self) -> None:
        """Each head's labels are in the column of its name."""
        roles = {f"label/{head}": head for head in self.schema.heads}
        example = ", ".join(f"{head!r}: ..." for head in roles.values())
        cure = f"Call each column as its head is called, or in Python give labels as {{{example}}}."
        if any(role.partition("/")[0] == "label" for role in self.columns.keys() - roles.keys()):
            raise InputError(f"This model takes labels for {', '.join(roles.values())}. {cure}")
        for role, head in roles.items():
            if role not in self.columns and not self.by_name(role, [{name_key(head)}]):
                raise InputError(
                    f"{self.table.origin.name} has no labels for the head {head}. Its columns "
                    f"are: {self.table.listing()}. {cure}"
                )

    def _choose_inputs(self) -> None:
        schema = self.schema
        if schema.label == "scores":
            pair_roles.choose_matches(self)
        elif self._learns_pairs:
            pair_roles.choose_mined(self)
        if schema.words and "text" not in self.columns:
            self._choose_words()
        for role in schema.inputs:
            if role not in ("text", "text_pair") or role in schema.raw:
                self.by_name(role, [{name_key(role)}, *names.USUAL.get(role, ())])
        if "text" in schema.inputs:
            self._choose_texts()
        for role in (role for role in schema.inputs if role not in self.columns):
            self.take_only(role, [])
        if self._learns_pairs:
            pair_roles.choose_lists(self)
        pair_roles.choose_title(self)

    def _choose_texts(self) -> None:
        """The text, and its pair if the model needs one or the table plainly has one."""
        needs = "text_pair" in self.schema.inputs
        may = needs or "text_pair" in self.schema.optional
        if "text" in self.columns and ("text_pair" in self.columns or not needs):
            return
        if pair := self._named_pair():
            if not may:
                raise self.refusal("text", "it holds pairs, but the model takes single texts")
            self.columns["text"], self.columns["text_pair"] = pair
            return
        self.by_name("text", names.TEXT)
        if self.schema.documents and not needs:
            self.by_name("text", [names.TEXT_NAMES])
        if "text" not in self.columns:
            prose, bare = self._prose(), not any(self.keys)
            roles = ["text", "text_pair", *(x for x in self.schema.optional if x == "negative")]
            most = len(roles) if may and bare else 2 if needs else 0
            if 1 < len(prose) <= most and "text_pair" not in self.columns:
                self.columns |= zip(roles, prose, strict=False)
                return
            self._take_text("text", prose)
        if needs and "text_pair" not in self.columns:
            self._take_text("text_pair", self._prose())

    def _take_text(self, role: str, candidates: Sequence[int]) -> None:
        nested = [column for column in self.free() if self.contents[column].holds_spans]
        nested = [column for column in nested if self.contents[column].holds_words]
        if nested and not candidates:
            raise self.refusal(
                role,
                f"no column looks like the {role.replace('_', ' ')}, which must be whole and in "
                f"one cell: {self.table.describe(*nested)} holds records or lists of them",
            )
        self.take_only(role, candidates)

    def _choose_words(self) -> None:
        """Spans count a text's characters, and tags go with its words."""
        label = self.columns.get("label")
        if label is None or self.contents[label].holds_spans:
            if any(self.keys[column] in names.TEXT[0] for column in self.free()):
                return
            found = [c for c in self._ranked(names.WORDS) if self.contents[c].holds_lists]
        else:
            found = self._lists_first(names.WORDS)
        self.columns |= zip(["text"], found, strict=False)

    def _choose_entities(self) -> None:
        lists = self._ranked(names.SPANS)
        spans = [column for column in lists if self.contents[column].holds_spans]
        tags = [column for column in self._lists_first(names.TAGS) if self.contents[column].values]
        empty = [c for c in lists if not (self.keys[c] in names.TAGS or self.contents[c].values)]
        if spans:
            self.take_only("label", sorted({*spans, *empty}))
            return
        found = [column for column in tags if self.contents[column].holds_tags] or empty
        if self.schema.needs_label:  # or else a `label` may well be the class of a whole text
            found = found or tags or lists or self._lists_first(names.TAGS)
        self.columns |= zip(["label"], found, strict=False)

    def _choose_label(self) -> None:
        kind, needed = self.schema.label, self.schema.needs_label
        if kind in ("answers", "entities"):
            if not self.by_name("label", names.ANSWERS if kind == "answers" else []) and needed:
                self.take_only("label", [])
        elif kind == "scores" and not {"text_pair", "negative"} & self.columns.keys():
            return  # single texts have vectors to learn only if a user says so
        elif self.by_name("label", names.LABEL):
            return
        elif "negative" in self.columns:
            pair_roles.choose_verdict(self)
        elif self._is_cola():
            self.columns["label"] = 1
        elif needed or (self.free() and not any(self.keys)):
            found = [c for c in self.informative() if self.contents[c].may_be_labels]
            # A small file's labels need not repeat, but its identifiers never do.
            lone = [c for c in found if c not in self._sentences()]
            self.take_only("label", [c for c in found if self.contents[c].repeats] or lone)
        elif kind == "scores":
            pair_roles.choose_verdict(self)

    def _awaited(self) -> frozenset[str]:
        """The usual names of the roles that a table need not have, and that this one lacks."""
        schema, usual = self.schema, {"text_pair": {"textpair"}}
        if schema.label == "scores":
            usual["text_pair"] = {"textpair"}.union(*names.MATCHING["text_pair"])
        usual = {role: keys for role, keys in usual.items() if role in schema.optional}
        if "negative" in (*schema.optional, *self.columns) and "negative" not in self.named:
            usual["further negatives"] = {"negative"}
        if schema.documents and "text" not in self.named and "text_pair" not in self.columns:
            usual["title"] = {"title"}
        if schema.label:
            usual["sample_weight"] = {"sampleweight"}
        if schema.label and not schema.needs_label:
            usual["label"] = {"score", "answers", *names.LABEL[0], *names.SPANS, *names.TAGS[:2]}
        return frozenset().union(
            *(keys for role, keys in usual.items() if role not in self.columns)
        )

    def _guessed(self) -> set[str]:
        if self.is_mined:
            return set()
        plainest = {"text": names.TEXT[0], "text_pair": {"textpair"}, "label": names.LABEL[0]}
        inferred = (self.columns.keys() - self.named) & plainest.keys()
        found = {role for role in inferred if self.key_of(role) not in plainest[role]}
        if (self.key_of("text"), self.key_of("text_pair")) in self._pairs():
            found.discard("text")
        return found

    def _refuse_other_labels(self) -> None:
        """Stop if a column that was passed over would do as well as the label that was chosen."""
        columns = self.columns
        inferred = "label" in columns and "label" not in self.named
        if not inferred or self.schema.label in ("entities", "answers"):
            return
        scored = "text_pair" in columns and self.contents[columns["label"]].has_fractions
        doubtful = "label" in self.guessed and not scored
        rivals = [
            column
            for column in self.informative()
            if (found := self.contents[column]).may_be_labels and len({*found.values}) > 1
            if self.keys[column] in names.LABELS or (doubtful and found.repeats)
        ]
        self.take_only("label", [columns["label"], *rivals])

    def _announce(self) -> None:
        table = self.table
        chosen = {role: self.all_of(role) for role in self.columns}
        parts = [
            f"{role.replace('_', ' ')} from {table.describe(*c)}" for role, c in chosen.items() if c
        ]
        parts += [f"not used: {table.describe(*left)}"] if (left := self.informative()) else []
        if len(table.roles) < len(table.names):
            header = "" if any(table.names) else " (no header)"
            # A program's log shows only warnings, and a misspelt column must not pass in silence.
            odd = [c for c in left if self.schema.label or self.keys[c] not in ANSWER_NAMES]
            level = logging.WARNING if odd and table.origin.name == IN_MEMORY else logging.INFO
            logger.log(level, "%s%s: %s.", table.origin.name, header, "; ".join(parts))

    def _ranked(self, keys: Sequence[str]) -> list[int]:
        return [column for key in keys for column in self.free() if self.keys[column] == key]

    def _lists_first(self, keys: Sequence[str]) -> list[int]:
        return sorted(self._ranked(keys), key=lambda column: not self.contents[column].holds_lists)

    def _pairs(self) -> list[tuple[str, str]]:
        """The usual names of two texts. Only to a model that needs two is `text` the second."""
        if "text_pair" in self.schema.inputs:
            return [*names.PAIRS, ("query", "text")]
        return names.PAIRS

    def _named_pair(self) -> tuple[int, int] | None:
        def candidates(role: str, key: str) -> list[int]:
            columns = [self.columns[role]] if role in self.columns else self.free()
            return [column for column in columns if self.keys[column] == key]

        found = [
            (left, right)
            for left_key, right_key in self._pairs()
            for left in candidates("text", left_key)
            for right in candidates("text_pair", right_key)
        ]
        if len(found) > 1:
            raise self.refusal("text", "several pairs of columns could be the texts")
        return found[0] if found else None

    def _sentences(self) -> list[int]:
        return [column for column in self.informative() if self.contents[column].holds_sentences]

    def _prose(self) -> list[int]:
        """The free columns that read as sentences or, failing that, as varied words."""
        lettered = (column for column in self.informative() if self.contents[column].is_lettered)
        words = [c for c in lettered if self.contents[c].is_varied or len(self.keys) == 1]
        return self._sentences() or words

    def _is_cola(self) -> bool:
        """GLUE's CoLA has no header: a source, the label, a linguist's asterisk, the sentence."""
        if self.free() != [0, 1, 2] or any(self.keys):
            return False
        labels, marks = self.contents[1].values, "".join(self.contents[2].values)
        return {*labels} <= {"0", "1"} and {*marks} <= {*"*?"}
