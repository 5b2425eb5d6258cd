"""What the numbers of a row may be, and what a blank among them means."""

from functools import partial

import numpy as np
import pyarrow as pa

from streambayes.engine.indexes import Undo
from streambayes.engine.refusals import Refusal
from streambayes.experiments.design import Design
from streambayes.experiments.metrics import Part, Rule
from streambayes.io.arrays import Mask, as_text, from_numpy, text_scalar
from streambayes.io.numerals import Floats
from streambayes.io.selection import Selection

LARGEST = 1e100
"""Leaves room for sums of squares."""
MOST_UNITS = 1e15
_BLANK = (
    "a blank that may mean zero or not measured. Say which: --missing zero, or --missing skip to "
    "leave the unit out of this metric."
)


class Measures:
    """The numbers are the parts of each metric in turn, and last a summary's count."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self.parts = [part for metric in design.metrics for part in metric.parts]
        self.parts += [Part(design.summary, "sum")] if design.summary else []
        self.rules: list[Rule] = [part.rule for part in self.parts]
        """One that goes by type is settled by its first value, as text has no type."""

    def savepoint(self) -> Undo:
        return partial(setattr, self, "rules", list(self.rules))

    def advice(self, column: str) -> str:
        if column.strip().casefold() not in {part.column.casefold() for part in self.parts}:
            return ""
        return f"A metric takes numbers, or true and false, as from \"{column} = 'a word'\"."

    def check(self, batch: pa.RecordBatch, numbers: list[Floats], present: Mask) -> list[Refusal]:
        design, refusals = self._design, []
        for place, (part, values) in enumerate(zip(self.parts, numbers, strict=True)):
            checks = [(np.abs(values) > LARGEST, f"but a number must be within ±{LARGEST:g}.")]
            if design.summary and place == len(numbers) - 1:
                ending = "but a number of units is whole, from 0 to 10¹⁵."
                checks.append((_is_no_count(values, MOST_UNITS), ending))
            elif design.trials:
                ending = (
                    f"but with --trials a metric is a whole number from 0 to {design.trials}. "
                    "For a mean, give --count and --variance."
                )
                checks.append((_is_no_count(values, numbers[-1]), ending))
            elif design.count and place % 2:
                checks.append((values < 0, "but a variance is not negative."))
            elif design.unit and part.rule == "by type":
                self._settle_rule(place, batch, values, present)
                if self.rules[place] == "any":
                    ending = f"but earlier rows are true or false. Give {part.column}:any or :sum."
                    checks.append(((np.abs(values) > 0) & (values != 1), ending))
            for bad, ending in checks:
                if bad.any() and len(rows := np.flatnonzero(bad & present)):
                    refusals.append(Refusal(part.column, rows, from_numpy(values[rows]), ending))
        return refusals

    def settle_blanks(self, numbers: list[Floats], present: Mask) -> tuple[Mask, list[Refusal]]:
        """Leaves a metric's first part NaN where it is skipped.

        Returns the rows that skip every metric, and the blanks whose meaning was not given.
        """
        design, refusals, first = self._design, [], 0
        skips_all = np.full(len(present), not design.unit)
        for metric in () if design.unit else design.metrics:
            skips = np.zeros(len(present), bool)
            for place, part in enumerate(metric.parts, first):
                if part is metric.covariate or not (blank := np.isnan(numbers[place])).any():
                    continue
                if design.summary:
                    # Nobody expects a mean of no units, or a variance of one.
                    needless = numbers[-1] <= (part is metric.variance)
                    numbers[place] = np.where(blank & needless, 0, numbers[place])
                    blank &= ~needless
                if design.missing == "zero":
                    numbers[place] = np.where(blank, 0, numbers[place])
                elif design.missing or design.summary:
                    skips |= blank
                elif len(rows := np.flatnonzero(blank & present)):
                    empty = pa.repeat(text_scalar(""), len(rows))
                    refusals.append(Refusal(part.column, rows, empty, _BLANK))
            if skips.any():
                numbers[first] = np.where(skips, np.nan, numbers[first])
            skips_all &= skips
            first += len(metric.parts)
        return skips_all, refusals

    def _settle_rule(
        self, place: int, batch: pa.RecordBatch, values: Floats, present: Mask
    ) -> None:
        if self.rules[place] == "by type" and (written := present & np.isfinite(values)).any():
            as_written = Selection(
                keys=(),
                numbers=(),
                labels=[self.parts[place].column],
                time_options=self._design.timing.options,
            )
            (first,) = as_written.apply(batch.slice(int(written.argmax()), 1)).labels
            is_word = (as_text(first)[0].as_py() or "").strip().isalpha()
            self.rules[place] = "any" if is_word else "sum"


def _is_no_count(values: Floats, most: Floats | float) -> Mask:
    return (values < 0) | (values > most) | (np.trunc(values) < values)
