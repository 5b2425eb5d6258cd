"""Numbers the experiments, groups, variants and arms as they appear in the rows."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.hash_tables import IntegerTable
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.index import KeyColumn, KeyIndex, pack_pairs, unpack_pairs
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.errors import LimitError
from streambayes.experiments.design.design import Design
from streambayes.experiments.design.split import fold_variant
from streambayes.io.arrays import Positions, as_text, from_numpy, from_texts, view_values
from streambayes.io.columns import key_text

MOST_ARMS = 2_000_000


@dataclass(frozen=True)
class ArmLayout:
    """Says what each arm belongs to. Arms count from 1, so the first entry of an array is spare."""

    label: Ids
    """The number of each arm's variant, where the control is 0."""
    group: Ids
    experiment: Ids
    order: Positions
    """The arms by experiment, group and label, so that the control leads each group."""
    starts: Positions
    """Where each experiment starts in `order`, and where the last one ends."""
    first_spelling: Positions
    """For each label, the first label that `fold_variant` makes the same."""

    def arms_of(self, experiments: Positions) -> Positions:
        """List the arms of some experiments, each experiment's in order."""
        starts, sizes = self.starts[experiments], np.diff(self.starts)[experiments]
        places = np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        return np.asarray(self.order[places])


class ArmIndex:
    """Maps a row's keys and variant to its arm."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._groups, self._experiments = KeyIndex(design.keys), KeyIndex(design.experiment_keys)
        self._variants, self._arms = KeyColumn(design.variant), IntegerTable()
        self._label_of_variant: Ids = np.zeros(1, np.int32)
        self._experiment_of_group: Ids = np.zeros(0, np.int32)
        self.labels: Mapping[str, int] = {name: i for i, name in enumerate(design.labels)}
        """The numbers of the variants of all experiments, by name."""
        self.layout = self._build_layout()

    def assign(self, keys: Sequence[pa.Array], variants: pa.Array) -> Ids:
        """Return the arm of each row, and add the arms that are new. There must be a row."""
        groups = self._groups.assign(keys, len(variants))
        labels = self._assign_labels(variants)
        if len(new := self._assign_experiments()):
            # The control and the variants of the split have arms even if they get no units.
            planned = np.arange(len(self._design.labels), dtype=np.int32)
            self._require_room(len(new) * len(planned))
            self._arms.assign(pack_pairs(np.repeat(new, len(planned)), np.tile(planned, len(new))))
        arms = self._arms.assign(pack_pairs(groups, labels))
        if self._arms.size >= len(self.layout.label):
            self._require_room(0)
            self.layout = self._build_layout()
        return arms

    def keys(self, groups: Ids) -> list[pa.Array]:
        """Return the key columns of some groups."""
        return self._groups.values(groups)

    def savepoint(self) -> Undo:
        """Return a function that forgets the arms that are added from now on."""
        # These four are replaced as they change, and never written to.
        saved = self.labels, self.layout, self._label_of_variant, self._experiment_of_group

        def undo() -> None:
            self.labels, self.layout, self._label_of_variant, self._experiment_of_group = saved

        parts = self._groups, self._experiments, self._variants, self._arms
        return undo_all(undo, *(part.savepoint() for part in parts))

    def copy(self) -> Self:
        """Return a copy to read or store, which must not be given rows."""
        index = copy(self)
        index._groups = self._groups.freeze()
        return index

    def to_arrow(self) -> dict[str, pa.Table]:
        """Return the index's tables in a checkpoint."""
        group, label = self.layout.group[1:], self.layout.label[1:]
        groups = np.unique(group)
        keys = {f"key_{place}": column for place, column in enumerate(self.keys(groups))}
        arms = {"group": from_numpy(group), "variant": from_numpy(label)}
        return {
            "groups": pa.Table.from_pydict({"group": from_numpy(groups), **keys}),
            "variants": pa.Table.from_pydict({"name": from_texts(self.labels)}),
            "arms": pa.Table.from_pydict(arms),
        }

    def restore(self, stored: Mapping[str, pa.Table]) -> None:
        """Fill an empty index. Keys are numbered as they appear, so they get their old numbers."""
        self.labels = {name: i for i, name in enumerate(stored["variants"]["name"].to_pylist())}
        if count := len(stored["groups"]):
            self._groups.assign([c.combine_chunks() for c in stored["groups"].columns[1:]], count)
            self._assign_experiments()
            restore_pairs(self._arms, stored["arms"])
            self.layout = self._build_layout()

    def _assign_labels(self, variants: pa.Array) -> Ids:
        """Return each row's label. Several spellings of a variant can share one."""
        ids = self._variants.assign(variants)
        self._require_room(self._variants.size - self._arms.size)
        if len(new := np.arange(len(self._label_of_variant), self._variants.size + 1)):
            texts = as_text(key_text.format_keys(self._variants.values(new.astype(np.int32))))
            self.labels = labels = dict(self.labels)
            names = map(self._design.resolve_variant, texts.to_pylist())
            found = [labels.setdefault(name, len(labels)) for name in names]
            self._label_of_variant = np.append(self._label_of_variant, np.array(found, np.int32))
        return self._label_of_variant.take(ids)

    def _assign_experiments(self) -> Ids:
        """Find the experiment of each group that is new, and return those groups."""
        slots, known = self._groups.slots, self._experiment_of_group
        experiments = np.append(known, np.full(slots.stop - len(known), -1, np.int32))
        new = (np.flatnonzero(experiments[slots.start :] < 0) + slots.start).astype(np.int32)
        if len(new):
            keys = self._groups.values(new)[: len(self._design.experiment_keys)]
            experiments[new] = self._experiments.assign(keys, len(new))
            self._experiment_of_group = experiments
        return new

    def _build_layout(self) -> ArmLayout:
        group, label = list_pairs(self._arms)
        experiment = self._experiment_of_group[group]
        order = np.lexsort((label, group, experiment)) + 1
        starts = np.append(0, np.cumsum(np.bincount(experiment)))
        label, group, experiment = (np.insert(ids, 0, 0) for ids in (label, group, experiment))
        firsts: dict[str, int] = {}
        spellings = [firsts.setdefault(fold_variant(name), i) for name, i in self.labels.items()]
        return ArmLayout(label, group, experiment, order, starts, np.array(spellings))

    def _require_room(self, more: int) -> None:
        if self._arms.size + more > MOST_ARMS:
            raise LimitError(
                f"There are more than {MOST_ARMS:,} variants over all experiments and segments. "
                "Check that --experiment, --by and --variant do not name a column of ids."
            )


def list_pairs(pairs: IntegerTable) -> tuple[Ids, Ids]:
    """Return the two halves of each pair in a hash table, in the order of the pairs' ids."""
    return unpack_pairs(pairs.words(np.arange(1, pairs.size + 1, dtype=np.int32)))


def restore_pairs(pairs: IntegerTable, stored: pa.Table) -> None:
    """Put the pairs of a stored table of two columns into an empty hash table."""
    pairs.assign(pack_pairs(*(view_values(c.combine_chunks(), np.int32) for c in stored.columns)))
