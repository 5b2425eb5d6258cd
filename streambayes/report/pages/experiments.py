"""The page of `ab --report`, whose sections the dashboard shows too."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from streambayes.io.counts import Counts
from streambayes.report import wording
from streambayes.report.formats import format_label
from streambayes.report.pages import charts, markup
from streambayes.report.pages.markup import HtmlNode, TableCell, tag
from streambayes.report.wording import ResultGroup, ResultRow

MOST_DRAWN, MOST_LISTED = 50, 2000
_HEADINGS = {
    "n": "Units",
    "mean": "Average",
    "lift": "Lift",
    "lift_interval": "Range of the lift",
    "p_best": "Chance of being best",
    "expected_loss": "Expected loss if chosen",
}
_OPTIONAL_HEADINGS = {"shrunk_lift": "Lift, given past tests", "weight": "Next share of traffic"}


@dataclass(frozen=True)
class ExperimentReport:
    """What a page shows of some experiments.

    Args:
        results: Their snapshot, with the columns that are needed to draw each posterior.
        history: Their lifts at earlier looks.
        metric_notes: What to say beside each metric's name, such as "a guardrail".
        alpha: The error rate.
        fdr: Whether `alpha` is the false discovery rate over all experiments.
    """

    results: pa.Table
    history: pa.Table
    metric_notes: Sequence[str]
    alpha: float
    fdr: bool


def render_experiments(report: ExperimentReport, counts: Counts) -> str:
    """Render the whole page. Of many experiments, those with a verdict come first."""
    groups = wording.sort_groups(report.results)
    parts = _make_overview(groups) if len(groups) != 1 else []
    for place, section in enumerate(_make_sections(report, groups[:MOST_DRAWN])):
        parts.append(tag("section", "", *section, id=f"e{place}"))
    return markup.render_page("Experiment results", [*parts, *_make_guide(report)], counts)


def make_group_page(report: ExperimentReport, number: int) -> list[HtmlNode]:
    """Make the section of one experiment or segment, with the guide. Empty if there is none."""
    groups = [g for g in wording.split_groups(report.results) if g.rows[0]["group"] == number]
    return [*next(_make_sections(report, groups)), *_make_guide(report)] if groups else []


def _make_overview(groups: Sequence[ResultGroup]) -> list[HtmlNode]:
    if not groups:
        return [tag("p", "", "No rows have been used.")]
    lines: list[list[TableCell]] = []
    for place, group in enumerate(groups[:MOST_LISTED]):
        name = group.title or format_label(None)
        link = tag("a", "", name, href=f"#e{place}") if place < MOST_DRAWN else name
        lines.append([link, _make_badge(group.verdict), group.headline])
    summary = wording.summarise_groups(groups)
    summary += f" The first {MOST_LISTED:,} are listed." * (len(groups) > MOST_LISTED)
    summary += f" The first {MOST_DRAWN} are drawn below." * (len(groups) > MOST_DRAWN)
    table = markup.make_table("overview", ["Experiment", "Verdict", "Finding"], lines)
    return [tag("p", "", summary), table]


def _make_sections(
    report: ExperimentReport, groups: Sequence[ResultGroup]
) -> Iterator[list[HtmlNode]]:
    """Make a section for each group: its verdicts, and then each metric's numbers and charts."""
    experiments = report.history["experiment"]
    wanted = pa.array(list({group.rows[0]["experiment"] for group in groups}), experiments.type)
    history = wording.split_groups(report.history.filter(pc.is_in(experiments, wanted)))
    histories = {group.title: group.rows for group in history}
    for group in groups:
        parts = [tag("h2", "", group.title)] if group.title else []
        for verdict, sentence, reason in group.findings:
            words = tag("div", "", tag("b", "", sentence), tag("div", "quiet", reason))
            parts.append(tag("div", "finding", _make_badge(verdict), words))
        control = group.rows[0]
        if not control["verdict"] and (note := control["reason"].partition(". ")[2]):
            parts.append(tag("p", "quiet", note))
        for rows, note in zip(group.by_metric, report.metric_notes, strict=True):
            parts.append(tag("h3", "", f"{rows[0]['metric']} ", tag("small", "", note)))
            parts += _make_numbers(rows), _make_charts(rows, histories.get(group.title, []))
        yield parts


def _make_badge(verdict: str) -> HtmlNode:
    return tag("span", f"verdict {verdict}", verdict.capitalize())


def _make_numbers(rows: Sequence[ResultRow]) -> HtmlNode:
    headings = _HEADINGS | {n: text for n, text in _OPTIONAL_HEADINGS.items() if n in rows[0]}
    lines: list[list[TableCell]] = []
    for place, row in enumerate(rows):
        role = None if place else tag("span", "quiet", " (control)")
        name = markup.make_legend(charts.colour_variant(place), format_label(row["variant"]), role)
        cells = wording.format_variant(row, rows[0], is_rate=row["is_rate"])
        lines.append([name, *(cells[column] for column in headings)])
    return markup.make_table("numbers", ["Variant", *headings.values()], lines)


def _make_charts(rows: Sequence[ResultRow], history: Sequence[ResultRow]) -> HtmlNode:
    looks: dict[str, list[ResultRow]] = {row["variant"]: [] for row in rows}
    for look in history:
        if look["metric"] == rows[0]["metric"]:
            looks[look["variant"]].append(look)
    caption = (
        "The lift over time. The band is its range."
        if any(len(each) > 1 for each in looks.values())
        else "The lift and its range. More looks, as with --time, draw it over time."
    )
    posteriors, lifts = charts.draw_posteriors(rows), charts.draw_lifts(looks.values())
    return markup.make_figures({"Where each true average may lie.": posteriors, caption: lifts})


def _make_guide(report: ExperimentReport) -> list[HtmlNode]:
    rate = f"{100 * report.alpha:g}%"
    promise = (
        f"Of the experiments with a winner or a loser, at most {rate} are expected to be false."
        if report.fdr
        else f"Where nothing differs, at most {rate} of experiments ever get a winner or a loser."
    )
    terms = {
        "Verdict": "Act on this, and stop as soon as there is one. It holds however often anyone "
        f"has looked. {promise} “Continue” means no answer yet, not that there is no effect.",
        "e-value": "The strength of the evidence for a difference. At 20, the data are twenty "
        "times as likely with a difference as without one.",
        "Lift": "The change from the control, as a share of the control's average. Its range holds "
        f"the true lift at every look in {100 * (1 - report.alpha):g}% of experiments. The lift "
        "of a test that was stopped on a win tends to be too large, so plan on the range.",
        "Chance of being best, expected loss": "What the data suggest, if you must choose today. "
        "They are no rule for stopping: by luck alone, the chance often passes 95% at some point.",
    }
    return markup.make_glossary(terms)
