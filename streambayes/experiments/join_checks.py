"""Refuses exposures and events that would join without an error, but to a wrong result."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streambayes.errors import UsageError
from streambayes.experiments.design.design import Design
from streambayes.io.arrays import Mask
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.selector import ColumnSelector, SelectedColumns
from streambayes.io.read.projection import holds_exposures
from streambayes.spelling import opt

_SAMPLE_ROWS, _FEWEST_ROWS = 4096, 30
"""A batch's times are judged by its first rows, and only where so many of those have a value."""
_DAY, _ZONE_STEP = 86_400, 900
"""Midnight is a multiple of the second number of seconds in every time zone."""


class JoinChecks:
    """Checks each batch of a design with units. `numbers` names the selector's numbers."""

    def __init__(self, design: Design, selector: ColumnSelector, numbers: Sequence[str]) -> None:
        self._design, self._selector, self._numbers = design, selector, numbers
        self._exposures_have_times = False
        self._number_with_dates: str | None = None

    def check(
        self, batch: pa.RecordBatch, selected: SelectedColumns, exposures: Mask, events: Mask
    ) -> None:
        """Raise UsageError for a batch, given which of its rows are exposures and which events."""
        # A few rows of a stream may lack a field that the rest have.
        if holds_exposures(batch) and len(batch) and not self._design.live:
            self._check_columns(batch, selected)
        if selected.times and selected.times.dated:
            first = slice(_SAMPLE_ROWS)
            numbers = [values[first] for values in selected.numbers]
            self._check_dates(
                selected.times.values[first], numbers, exposures[first], events[first]
            )

    def _check_columns(self, batch: pa.RecordBatch, selected: SelectedColumns) -> None:
        design = self._design
        for name, key in zip([*design.keys, design.variant], selected.keys, strict=False):
            if key.type == pa.null():
                raise UsageError(
                    f"These exposures have no {name}. A unit's variant, experiment and segment "
                    "come from its exposure, so add that column there."
                )
        for columns in self._selector.list_conditions(batch.schema.names):
            absent = [name for name in columns if batch.column(name).type == pa.null()]
            if 0 < len(absent) < len(columns):
                raise UsageError(
                    f"A condition of {opt.where} reads {absent[0]}, which the exposures lack, "
                    "beside a column that they have. Each condition between ANDs must keep to one "
                    "table."
                )

    def _check_dates(
        self, times: Floats, numbers: Sequence[Floats], exposures: Mask, events: Mask
    ) -> None:
        """Events that have only a date would all fall before an exposure on the same day."""
        have_times = self._exposures_have_times or bool((times[exposures] % _ZONE_STEP).any())
        with_dates = self._number_with_dates
        for name, values in zip(self._numbers, numbers, strict=True) if events.any() else ():
            moments = times[events & ~np.isnan(values)] % _DAY
            # Summer time gives midnight a second place in the day of UTC.
            is_whole = len(moments) >= _FEWEST_ROWS and not (moments % _ZONE_STEP).any()
            with_dates = name if is_whole and len(np.unique(moments)) <= 2 else with_dates
        if have_times and with_dates:
            raise UsageError(
                f"The events of {with_dates} have only a date, while exposures have a time of day, "
                "so those on the day of an exposure cannot be placed before or after it. To count "
                f"that whole day as after, give {opt.time(f'({self._design.time})::DATE')}."
            )
        self._exposures_have_times, self._number_with_dates = have_times, with_dates
