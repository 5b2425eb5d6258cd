"""From an option's text to what it means. A TOML list or table means the same as its text."""

import ast
import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from streambayes.errors import UsageError
from streambayes.io.durations import duration
from streambayes.io.names import split_list


def words(given: str | Sequence[Any] | None) -> list[str]:
    """Names between commas. One that holds a comma is put in double quotes.

    >>> words('a, b,"c, d"')
    ['a', 'b', 'c, d']
    """
    if isinstance(given, str):
        cells = next(csv.reader([" ".join(given.splitlines())], skipinitialspace=True), [])
        return [cell.strip() for cell in cells if cell.strip()]
    if nested := [word for word in given or () if isinstance(word, list | dict)]:
        raise UsageError(f"A list of names holds {nested[0]!r}, where it takes one name.")
    return [str(word).lower() if isinstance(word, bool) else str(word) for word in given or ()]


def keys(given: str | Sequence[Any] | None) -> list[str]:
    """Columns or expressions between commas. A name that holds a comma is put in double quotes.

    >>> keys('a, substr(b, 1, 2),"c, d"')
    ['a', 'substr(b, 1, 2)', 'c, d']
    """
    if not isinstance(given, str):
        return words(given)
    parts = split_list(" ".join(given.splitlines()))
    return [
        words(part)[0] if re.fullmatch(r'"\s*(?:[^"\s]|"")(?:[^"]|"")*"', part) else part
        for part in parts
    ]


def numbers(option: str, given: Any) -> Any:
    """A number, or a list of them in brackets, or a list of such lists.

    >>> numbers("--noise-cov", "[[1, .5], [.5, 2]]")
    [[1, 0.5], [0.5, 2]]
    >>> numbers("--prior sd", "[inf, 1]")
    [inf, 1]
    """
    if not isinstance(given, str):
        return given
    try:
        # Python has no literal for infinity, but reads one that is too large as that.
        return (
            ast.literal_eval(given.strip().replace("inf", "1e999"))
            if "[" in given
            else float(given)
        )
    except (ValueError, SyntaxError, TypeError, RecursionError):
        raise UsageError(
            f"{option} is {given!r}, but it takes a number, or a list such as [1,2]."
        ) from None


def assignments(option: str, given: str | Mapping[str, Any] | None) -> dict[str, Any]:
    """Numbers by name.

    >>> assignments("--prior", "mean=[0,1], sd=2")
    {'mean': [0, 1], 'sd': 2.0}
    """
    if not isinstance(given, str):
        return dict(given or {})
    for part in (parts := split_list(given)):
        if "=" not in part:
            raise UsageError(
                f"{option} has {part!r}, but it takes name=number pairs, as in a=2,b=0.5."
            )
    texts = _by_name(option, parts)
    return {name: numbers(f"{option} {name}", text.strip()) for name, text in texts.items()}


def levels(given: Sequence[str] | Mapping[str, Any] | None) -> dict[str, list[str]]:
    """Levels by column. They are empty where they are left to the data.

    >>> levels(["origin=JFK,EWR", "month"])
    {'origin': ['JFK', 'EWR'], 'month': []}
    """
    if isinstance(given, Mapping):
        return {column: words(v if type(v) in (str, list) else [v]) for column, v in given.items()}
    return {column: words(listed) for column, listed in _by_name("--levels", given or ()).items()}


def settings(option: str, given: Sequence[str] | Mapping[str, Any] | None) -> dict[str, str]:
    """Text by name. In TOML, a name with dots and no quotes makes tables within tables.

    >>> settings("--kafka", {"sasl": {"mechanism": "PLAIN"}, "enable.ssl": True})
    {'sasl.mechanism': 'PLAIN', 'enable.ssl': 'true'}
    """
    if isinstance(given, Mapping):
        flat: dict[str, str] = {}
        for name, value in given.items():
            if isinstance(value, Mapping):
                flat |= {f"{name}.{inner}": v for inner, v in settings(option, value).items()}
            else:
                flat[name] = words([value])[0]
        return flat
    if not all("=" in text for text in given or ()):
        raise UsageError(f"{option} takes name=value.")
    return _by_name(option, given or ())


def _by_name(option: str, pairs: Iterable[str]) -> dict[str, str]:
    """The text after the first equals sign of each pair, by the name before it."""
    result: dict[str, str] = {}
    for name, _, text in (pair.partition("=") for pair in pairs):
        if name.strip() in result:
            raise UsageError(f"{option} gives {name.strip()} twice.")
        result[name.strip()] = text
    return result


def seconds(option: str, given: str | None) -> float | None:
    if given is None:
        return None
    if not (span := duration(option, given)).has_unit or not span.value:
        raise UsageError(f"{option} is {given!r}, but it takes a time, such as 30s.")
    return span.value


def size(option: str, given: str | None) -> int | None:
    """In bytes.

    >>> size("--max-message", "64MiB"), size("--max-message", "1.5 kB")
    (67108864, 1500)
    """
    if given is None:
        return None
    if not (found := re.fullmatch(r"(\d+\.?\d*) ?(?:([kmg])(i?))?b?", given.strip().lower())):
        raise UsageError(f"{option} is {given!r}, but it takes a size, such as 16MiB.")
    unit: int = (1024 if found[3] else 1000) ** " kmg".index(found[2] or " ")
    return round(float(found[1]) * unit)


def period(given: str | None) -> tuple[int | None, float | None]:
    """`--every` as rows or else as seconds.

    >>> period("10,000"), period("1.5m")
    ((10000, None), (None, 90.0))
    """
    if given is None:
        return None, None
    if re.fullmatch(r"\d+(?:[,_]\d{3})*", given.strip()):
        if rows := int(re.sub("[,_]", "", given)):
            return rows, None
    elif re.search(r"\d", given) and (span := duration("--every", given)).has_unit and span.value:
        return None, span.value
    raise UsageError(
        f"--every is {given!r}, but it takes a number of rows, such as 10000, or a time, "
        "such as 5s."
    )
