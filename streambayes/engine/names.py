"""How the models of one command are named and numbered, and how one of them is looked up."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from streambayes.errors import UsageError

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")


class ModelTag(NamedTuple):
    """What tells a model from the others in a state. It is stored with the model."""

    number: int
    """Numbers the model's files. It starts as its place in the config, and never changes."""
    given_name: str | None = None

    @property
    def name(self) -> str:
        """The name that the user gave, or else the number."""
        return self.given_name or str(self.number)

    @classmethod
    def of(cls, manifest: Mapping[str, Any], place: int) -> Self:
        """Read the tag of a part of a checkpoint. One that has none is numbered by its `place`."""
        return cls(manifest.get("number", place), manifest.get("name"))

    def to_json(self) -> dict[str, Any]:
        return {"number": self.number, "name": self.given_name}


def check_names(names: Sequence[str | None]) -> None:
    """Raise UsageError unless the names that are given are well formed, and differ."""
    seen = set()
    for name in (each for each in names if each is not None):
        if not _NAME.fullmatch(name):
            raise UsageError(
                f"The name {name[:80]!r} will not do. A model's name starts with a letter, and has "
                "up to 64 ASCII letters, digits, hyphens, dots and underscores."
            )
        if name.lower() in seen:
            raise UsageError(f"Two models are named {name}. Give each its own, in its own table.")
        seen.add(name.lower())


def find_model(names: Sequence[str], wanted: str | int | None) -> int:
    """Return the position of the model with this name or number. None stands for the first.

    An unnamed model is found only by its own number, and a named one also by its position.

    >>> find_model(["errors", "latency"], "latency"), find_model(["errors", "latency"], "0")
    (1, 0)
    >>> find_model(["2", "1"], 2), find_model(["2", "1"], None)
    (0, 0)
    """
    if wanted is None or wanted == "":
        return 0
    text = str(wanted)
    places = [None if name.isdecimal() else str(place) for place, name in enumerate(names)]
    for known in ([name.lower() for name in names], places):
        if text.lower() in known:
            return known.index(text.lower())
    if list(names) == list(map(str, range(len(names)))):
        listed = f"numbered 0 to {len(names) - 1}"
    else:
        listed = f"named {', '.join(names)}"
    raise UsageError(f"There is no model {text[:60]!r}. The models are {listed}.")
