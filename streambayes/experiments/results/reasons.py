"""Names each verdict, and gives the reason for it in plain words."""

import math
from collections.abc import Sequence

import numpy as np

from streambayes.experiments.decisions import validity, verdicts
from streambayes.experiments.decisions.looks import LookBatch
from streambayes.experiments.decisions.verdicts import CLEARED, VERDICT
from streambayes.experiments.design.design import Design
from streambayes.experiments.state import ExperimentState
from streambayes.experiments.statistics import means, rates
from streambayes.experiments.totals import running_totals
from streambayes.experiments.totals.columns import CROSSED, UNITS
from streambayes.io.arrays import Mask
from streambayes.io.write.escaping import escape_controls
from streambayes.spelling import LazyText, opt

_TOO_FEW_UNITS = f"Too little data: each variant needs {rates.FEWEST_UNITS} units."
_RAMPED_TOTALS = LazyText(
    "The variants' shares have changed, and running totals do not say when their units came. Give "
    "the totals of each day's new units, without {cumulative}."
)
_TOO_FEW_VALUES = (
    f"Too little data: each variant needs {means.FEWEST_NONZERO} units with a value other than 0, "
    "and some spread."
)


def explain_invalid(state: ExperimentState, looks: LookBatch) -> dict[int, str]:
    """Say why each invalid entry is so. Until the final look, a missing control may yet come."""
    design, names, mismatches = state.design, list(state.arms.labels), state.mismatches(looks)
    reasons = {
        entry: f"The variant {_quote(names[looks.label[entry]])} is set aside, since it has only "
        f"{looks.totals[looks.overall[entry], UNITS]:,.0f} of the units. If it is meant, list the "
        f"variants in {opt.split}."
        for entry in np.flatnonzero(looks.is_stray).tolist()
    }
    misnamed = validity.is_misnamed(looks)[looks.controls]
    no_control = validity.lacks_control(looks)[looks.controls]
    clashes, ends = validity.find_spelling_clashes(looks), np.append(looks.controls, len(looks))
    unplanned = np.maximum.reduceat(
        looks.label * ~(looks.is_planned | looks.is_stray), looks.family_starts
    )
    ramped = validity.has_changed_shares(state.tables["shares"], looks)[looks.controls]
    for group in np.flatnonzero(
        misnamed | ramped | (no_control & looks.final) | mismatches.is_found
    ):
        family = looks.family[looks.controls[group]]
        if pair := clashes.get(family):
            reason = _explain_clash(names[pair[0]], names[pair[1]])
        elif misnamed[group]:
            reason = (
                f"The variant {_quote(names[unplanned[family]])} is not among those of {opt.split}."
            )
        elif ramped[group]:
            reason = str(_RAMPED_TOTALS)
        elif no_control[group] and not (mismatches.log_e[group] and design.planned):
            reason = _explain_no_control(design)
        else:
            reason = _explain_mismatch(design, names, *(each[group] for each in mismatches))
        reasons |= dict.fromkeys(range(ends[group], ends[group + 1]), reason)
    return reasons


def find_harms(state: ExperimentState, looks: LookBatch) -> dict[str, Mask]:
    """Find, by guardrail, the entries that are worse on it and not within its margin."""
    metrics = enumerate(state.design.metrics)
    held = {m.name: state.verdicts.read(i, looks.arm) for i, m in metrics if m.role == "guardrail"}
    return {n: (h[:, VERDICT] == verdicts.WORSE) & (h[:, CLEARED] == 0) for n, h in held.items()}


def explain_verdicts(
    state: ExperimentState,
    looks: LookBatch,
    metric: int,
    invalid: dict[int, str],
    contradicted: Mask,
) -> tuple[Sequence[str | None], Sequence[str]]:
    """Return each entry's verdict on a metric, and its reason.

    A control has no verdict, unless it is `invalid` or has no other variant.
    """
    design, test, sizes = state.design, looks.tests[metric], np.bincount(looks.group)
    words: list[str | None] = [None] * len(looks)
    reasons = ["The control."] * len(looks)
    for entry in looks.controls[sizes == 1].tolist():
        words[entry], reasons[entry] = "continue", "The control. No other variant has been seen."
    crossed = np.bincount(looks.group, looks.totals[:, CROSSED])
    for entry, count in zip(looks.controls[crossed > 0], crossed[crossed > 0], strict=True):
        reasons[entry] += f" {describe_crossovers(int(count))}"

    sign, harms = design.metrics[metric].sign, find_harms(state, looks)
    is_goal = design.metrics[metric].role == "goal"
    penalty = (
        state.verdicts.log_fdr_penalties(more=1)[looks.view[looks.treated]] if design.fdr else 0
    )
    columns = (
        *(looks.treated, *state.verdicts.read(metric, looks.arm[looks.treated]).T[:CLEARED]),
        *(looks.log_evidence[metric], looks.log_needed[metric] + penalty, test.ready),
        *(test.control.binary, looks.units[metric] * (test.control.n == 0)),
        validity.lacks_control(looks)[looks.treated],
        *(looks.is_out_of_step[metric], looks.may_be_misdeclared),
    )
    for row in zip(*(column.tolist() for column in columns), strict=True):
        entry, verdict, units, then, now, needed, ready, binary, unmatched, *flags = row
        no_control, waits, in_doubt = flags
        word = "continue"
        if verdict == verdicts.INCONCLUSIVE:
            word, reason = "inconclusive", "The test has ended, and no difference was shown."
        elif verdict:
            harmed = " and ".join(name for name, mask in harms.items() if mask[entry] and is_goal)
            word, reason = _explain_decided(design, verdict, units, then, sign, harmed)
            if contradicted[entry] and verdict != verdicts.VETOED:
                reason += " But the data now contradict that: do not ship."
        elif in_doubt:
            reason = running_totals.explain_misdeclaration(design)
        elif waits and not no_control:
            reason = "It and the control have yet to report on the same span of time."
            reason += f" Give {opt.time}, if rows have one." * (not design.time)
        elif unmatched > 2 * rates.FEWEST_UNITS and not no_control:
            reason = "Too little data: it and the control have had no units in the same period."
        elif not ready:
            too_few = _TOO_FEW_UNITS if binary else _TOO_FEW_VALUES
            reason = _explain_no_control(design) if no_control else too_few
        elif now >= needed and design.guardrail_margin:
            reason = (
                "It is ahead, but a win waits until every guardrail is shown to be no more than "
                f"{_percent(design.guardrail_margin)} worse."
            )
        else:
            name, (now, needed) = _name_evidence(design, now, needed)
            reason = (
                f"No difference is shown yet: the {name} is {now}, and a verdict needs {needed}."
            )
        words[entry], reasons[entry] = word, reason
    for entry, reason in invalid.items():
        words[entry], reasons[entry] = "invalid", reason
    return words, reasons


def describe_crossovers(count: int) -> str:
    """Say how many units were left out for being in two variants."""
    units = "1 unit was" if count == 1 else f"{count:,} units were"
    return f"{units} seen in two variants, and left out of both."


def _explain_decided(
    design: Design, verdict: int, units: float, evidence: float, sign: int, harmed: str
) -> tuple[str, str]:
    """Name a verdict that was reached, and explain it. `harmed` names guardrails that are worse."""
    when = f"at {units:,.0f} units."
    if verdict == verdicts.EQUIVALENT:
        return (
            "equivalent",
            f"Within {_percent(design.margin or 0)} of the control, as shown {when}",
        )
    direction = "Higher" if (verdict == verdicts.WORSE) == (sign < 0) else "Lower"
    name, (value,) = _name_evidence(design, evidence)
    shown = f"{direction} than the control: the {name} was {value} {when}"
    if verdict == verdicts.VETOED:
        return "worse", f"Vetoed by a guardrail{f': {harmed} is worse' * bool(harmed)}. {shown}"
    if verdict == verdicts.WORSE:
        return "worse", shown
    warning = f" But the guardrail {harmed} is now worse: do not ship."
    return "better", shown + warning * bool(harmed)


def _name_evidence(design: Design, *logs: float) -> tuple[str, list[str]]:
    """Say what the verdicts rest on, and format some values of it, given as `log_evidence`."""
    if not (design.final or design.max_units):
        return "e-value", list(map(_format_log_e, logs))
    return "p-value", [f"{math.exp(-max(x, 0)):.2g}" if x < 9.2 else "below 0.0001" for x in logs]


def _explain_mismatch(
    design: Design,
    names: Sequence[str],
    log_e: float,
    label: float,
    share: float,
    planned: float,
    units: float,
    phase: float,
    in_segment: bool,
) -> str:
    where = " in this segment" * bool(in_segment)
    where += f" in phase {phase + 1:.0f} of the split" * (len(design.phases) > 1)
    return (
        f"Sample ratio mismatch{where}: {_quote(names[int(label)])} had {_percent(share)} of "
        f"{units:,.0f} units, where {_percent(planned)} was planned (e-value "
        f"{_format_log_e(log_e)}). Check the assignment, the logging and {opt.split}, which can "
        "state a ramp."
    )


def _explain_clash(first: str, second: str) -> str:
    way = "letter case" if first.casefold() == second.casefold() else "their spelling"
    return (
        f"The variants {_quote(first)} and {_quote(second)} differ only in {way}. List the "
        f"variants in {opt.split}: one spelling there takes in the other."
    )


def _explain_no_control(design: Design) -> str:
    return f"No row has the control, {_quote(design.control_label)}."


def _format_log_e(log_e: float) -> str:
    """Format an e-value for a sentence, given its logarithm.

    >>> _format_log_e(0.5), _format_log_e(10), _format_log_e(1e4)
    ('1.65', '22,026', 'over a billion')
    """
    if log_e > 20.72:
        return "over a billion"
    return f"{math.exp(log_e):.3g}" if log_e < 6.9 else f"{math.exp(log_e):,.0f}"


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _quote(name: str) -> str:
    return f"'{escape_controls(name[:60])}'"
