"""Every class behind a model's name, with options that reach it and rows that it takes.

Both follow from what the class declares, so a new model joins by itself.
"""

import dataclasses
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa

import streambayes as sb
from streambayes.models.catalogue import CATALOGUE, find_entry

DAYS = {"a": (0, 1, 2, 3), "b": (0, 3), "c": (0,), "d": (1, 2), "e": (2, 3)}
"""On which each key has rows. With an expiry of 2, b starts afresh and c is gone."""
ROWS_A_DAY = 8

_NEEDED = {
    "components": {"components": 2},
    "features": {"features": "z"},
    "names": {},
    "noise_cov": {"noise_cov": [[1, 0], [0, 2]]},
    "noise_sd": {"noise_sd": 1},
}
_VALUES = ("share", "count", "yes", "size")
_PRIORS = (None, {"mean": 0, "sd": 1, "variance": 0.1})


def _rows():
    random = np.random.default_rng(0)
    cells = sorted((time, key) for key, times in DAYS.items() for time in times)
    times, keys = (np.repeat(column, ROWS_A_DAY) for column in zip(*cells, strict=True))
    share = random.beta(3 + times, 2 + np.unique(keys, return_inverse=True)[1])
    columns = {"share": share, "count": random.binomial(5, share), "size": 2 / share}
    columns |= {"yes": random.binomial(1, share), "z": random.normal(share)}
    columns |= {"label": np.array(["p", "q", "r"])[columns["count"] % 3]}
    within = np.arange(len(times)) % ROWS_A_DAY / ROWS_A_DAY
    return pa.table({"k": keys, "day": times, "t": times + within, **columns}).sort_by("t")


ROWS = _rows()


@dataclasses.dataclass(frozen=True)
class Subject:
    name: str
    model: type

    def __str__(self):
        """The name and, where it has several classes, the option that leads to this one."""
        first, own = (_fields(model) for model in (find_entry(self.name).models[0], self.model))
        new = [name for name in own if name not in first]
        flags = [name.replace("known_", "known ") for name in new if _is_needed(own[name])]
        flags = flags or [f"prior {name}" for name in new]
        return " --".join([self.name, *flags[:1]]).replace("_", "-")

    @property
    def has_exposure(self):
        """Whether the model counts time without events, which then depends on all keys."""
        return self.model.with_exposure is not sb.Model.with_exposure

    @cached_property
    def arguments(self):
        """Those of an `Engine` that runs this class and takes all of `ROWS`."""
        fields = _fields(self.model)
        settings = {"categories": ["p", "q", "r"]} if "categories" in fields else {}
        for name, field in fields.items():
            if _is_needed(field):
                known = name.removeprefix("known_")
                settings |= _NEEDED[name] if known == name else {"known": {known: 2}}
        values = ["label"] if "categories" in fields else _VALUES
        if "names" in fields:
            values = ["share, z", "share, 1 - share", "count, 5 - count"]
        choices = [{"value": v, **more} for more in ({}, {"trials": "5"}) for v in values]
        for prior in _PRIORS:
            for inputs in [{"time": "t"}] if self.has_exposure else choices:
                arguments = {"model": self.name, "prior": prior, **settings, **inputs}
                if self._suits(arguments):
                    return {name: value for name, value in arguments.items() if value is not None}
        raise AssertionError(f"Nothing here suits {self}. Add what it needs to this file.")

    def _suits(self, arguments):
        with suppress(sb.UsageError, sb.DataError):
            engine = sb.Engine(**arguments)
            if type(engine.prior) is self.model:
                # An update of so few rows only screens them: no kernel runs until a result is due.
                engine.update(ROWS)
                return True
        return False


def _fields(model):
    return {field.name: field for field in dataclasses.fields(model) if field.init}


def _is_needed(field):
    return field.default is field.default_factory is dataclasses.MISSING


SUBJECTS = [Subject(name, model) for name, entry in CATALOGUE.items() for model in entry.models]
