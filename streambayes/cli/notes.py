"""The lines that follow a result: what pooling has learned, and what is amiss with the keys."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine import Engine
from streambayes.engine.ranking import key_names, parameter_names
from streambayes.engine.similar_keys import similar_keys
from streambayes.io.escaping import printable

_MOST_GROUPS = 5


def notes_on_pooling(engine: Engine) -> list[str]:
    """Each prior is spelled as `--prior` takes it."""
    if not engine.pooling or not len(table := engine.learned_prior()):
        return []
    width = len(parameter_names(table))
    groups, unlearned = len(table) // width, table["median"].null_count // width
    if groups <= _MOST_GROUPS:
        return [_line(table.slice(start, width)) for start in range(0, len(table), width)]
    rest = f" The keys of {unlearned:,} more say too little, and are not pooled." * bool(unlearned)
    return [f"{groups - unlearned:,} priors were learned, which --prior-out PATH writes.{rest}"]


def notes_on_failures(snapshot: pa.Table) -> list[str]:
    if "reason" not in snapshot.column_names[snapshot.column_names.index("parameter") :]:
        return []
    lines = []
    for tally in pc.value_counts(snapshot["reason"].drop_null()).to_pylist():
        keys = tally["counts"] // len(parameter_names(snapshot))
        lines.append(
            f"{keys:,} {'key has' if keys == 1 else 'keys have'} no estimate: {tally['values']}"
        )
    return lines


def notes_on_keys(engine: Engine) -> list[str]:
    frozen = engine.freeze()
    return notes_on_similar(dict(zip(frozen.by, frozen.held.places.keys.distinct(), strict=True)))


def notes_on_similar(columns: Mapping[str, pa.Array]) -> list[str]:
    """Names some keys that may be one, given the distinct values of each key column."""
    lines = []
    for name, keys in columns.items():
        if found := similar_keys(name, keys):
            spell = ascii if "Unicode form" in found.ways else repr
            shown = "; ".join(" and ".join(spell(k[:60]) for k in each) for each in found.examples)
            if more := found.count - len(found.examples):
                shown += f"; and {more:,} more like them"
            quoted = found.expression.replace('"', r"\"")
            lines.append(
                f"Some keys in {name} differ only in {' or '.join(found.ways)}, and are kept "
                f'apart: {shown}. To join them, give --by "{quoted}" in place of {name}.'
            )
    return list(map(printable, lines))


def _line(prior: pa.Table) -> str:
    names = [name for name in key_names(prior.column_names) if name != "window_end"]
    group = ", ".join(f"{name} {prior[name][0].cast(pa.string())}" for name in names)
    count = prior["keys"][0].as_py()
    keys = f"{count:,} {'key' if count == 1 else 'keys'}{' of ' * bool(group)}{group}"
    if prior["median"].null_count:
        return f"No prior can be learned from the {keys}, so nothing is pooled there."
    rows = prior.select(["parameter", "median", "lower", "upper"]).to_pylist()
    spelled = ",".join(f"{row['parameter']}={_rounded(row)}" for row in rows)
    return f"The prior learned from {keys} is {spelled}."


def _rounded(row: dict[str, float]) -> str:
    """To three digits, and more for as long as the interval's ends agree in them."""
    ratio = abs(row["median"]) / ((row["upper"] - row["lower"]) or 1)
    return f"{row['median']:.{min(2 + len(str(int(ratio))), 17)}g}"
