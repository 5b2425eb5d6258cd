"""Drops keys from all the models of a command at once, those that were removed included."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from streambayes.engine.engine import Engine
from streambayes.engine.keys.patterns import KeyPattern
from streambayes.engine.names import find_model
from streambayes.engine.operators import Operator, list_names
from streambayes.engine.recovery import name_of
from streambayes.engine.rewriting import KeyRemoval
from streambayes.errors import UsageError
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.checkpoint.removed import RemovedModels
from streambayes.io.columns.names import find_column, require_column
from streambayes.spelling import opt


class KeyedModels:
    """The models that keys are dropped from: the engines among `operators`, and the removed ones.

    With `only`, a name or a number, it is just that one. A damaged file goes to `report`.
    """

    def __init__(
        self,
        operators: Sequence[Operator],
        removed: RemovedModels,
        only: str | None,
        report: Callable[[str], None],
    ) -> None:
        parts = removed.read([each.tag.number for each in operators if each.tag], report)
        models: list[tuple[str, Operator | StoredState]] = [
            *zip(list_names(operators), operators, strict=True),
            *((name_of(part), part) for part in parts),
        ]
        if only is not None:
            models = [models[find_model([name for name, _ in models], only)]]
        self._removed = removed
        self._engines = {name: each for name, each in models if isinstance(each, Engine)}
        self._parts = {name: each for name, each in models if isinstance(each, StoredState)}
        self._by = {name: engine.spec.by for name, engine in self._engines.items()}
        self._by |= {name: part.manifest.get("by", ()) for name, part in self._parts.items()}
        self.columns = sorted({column for by in self._by.values() for column in by})

    def drop(self, columns: Mapping[str, Any]) -> dict[str, KeyRemoval]:
        """Drop the matching keys from each model that has all these key columns.

        Returns what each of those lost, by its name. If it raises, no running model has changed.
        """
        if not columns:
            raise UsageError("Name the keys to drop, by a value of at least one key column.")
        if not self.columns:
            raise UsageError(
                f"Only a model with {opt.by} has keys to drop. An experiment is archived."
            )
        for column in columns:
            require_column(column[:200], self.columns, "key column")
        removals = {
            name: KeyRemoval(KeyPattern.of(by, (), columns))
            for name, by in self._by.items()
            if all(find_column(column, by) for column in columns)
        }
        if not removals:
            raise UsageError(f"No one model has all of the key columns {', '.join(columns)}.")
        with ExitStack() as stack:
            for name, removal in removals.items():
                if name in self._engines:
                    stack.enter_context(self._engines[name].rewriting(removal))
                elif (edited := removal(self._parts[name])) and removal.count:
                    self._removed.keep(edited)
        return removals
