"""The page of `ab --report`, and the same of one experiment for the dashboard."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streambayes.io.arrays import from_texts
from streambayes.io.counts import Counts
from streambayes.report.decisions import OUTCOMES, Experiment, ExperimentIndex
from streambayes.report.formats import format_label
from streambayes.report.pages import markup
from streambayes.report.pages.document import DataSource, read_asset, render_page
from streambayes.report.pages.markup import HtmlNode, tag
from streambayes.report.pages.section import Labels, make_badge, make_section
from streambayes.report.wording import OVERALL, ResultRow, group_rows

_MOST_DRAWN = 50
"""So many experiments of each outcome get charts, which take more room than all their numbers."""
_FEWEST_SEARCHED = 10


@dataclass(frozen=True)
class ExperimentReport:
    """What a page shows of some experiments.

    Args:
        results: Their snapshot, with the column `is_rate`.
        history: Their lifts at earlier looks.
        labels: The words for their units and metrics.
        options: The arguments of their design, always with `alpha` and `level`.
    """

    results: pa.Table
    history: pa.Table
    labels: Labels
    options: Mapping[str, Any]


def render_experiments(report: ExperimentReport, counts: Counts, source: DataSource) -> str:
    """Render the whole page. Of several experiments, each is a line that opens, by urgency."""
    index = ExperimentIndex(report.results)
    parts = _list_experiments(report, index) if len(index) > 1 else make_experiment_page(report)
    script = read_asset("search.js") * (len(index) >= _FEWEST_SEARCHED)
    return render_page("Experiment results", parts, source, counts, report.options, script)


def make_experiment_page(report: ExperimentReport) -> Iterator[HtmlNode]:
    """Make the parts of a page on a report's only experiment."""
    if not len(report.results):
        yield tag("p", "", "No rows have been used.")
        return
    experiment = ExperimentIndex(report.results).read(0)
    yield from [tag("h2", "", experiment.title)] * bool(experiment.title)
    history = _read_histories(report.history, [experiment]).get(experiment.name)
    yield from make_section(experiment, report.labels, history)
    yield from _make_guide(report)


def _list_experiments(report: ExperimentReport, index: ExperimentIndex) -> Iterator[HtmlNode]:
    drawn = {place for each in OUTCOMES for place in index.find(outcome=each)[:_MOST_DRAWN]}
    histories = _read_histories(report.history, map(index.read, drawn))
    yield tag("p", "lead", index.summarise())
    charts = f" The first {_MOST_DRAWN} of each decision have charts too."
    yield tag("p", "quiet hint", "Open one for its numbers." + charts * (len(drawn) < len(index)))
    if len(index) >= _FEWEST_SEARCHED:
        yield _make_search(index.count(index.find()))
    for experiment in map(index.read, index.find()):
        title = tag("h2", "", experiment.title or format_label(None))
        summary = *map(make_badge, experiment.outcomes), title, tag("span", "", experiment.headline)
        section = make_section(experiment, report.labels, histories.get(experiment.name))
        entry = markup.make_disclosure(summary, section)
        yield tag("section", "entry", *entry, data_outcomes=" ".join(experiment.outcomes))
    yield from _make_guide(report)


def _read_histories(
    history: pa.Table, experiments: Iterable[Experiment]
) -> dict[Any, list[ResultRow]]:
    """Read the overall rows of some experiments at earlier looks, by the experiment's name."""
    if "breakdown" in history.column_names:
        history = history.filter(pc.is_in(history["breakdown"], from_texts([OVERALL])))
    names, column = [each.name for each in experiments], history["experiment"]
    looks = history.filter(pc.is_in(column, pa.array(names, column.type))).to_pylist()
    return {name: [] for name in names} | group_rows(looks, "experiment")


def _make_search(counts: Mapping[str, int]) -> HtmlNode:
    """Make the controls of `search.js`, which stay hidden unless it runs."""
    words = "Search experiments"
    choices = {"": "All decisions"} | {o: f"{o.capitalize()} ({n:,})" for o, n in counts.items()}
    options = (tag("option", "", text, value=outcome) for outcome, text in choices.items())
    return tag(
        "div",
        "",
        tag("input", type="search", placeholder=words, aria_label=words),
        tag("select", "", *options, aria_label="Decision"),
        tag("output", "quiet"),
        role="search",
        hidden="",
    )


def _make_guide(report: ExperimentReport) -> list[HtmlNode]:
    options = report.options
    rate, coverage = f"{100 * options['alpha']:g}%", f"{100 * (1 - options['alpha']):g}%"
    promise = (
        f"Of the experiments with a winner or a loser, at most {rate} are expected to be false."
        if options.get("fdr")
        else f"Where nothing differs, at most {rate} of experiments get a winner or a loser."
    )
    looking = "It holds however often anyone has looked, so act as soon as there is one."
    if options.get("final"):
        looking = (
            "This is the one analysis of a finished test. It holds only if the test's end was not "
            "chosen by looking at its results."
        )
    elif planned := options.get("max_units"):
        looking += f" The test ends at {planned:,} {report.labels.units}."
    terms = {
        "Decision": "What to do with a variant, from its goals, its guardrails and the test's "
        f"validity together. {looking} {promise} “Continue” means no answer yet, not that there is "
        "no effect. “Inconclusive” means that the test ended with no winner. “Harmful” is a "
        "variant rejected for hurting a goal or a guardrail. “Invalid” means that the test failed "
        "a check, such as that the groups' sizes fit the planned split, if there is one. Any other "
        "decision means that it passed.",
        "Goal, secondary, guardrail": "Only a goal can make a winner. A guardrail can only stop "
        "one, and “no harm shown” does not rule harm out. A goal is “vetoed” if it gained where a "
        "guardrail was harmed, and “contradicted” if later data lean against its verdict. "
        "Secondary metrics and segments are for understanding, and decide nothing.",
        "Value": "A variant's average or rate, or the percentile that the metric names.",
        "Lift": "The change from the control, as a share of the control's value. Its range holds "
        f"the true lift in {coverage} of experiments. A winner's lift tends to be too large, so "
        "plan on the range.",
        "e-value, p-value": "The strength of the evidence for a difference. At an e-value of 20, "
        "the data are twenty times as likely with a difference as without one. A test with a "
        "planned end has a p-value too, where smaller is stronger.",
        "Range of the value, chance of being best, expected loss": "What the data suggest at "
        f"this one look, if you must choose today. The range is a {100 * options['level']:g}% "
        "credible interval. They are no rule for stopping: by luck alone, the chance often passes "
        "95% at some point.",
    }
    return [tag("h2", "", "How to read this"), markup.make_terms(terms)]
