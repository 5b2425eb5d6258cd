"""The names of key columns as labels, which are the same in Prometheus and in Alertmanager."""

import re
from collections.abc import Collection, Iterable

from streambayes.alerting.rules import OWN_LABELS

_RESERVED = (*OWN_LABELS, "parameter", "null", "job", "instance", "le", "quantile")


def label_names(columns: Iterable[str], taken: Collection[str] = ()) -> list[str]:
    """Return a distinct name for each key column that Prometheus takes as it is.

    >>> label_names(["route", "user.id", "user id", "model", "status // 100", "5xx", "区"])
    ['route', 'user_id', 'user_id_key', 'model_key', 'status_100', 'key_5xx', 'key']
    """
    names: list[str] = []
    for column in columns:
        name = re.sub(r"[^a-zA-Z0-9]+", "_", column).strip("_")
        name = name if name[:1].isalpha() else f"key_{name}".rstrip("_")
        while name in _RESERVED or name in taken or name in names:
            name += "_key"
        names.append(name)
    return names
