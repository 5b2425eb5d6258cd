"""Describes experiments by their decisions, and a replay by its ranking."""

import pyarrow as pa

from streambayes.display import Column, Description
from streambayes.io.counts import Counts
from streambayes.io.write.escaping import escape_controls
from streambayes.report.decisions import ExperimentIndex
from streambayes.report.tables import VARIANT_COLUMNS, tabulate_measures, tabulate_variants
from streambayes.report.wording import describe_failures, describe_outcome

_MOST_ROWS, _MOST_FINDINGS = 10, 4
_RANKING_COLUMNS = ("model", "n", "mean_log_score", "gap", "gap_se", "coverage", "median_error")


def describe_decisions(title: str, counts: Counts, results: pa.Table) -> Description:
    """Describe one experiment by its decisions and lifts, or many by a headline for each."""
    if not len(results):
        return Description(title, [str(counts)])
    index = ExperimentIndex(results)
    if len(index) > 1:
        shown = list(map(index.read, index.find()[:_MOST_ROWS]))
        table = [
            Column("experiment", [each.title for each in shown], False),
            Column("advice", [escape_controls(each.headline) for each in shown], False),
        ]
        lines = [str(counts), index.summarise()]
        return Description(title, lines, table, _count_rest(len(index), "snapshot"))
    experiment = index.read(0)
    findings = experiment.findings[:_MOST_FINDINGS]
    lines = [str(counts), *(escape_controls(finding.advice) for finding in findings)]
    table = tabulate_variants(experiment.overall[:_MOST_ROWS], "variant", VARIANT_COLUMNS)
    return Description(title, lines, table, _count_rest(len(experiment.overall), "snapshot"))


def describe_ranking(title: str, counts: Counts, leaderboard: pa.Table, size: int) -> Description:
    """Describe a replay. The first `size` rows of its leaderboard are candidates, not baselines."""
    candidates = leaderboard.slice(0, size).to_pylist()
    lines = [str(counts), escape_controls(describe_outcome(candidates))]
    table = tabulate_measures(leaderboard.select(_RANKING_COLUMNS).slice(0, _MOST_ROWS))
    failures = map(escape_controls, describe_failures(candidates)[:_MOST_FINDINGS])
    return Description(
        title, lines, table, [*_count_rest(len(leaderboard), "leaderboard"), *failures]
    )


def _count_rest(count: int, method: str) -> list[str]:
    return [f"… and {count - _MOST_ROWS:,} more in {method}()"] * (count > _MOST_ROWS)
