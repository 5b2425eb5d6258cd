"""What gives a model a name: an `ENTRY` in the module of that name."""

from dataclasses import dataclass
from typing import Literal

from streambayes.models.model import Model

Group = Literal["Chances", "Counts", "Waits", "Measurements", "Several columns", "Over time"]


@dataclass(frozen=True)
class Entry:
    """The classes behind one name, and the text that `streambayes models` shows for it.

    The first class whose fields fit the user's settings is taken. Its other fields are the prior.
    """

    models: tuple[type[Model], ...]
    group: Group
    about: str
    use_when: str
    parameters: str
    prior: str
    example: str
    """Options for `streambayes run`."""
