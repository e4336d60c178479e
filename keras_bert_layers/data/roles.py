"""Which column has which role: by a flag, then by its name, then by content if only one fits."""

import logging
from collections.abc import Collection, Sequence

from keras_bert_layers.data import names
from keras_bert_layers.data.contents import Contents
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.source import IN_MEMORY
from keras_bert_layers.data.table import WHOLE_LINE, Reading, Table, Wanted
from keras_bert_layers.errors import InputError, argument

logger = logging.getLogger(__name__)

Tiers = Sequence[Collection[str]]
ANSWER_NAMES = {"sampleweight"}.union(*names.LABEL, *names.ANSWERS, names.TAGS, names.SPANS)


class Roles:
    """A table's columns, each given to one role. Where two readings fit, it stops.

    Attributes:
        columns: by role. The `label` may be several columns of 0 and 1, which are in `labels`.
        kept: the columns to copy into the output, by name.
        guessed: the roles that neither a flag nor the plainest name settled.
    """

    def __init__(self, table: Table, wanted: Wanted, reading: Reading) -> None:
        self._table, self._wanted, self._keys = table, wanted, table.keys
        self._contents = [Contents(table, column) for column in range(len(table.names))]
        self.columns, self.labels = dict[str, int](), list[int]()
        declared = self._take_declared(reading)
        if wanted.label and "sample_weight" not in declared:
            self._by_name("sample_weight", [{"sampleweight"}])
        if wanted.label == "entities" and "label" not in declared:
            self._choose_entities()
        if wanted.label == "heads":
            self._choose_for_heads()
        self._choose_inputs()
        if wanted.label not in (None, "heads") and "label" not in {*declared, *self.columns}:
            self._choose_label()
        self.labels = self.labels or [c for role, c in self.columns.items() if role == "label"]
        self.guessed = self._guessed(self.columns.keys() - declared)
        self._refuse_rivals("label" not in declared)
        kept = (self._find("keep", name) for name in reading.keep)
        self.kept = {table.names[column] or f"column {column + 1}": column for column in kept}
        table.awaited = self._awaited()
        self._announce()

    def _take_declared(self, reading: Reading) -> set[str]:
        wanted, table = self._wanted, self._table
        known = [*wanted.all_inputs, *["label", "sample_weight"] * bool(wanted.label)]
        declared = {*reading.columns, *table.roles}
        if stray := sorted(role for role in declared if role.partition("/")[0] not in known):
            takes = " and ".join(wanted.inputs)
            raise InputError(f"This model takes {takes}, so {argument(stray[0])} has no use.")
        self.columns |= table.roles
        for role, value in reading.columns.items():
            whole = role != "label" or self._matches(value)
            if role in table.roles or (not whole and value == "none" and not wanted.needs_label):
                continue
            for part in [value] if whole else value.split(","):
                if (column := self._find(role, part)) not in self._free():
                    raise self._refusal(role, f"{table.describe(column)} is named twice")
                self.columns[role] = column
                self.labels += [column] * (role == "label")
        return {role.partition("/")[0] for role in declared}

    def _choose_for_heads(self) -> None:
        """Each head's labels are in the column of its name."""
        roles = {f"label/{head}": head for head in self._wanted.heads}
        example = ", ".join(f"{head!r}: ..." for head in roles.values())
        cure = f"Call each column as its head is called, or in Python give labels as {{{example}}}."
        if any(role.partition("/")[0] == "label" for role in self.columns.keys() - roles.keys()):
            raise InputError(f"This model takes labels for {', '.join(roles.values())}. {cure}")
        for role, head in roles.items():
            if role not in self.columns and not self._by_name(role, [{name_key(head)}]):
                raise InputError(
                    f"{self._table.origin.name} has no labels for the head {head}. Its columns "
                    f"are: {self._table.listing()}. {cure}"
                )

    def _choose_inputs(self) -> None:
        wanted = self._wanted
        if wanted.label == "scores":  # an embedder's pairs have further usual names
            for role, tiers in names.MATCHING.items():
                self._by_name(role, tiers)
        if wanted.words and "text" not in self.columns:
            self._choose_words()
        for role in wanted.inputs:
            if role not in ("text", "text_pair") or role in wanted.raw:
                self._by_name(role, [{name_key(role)}, *names.USUAL.get(role, ())])
        if "text" in wanted.inputs:
            self._choose_texts()
        for role in (role for role in wanted.inputs if role not in self.columns):
            self._take_only(role, [])

    def _choose_texts(self) -> None:
        """The text, and its pair if the model needs one or the table plainly has one."""
        needs = "text_pair" in self._wanted.inputs
        may = needs or "text_pair" in self._wanted.optional
        if "text" in self.columns and ("text_pair" in self.columns or not needs):
            return
        if pair := self._named_pair():
            if not may:
                raise self._refusal("text", "it holds pairs, but the model takes single texts")
            self.columns["text"], self.columns["text_pair"] = pair
            return
        if "text" not in self.columns and self._by_name("text", names.TEXT):
            chosen = self._contents[column := self.columns["text"]]
            if not (self._keys[column] in names.TEXT[0] or chosen.is_spaced or chosen.is_varied):
                self._take_only("text", [column, *self._sentences()])  # such as COPA's `question`
        if "text" not in self.columns:
            prose, bare = self._prose(), not any(self._keys)
            roles = ["text", "text_pair", *(x for x in self._wanted.optional if x == "negative")]
            most = len(roles) if may and bare else 2 if needs else 0
            if 1 < len(prose) <= most and "text_pair" not in self.columns:
                self.columns |= zip(roles, prose, strict=False)
                return
            self._take_only("text", prose)
        if needs and "text_pair" not in self.columns:
            self._take_only("text_pair", self._prose())

    def _choose_words(self) -> None:
        """Spans count a text's characters, and tags go with its words."""
        label = self.columns.get("label")
        if label is None or self._contents[label].holds_spans:
            if any(self._keys[column] in names.TEXT[0] for column in self._free()):
                return
            found = [c for c in self._ranked(names.WORDS) if self._contents[c].holds_lists]
        else:
            found = self._lists_first(names.WORDS)
        self.columns |= zip(["text"], found, strict=False)

    def _choose_entities(self) -> None:
        lists = self._ranked(names.SPANS)
        spans = [column for column in lists if self._contents[column].holds_spans]
        tags = [column for column in self._lists_first(names.TAGS) if self._contents[column].values]
        empty = [c for c in lists if not (self._keys[c] in names.TAGS or self._contents[c].values)]
        if spans:
            self._take_only("label", sorted({*spans, *empty}))
            return
        found = [column for column in tags if self._contents[column].holds_tags] or empty
        if self._wanted.needs_label:  # or else a `label` may well be the class of a whole text
            found = found or tags or lists or self._lists_first(names.TAGS)
        self.columns |= zip(["label"], found, strict=False)

    def _choose_label(self) -> None:
        kind, needed = self._wanted.label, self._wanted.needs_label
        if kind in ("answers", "entities"):
            if not self._by_name("label", names.ANSWERS if kind == "answers" else []) and needed:
                self._take_only("label", [])
        elif kind == "scores" and not {"text_pair", "negative"} & self.columns.keys():
            return  # single texts have vectors to learn only if a user says so
        elif self._by_name("label", names.LABEL) or "negative" in self.columns:
            return
        elif self._is_cola():
            self.columns["label"] = 1
        elif needed or (self._free() and not any(self._keys)):
            found = [c for c in self._informative() if self._contents[c].may_be_labels]
            # A small file's labels need not repeat, but its identifiers never do.
            lone = [c for c in found if c not in self._sentences()]
            self._take_only("label", [c for c in found if self._contents[c].repeats] or lone)
        elif kind == "scores":
            self._choose_verdict()

    def _choose_verdict(self) -> None:
        """For pairs with no label of a usual name: the column that says which of them match."""
        left = (c for c in self._informative() if self._keys[c] not in names.ABOUT_QUESTIONS)
        found = [column for column in left if self._contents[column].may_be_verdicts]
        if len(found) > 1 or (found and not self._contents[found[0]].holds_marks):
            raise InputError(
                f"{self._table.origin.name}: {self._table.describe(*found)} could say how well "
                f"each pair matches. Name the scores with {argument('label')}; or if every row is "
                f"a match, give {argument('label', 'none')}."
            )
        self.columns |= zip(["label"], found, strict=False)

    def _awaited(self) -> frozenset[str]:
        """The usual names of the roles that a table need not have, and that this one lacks."""
        wanted, usual = self._wanted, {"text_pair": {"textpair"}}
        if wanted.label == "scores":
            usual = {role: {name_key(role)}.union(*x) for role, x in names.MATCHING.items()}
        usual = {role: keys for role, keys in usual.items() if role in wanted.optional}
        if wanted.label:
            usual["sample_weight"] = {"sampleweight"}
        if wanted.label and not wanted.needs_label:
            usual["label"] = {"score", "answers", *names.LABEL[0], *names.SPANS, *names.TAGS[:2]}
        return frozenset().union(
            *(keys for role, keys in usual.items() if role not in self.columns)
        )

    def _guessed(self, inferred: set[str]) -> set[str]:
        keys = {role: self._keys[column] for role, column in self.columns.items()}
        plainest = {"text": names.TEXT[0], "text_pair": {"textpair"}, "label": names.LABEL[0]}
        found = {role for role in inferred & plainest.keys() if keys[role] not in plainest[role]}
        usual_pair = (keys.get("text"), keys.get("text_pair")) in names.PAIRS
        return found - {"text"} if usual_pair else found

    def _refuse_rivals(self, label_inferred: bool) -> None:
        """Stop if a column that was passed over would do as well as the one that was chosen."""
        wanted, columns = self._wanted, self.columns
        if "text" in self.guessed and wanted.label != "entities" and self._sentences():
            self._take_only("text", [columns["text"], *self._sentences()])
        if not (label_inferred and "label" in columns) or wanted.label in ("entities", "answers"):
            return
        scored = "text_pair" in columns and self._contents[columns["label"]].has_fractions
        doubtful, usual = "label" in self.guessed and not scored, set[str]().union(*names.LABEL)
        rivals = [
            column
            for column in self._informative()
            if (found := self._contents[column]).may_be_labels and len({*found.values}) > 1
            if self._keys[column] in usual or (doubtful and found.repeats)
        ]
        self._take_only("label", [columns["label"], *rivals])

    def _announce(self) -> None:
        table = self._table
        chosen = {role: [column] for role, column in self.columns.items()} | {"label": self.labels}
        parts = [
            f"{role.replace('_', ' ')} from {table.describe(*c)}" for role, c in chosen.items() if c
        ]
        parts += [f"not used: {table.describe(*left)}"] if (left := self._informative()) else []
        if len(table.roles) < len(table.names):
            header = "" if any(table.names) else " (no header)"
            # A program's log shows only warnings, and a misspelt column must not pass in silence.
            odd = [c for c in left if self._wanted.label or self._keys[c] not in ANSWER_NAMES]
            level = logging.WARNING if odd and table.origin.name == IN_MEMORY else logging.INFO
            logger.log(level, "%s%s: %s.", table.origin.name, header, "; ".join(parts))

    def _find(self, role: str, value: str) -> int:
        if len(found := self._matches(value)) != 1:
            count = "several columns" if found else "no column"
            raise self._refusal(role, f"{argument(role, value)} matches {count}")
        return found[0]

    def _matches(self, value: str) -> list[int]:
        """Columns by name, or else by number, or else by name without its punctuation."""
        wanted = value.strip().casefold()
        columns = [(column, name) for column, name in enumerate(self._table.names) if name]
        wanted = "1" if wanted == WHOLE_LINE and len(self._keys) == 1 else wanted
        numbered = wanted.isdecimal() and 1 <= int(wanted[:9]) <= len(self._keys)
        return (
            [column for column, name in columns if name.casefold() == wanted]
            or ([int(wanted) - 1] if numbered else [])
            or [column for column, _ in columns if self._keys[column] == name_key(value)]
        )

    def _by_name(self, role: str, tiers: Tiers) -> bool:
        """Give a role that is still open the column with one of its usual names, if any."""
        for tier in () if role in self.columns else tiers:
            if found := [column for column in self._free() if self._keys[column] in tier]:
                self._take_only(role, found)
                return True
        return False

    def _ranked(self, keys: Sequence[str]) -> list[int]:
        return [column for key in keys for column in self._free() if self._keys[column] == key]

    def _lists_first(self, keys: Sequence[str]) -> list[int]:
        return sorted(self._ranked(keys), key=lambda column: not self._contents[column].holds_lists)

    def _named_pair(self) -> tuple[int, int] | None:
        def candidates(role: str, key: str) -> list[int]:
            columns = [self.columns[role]] if role in self.columns else self._free()
            return [column for column in columns if self._keys[column] == key]

        found = [
            (left, right)
            for left_key, right_key in names.PAIRS
            for left in candidates("text", left_key)
            for right in candidates("text_pair", right_key)
        ]
        if len(found) > 1:
            raise self._refusal("text", "several pairs of columns could be the texts")
        return found[0] if found else None

    def _free(self) -> list[int]:
        taken = {*self.columns.values(), *self.labels}
        return [column for column in range(len(self._keys)) if column not in taken]

    def _informative(self) -> list[int]:
        return [column for column in self._free() if self._contents[column].is_informative]

    def _sentences(self) -> list[int]:
        return [column for column in self._informative() if self._contents[column].holds_sentences]

    def _prose(self) -> list[int]:
        """The free columns that read as sentences or, failing that, as varied words."""
        lettered = (column for column in self._informative() if self._contents[column].is_lettered)
        words = [c for c in lettered if self._contents[c].is_varied or len(self._keys) == 1]
        return self._sentences() or words

    def _is_cola(self) -> bool:
        """GLUE's CoLA has no header: a source, the label, a linguist's asterisk, the sentence."""
        if self._free() != [0, 1, 2] or any(self._keys):
            return False
        labels, marks = self._contents[1].values, "".join(self._contents[2].values)
        return {*labels} <= {"0", "1"} and {*marks} <= {*"*?"}

    def _take_only(self, role: str, candidates: Sequence[int]) -> None:
        said = role.replace("_", " ")
        if not candidates:
            raise self._refusal(role, f"no column looks like the {said}")
        if len(candidates) > 1:
            listed = self._table.describe(*candidates)
            raise self._refusal(role, f"the {said} could be any of {listed}")
        self.columns[role] = candidates[0]

    def _refusal(self, role: str, cause: str) -> InputError:
        if len(self._table.roles) == len(self._table.names) and role != "keep":  # given by keyword
            takes = " and ".join(self._wanted.inputs)
            needed = "labels" if role == "label" else argument(role)
            return InputError(f"This model takes {takes}, and its data needs {needed}.")
        wanted, more = self._wanted, ""
        second = [x for x in wanted.all_inputs if x in ("text_pair", "negative")]
        if role == "label" and wanted.label == "classes":
            more = " (or several 0/1 columns: a,b)"
        elif role == "text" and second:
            more = f" (and {' and '.join(map(argument, second))})"
        elif role == "text" and wanted.label == "entities":
            more = f". Answers have their texts if they are made with {argument('keep', 'text')}"
        if self._table.origin.name == IN_MEMORY and role != "keep":
            more += f". Where there is no such argument, as in fit, call that column {role!r}"
        return InputError(
            f"{self._table.origin.name}: {cause}. Its columns are: {self._table.listing()}. "
            f"Choose by name or number with {argument(role)}{more}."
        )
