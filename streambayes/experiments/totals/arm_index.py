"""Numbers the experiments, groups, variants and arms as they appear in the rows.

With segments, an experiment has several *views*: overall, by each column alone, and by all columns.
Rows go to the arms of the last view. An arm of another view stands for several of those.
"""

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
from streambayes.io.arrays import (
    Positions,
    as_text,
    from_numpy,
    from_texts,
    null_unless,
    view_values,
)
from streambayes.io.columns import key_text
from streambayes.spelling import opt

MOST_ARMS = 2_000_000
_VIEW_BITS = 22
"""A group's number has its id within its view in these low bits. Above is the view, counted back
from the last."""


@dataclass(frozen=True)
class ArmLayout:
    """Says what each arm belongs to. Arms count from 1, so the first entry of an array is spare."""

    label: Ids
    """The number of each arm's variant, where the control is 0."""
    group: Ids
    view: Ids
    """The arm's place in `Design.breakdowns`, where 0 is overall."""
    experiment: Ids
    parents: Ids
    """For each view, the arm there that stands for each arm of the last view."""
    order: Positions
    """The arms by experiment, view, group and label, so that the control leads each group."""
    starts: Positions
    """Where each experiment starts in `order`, and where the last one ends."""
    place: Positions
    """Where each arm is in `order`."""
    first_spelling: Positions
    """For each label, the first label that `fold_variant` makes the same."""
    planned_place: Positions
    """For each label, its place in `Design.labels`, or −1."""

    def arms_of(self, experiments: Positions) -> Positions:
        """List the arms of some experiments, each experiment's in order."""
        return take_ranges(self.order, self.starts, experiments)


class ArmIndex:
    """Maps a row's keys and variant to its arm."""

    def __init__(self, design: Design) -> None:
        self._design, self._groups = design, KeyIndex(design.keys)
        self._views = [
            KeyIndex(design.experiment_keys + columns) for columns in design.breakdowns[:-1] or [[]]
        ]
        """The groups of each view but the last. Those of the first are the experiments."""
        self._variants, self._arms = KeyColumn(design.variant), IntegerTable()
        self._label_of_variant: Ids = np.zeros(1, np.int32)
        self._parent_groups: Ids = np.zeros((len(self._views), 0), np.int32)
        self.labels: Mapping[str, int] = {name: i for i, name in enumerate(design.labels)}
        """The numbers of the variants of all experiments, by name."""
        self.layout = self._build_layout()

    def assign(self, keys: Sequence[pa.Array], variants: pa.Array) -> Ids:
        """Return the arm of each row, and add the arms that are new. There must be a row."""
        groups = self._groups.assign(keys, len(variants))
        labels = self._assign_labels(variants)
        self._add_planned_arms(self._assign_parent_groups())
        arms = self._arms.assign(pack_pairs(groups, labels))
        if self._arms.size >= len(self.layout.label):
            self._require_room(0)
            self.layout = self._build_layout()
        return arms

    def assign_experiments(self, keys: Sequence[pa.Array]) -> Ids:
        """Return the experiment that each row names, though it may have no arms yet."""
        experiments = self._views[0].assign(keys, len(keys[0]))
        if (count := self._views[0].slots.stop) >= len(self.layout.starts):
            self._require_room(count - len(self.layout.starts))
            self.layout = self._build_layout()
        return experiments

    def experiment_keys(self, experiments: Ids) -> list[pa.Array]:
        """Return the columns that name some experiments."""
        return self._views[0].values(experiments)

    def keys(self, arms: Positions) -> list[pa.Array]:
        """Return the key columns of some arms. A column that an arm's view lacks is null."""
        design, layout = self._design, self.layout
        leaves = np.flatnonzero(layout.parents[-1])
        example = np.zeros(len(layout.label), np.int64)
        example[layout.parents[:, leaves]] = leaves
        keys, count = self._groups.values(layout.group[example[arms]]), len(design.experiment_keys)
        for place, name in enumerate(design.breakdowns[-1], count):
            has_column = np.array([name in columns for columns in design.breakdowns])
            keys[place] = null_unless(keys[place], has_column[layout.view[arms]])
        return keys

    def savepoint(self) -> Undo:
        """Return a function that forgets the arms that are added from now on."""
        # These four are replaced as they change, and never written to.
        saved = self.labels, self.layout, self._label_of_variant, self._parent_groups

        def undo() -> None:
            self.labels, self.layout, self._label_of_variant, self._parent_groups = saved

        undos = (index.savepoint() for index in (self._groups, *self._views))
        return undo_all(undo, *undos, self._variants.savepoint(), self._arms.savepoint())

    def copy(self) -> Self:
        """Return a copy to read or store, which must not be given rows."""
        index = copy(self)
        index._groups, index._views = self._groups.freeze(), [self._views[0].freeze()]
        return index

    def to_arrow(self) -> dict[str, pa.Table]:
        """Return the index's tables in a checkpoint."""
        group, label = self.layout.group[1:], self.layout.label[1:]
        arms = {"group": from_numpy(group), "variant": from_numpy(label)}
        is_started = len(group) > 0 or bool(self._design.experiment)
        return {
            "groups": _store_keys(self._groups, "group", len(group) > 0),
            "experiments": _store_keys(self._views[0], "experiment", is_started),
            "variants": pa.Table.from_pydict({"name": from_texts(self.labels)}),
            "arms": pa.Table.from_pydict(arms),
        }

    def restore(self, stored: Mapping[str, pa.Table]) -> None:
        """Fill an empty index. Keys are numbered as they appear, so they get their old numbers."""
        names = dict.fromkeys([*stored["variants"]["name"].to_pylist(), *self._design.labels])
        self.labels = {name: i for i, name in enumerate(names)}
        for index, name in ((self._views[0], "experiments"), (self._groups, "groups")):
            if count := len(stored.get(name, ())):
                index.assign([c.combine_chunks() for c in stored[name].columns[1:]], count)
        if len(stored["groups"]):
            restore_pairs(self._arms, stored["arms"])
            self._add_planned_arms(self._assign_parent_groups())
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

    def _assign_parent_groups(self) -> Ids:
        """Find where each new group belongs in the other views, and return those groups."""
        slots, known = self._groups.slots, self._parent_groups
        blank = np.full((len(known), slots.stop - known.shape[1]), -1, np.int32)
        parents = np.hstack([known, blank])
        new = (np.flatnonzero(parents[0, slots.start :] < 0) + slots.start).astype(np.int32)
        if len(new):
            keys = dict(zip(self._design.keys, self._groups.values(new), strict=True))
            for view, index in enumerate(self._views):
                parents[view, new] = index.assign([keys[name] for name in index.names], len(new))
            self._parent_groups = parents
        return new

    def _add_planned_arms(self, groups: Ids) -> None:
        """Give the control and the variants of the split their arms, even if they get no units."""
        if len(groups):
            planned = np.array([self.labels[name] for name in self._design.labels], np.int32)
            self._require_room(len(groups) * len(planned))
            pairs = np.repeat(groups, len(planned)), np.tile(planned, len(groups))
            self._arms.assign(pack_pairs(*pairs))

    def _build_layout(self) -> ArmLayout:
        """Add the arms that the other views lack, and lay out all arms."""
        group, label = list_pairs(self._arms)
        leaves, last = np.flatnonzero(group >> _VIEW_BITS == 0), len(self._design.breakdowns) - 1
        owners = self._parent_groups[:, group[leaves]]
        found = [
            self._arms.assign(pack_pairs(owners[view] | (last - view) << _VIEW_BITS, label[leaves]))
            for view in range(last if len(leaves) else 0)
        ]
        group, label = (np.insert(ids, 0, 0) for ids in list_pairs(self._arms))
        parents, experiment = np.zeros((last + 1, len(group)), np.int32), np.zeros_like(group)
        parents[:, leaves + 1] = np.vstack([*found, leaves + 1])
        experiment[parents[:, leaves + 1]] = owners[0]
        view = last - (group >> _VIEW_BITS)
        order = np.lexsort((label[1:], group[1:], view[1:], experiment[1:])) + 1
        sizes = np.bincount(experiment[1:], minlength=self._views[0].slots.stop)
        firsts: dict[str, int] = {}
        spellings = [firsts.setdefault(fold_variant(name), i) for name, i in self.labels.items()]
        places = {name: place for place, name in enumerate(self._design.labels)}
        ranges = order, np.append(0, np.cumsum(sizes)), np.append(0, order.argsort())
        by_label = np.array(spellings), np.array([places.get(name, -1) for name in self.labels])
        return ArmLayout(label, group, view, experiment, parents, *ranges, *by_label)

    def _require_room(self, more: int) -> None:
        if self._arms.size + more > MOST_ARMS:
            raise LimitError(
                f"There are more than {MOST_ARMS:,} variants over all experiments and segments. "
                f"Check that {opt.experiment}, {opt.by} and {opt.variant} do not name a column of "
                "ids."
            )


def take_ranges(values: Positions, starts: Positions, chosen: Positions) -> Positions:
    """Join some ranges of an array. Range i runs from `starts[i]` to `starts[i + 1]`."""
    if len(chosen) == 1:
        return values[starts[chosen[0]] : starts[chosen[0] + 1]]
    firsts, sizes = starts[chosen], starts[chosen + 1] - starts[chosen]
    places = np.repeat(firsts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
    return np.asarray(values[places])


def list_pairs(pairs: IntegerTable) -> tuple[Ids, Ids]:
    """Return the two halves of each pair in a hash table, in the order of the pairs' ids."""
    return unpack_pairs(pairs.words(np.arange(1, pairs.size + 1, dtype=np.int32)))


def restore_pairs(pairs: IntegerTable, stored: pa.Table) -> None:
    """Put the pairs of a stored table of two columns into an empty hash table."""
    pairs.assign(pack_pairs(*(view_values(c.combine_chunks(), np.int32) for c in stored.columns)))


def _store_keys(index: KeyIndex, name: str, is_started: bool) -> pa.Table:
    """List an index's ids with their keys. An index of no columns has its one id from the start."""
    ids = np.array(index.slots if is_started else [], np.int32)
    keys = {f"key_{place}": column for place, column in enumerate(index.values(ids))}
    return pa.Table.from_pydict({name: from_numpy(ids), **keys})
