"""The notes that follow a result: what pooling learned, and what is amiss with the keys."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine import Engine
from streambayes.engine.keys.similar import similar_keys
from streambayes.engine.results.misfit import TooFewEventsError
from streambayes.engine.results.ranking import key_names, parameter_names
from streambayes.io.write.escaping import escape_controls
from streambayes.jobs.messages import Caveat
from streambayes.spelling import opt

_MAX_GROUPS_LISTED = 5


def describe_pooling(engine: Engine) -> list[str]:
    """Return a line for each learned prior, spelled as `--prior` takes it, or one for them all."""
    if not engine.spec.pools or not len(table := engine.learned_prior()):
        return []
    width = len(parameter_names(table))
    if (groups := len(table) // width) <= _MAX_GROUPS_LISTED:
        return [_describe_prior(table.slice(start, width)) for start in range(0, len(table), width)]
    unlearned = table["median"].is_null().to_numpy().reshape(groups, width).all(1).sum()
    rest = f" The keys of {unlearned:,} more say too little, and are not pooled." * bool(unlearned)
    return [
        f"{groups - unlearned:,} priors were learned. {opt.prior_out('PATH')} writes them, and "
        f"{opt.groups('PATH')} the estimates of their groups.{rest}"
    ]


def describe_missing_estimates(snapshot: pa.Table) -> list[str]:
    """Return a line for each reason why keys have no estimate, with the number of those keys."""
    if "reason" not in snapshot.column_names[snapshot.column_names.index("parameter") :]:
        return []
    lines, parameters = [], parameter_names(snapshot)
    for reason in pc.unique(snapshot["reason"].drop_null()).to_pylist():
        rows = snapshot.select(["parameter", "mean"]).filter(pc.equal(snapshot["reason"], reason))
        counts = pc.value_counts(rows["parameter"]).to_pylist()
        keys, what = max(each["counts"] for each in counts), "interval"
        if rows["mean"].null_count:
            is_whole = len(counts) == len(parameters)
            what = "estimate" if is_whole else " or ".join(each["values"] for each in counts)
        lines.append(f"{keys:,} {'key has' if keys == 1 else 'keys have'} no {what}: {reason}")
    return lines


def describe_misfit(engine: Engine) -> list[str]:
    """Return a line if the model can be checked in full, and the events plainly contradict it."""
    if engine.spec.obstacle_to_checking or not engine.spec.has_cheap_predictive:
        return []
    try:
        found = engine.check_fit()
    except TooFewEventsError:
        return []
    return [Caveat(found)] if found else []


def describe_similar_keys(engine: Engine) -> list[str]:
    """Return a line for each key column that has values which may be spellings of one key."""
    distinct = engine.freeze().slot_map.keys.distinct()
    return describe_similar_values(dict(zip(engine.spec.by, distinct, strict=True)))


def describe_similar_values(columns: Mapping[str, pa.Array]) -> list[str]:
    """Return the lines of `describe_similar_keys`, given the distinct values of each column."""
    lines = []
    for name, keys in columns.items():
        if found := similar_keys(name, keys):
            spell = ascii if "Unicode form" in found.ways else repr
            shown = "; ".join(" and ".join(spell(k[:60]) for k in each) for each in found.examples)
            if more := found.count - len(found.examples):
                shown += f"; and {more:,} more like them"
            lines.append(
                f"Some keys in {name} differ only in {' or '.join(found.ways)}, and are kept "
                f"apart: {shown}. To join them, give {opt.by(found.expression)} in place of {name}."
            )
    return [Caveat(escape_controls(line)) for line in lines]


def _describe_prior(prior: pa.Table) -> str:
    """Return the sentence for one group's rows of the table of learned priors."""
    names = [name for name in key_names(prior.column_names) if name != "window_end"]
    group = ", ".join(f"{name} {prior[name][0].cast(pa.string())}" for name in names)
    count = prior["keys"][0].as_py()
    keys = f"{count:,} {'key' if count == 1 else 'keys'}{' of ' * bool(group)}{group}"
    rows = prior.select(["parameter", "median", "lower", "upper"]).drop_null().to_pylist()
    if not rows:
        return f"No prior can be learned from the {keys}, so nothing is pooled there."
    spelled = ",".join(f"{row['parameter']}={_format_median(row)}" for row in rows)
    return f"The prior learned from {keys} is {spelled}."


def _format_median(row: dict[str, float]) -> str:
    """Return the median to three digits, and more while the interval's ends agree in them."""
    ratio = abs(row["median"]) / ((row["upper"] - row["lower"]) or 1)
    return f"{row['median']:.{min(2 + len(str(int(ratio))), 17)}g}"
