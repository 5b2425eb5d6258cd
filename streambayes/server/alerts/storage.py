"""The file in a state folder that keeps the alerts, and what their webhooks have yet to hear."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from streambayes.alerting.alerts import Alert, Finding, Moment, RuleState
from streambayes.io.write.atomic import replace_atomically
from streambayes.server.alerts.notices import Notice

FILE_NAME = "alerts.json"
_VERSION = 1


class StoredRule(NamedTuple):
    """The alerts that a rule had, with its model's name and its condition."""

    model: str | None
    condition: str
    alerts: list[Alert]

    @classmethod
    def of(cls, state: RuleState) -> "StoredRule":
        return cls(state.rule.model, state.condition, list(state.alerts.values()))


def encode_alerts(states: Iterable[RuleState], notices: Mapping[str, Sequence[Notice]]) -> bytes:
    """Return the file's contents. `notices` are by the name of their webhook."""
    rules = {state.rule.name: StoredRule.of(state)._asdict() for state in states}
    contents = {"version": _VERSION, "rules": rules, "webhooks": notices}
    return json.dumps(contents, default=vars).encode()


def write_alerts(folder: Path, contents: bytes) -> None:
    """Write the file, whole or not at all. A failure is an OSError."""
    with replace_atomically(folder / FILE_NAME, folder / "alerts.draft", 0o600) as file:
        file.write(contents)


def read_alerts(folder: Path) -> tuple[dict[str, StoredRule], dict[str, list[Notice]]]:
    """Return the rules by name and the notices by webhook. Raise OSError or ValueError if not."""
    try:
        contents = json.loads((folder / FILE_NAME).read_bytes())
        if contents["version"] != _VERSION:
            raise ValueError("it is from a later version")
        rules = {
            name: StoredRule(each["model"], each["condition"], list(map(_to_alert, each["alerts"])))
            for name, each in contents["rules"].items()
        }
        webhooks = contents["webhooks"].items()
        return rules, {name: list(map(_to_notice, some)) for name, some in webhooks}
    except (LookupError, TypeError, AttributeError, json.JSONDecodeError, UnicodeError):
        raise ValueError("it is damaged") from None


def _to_alert(fields: dict[str, Any]) -> Alert:
    decoded: dict[str, Any] = {
        "key": tuple(map(tuple, fields["key"])),
        "finding": Finding(*fields["finding"]),
        "began": Moment(*fields["began"]),
        "lapsed": fields["lapsed"] and Moment(*fields["lapsed"]),
    }
    return Alert(**fields | decoded)


def _to_notice(fields: dict[str, Any]) -> Notice:
    return Notice(tuple(map(tuple, fields.pop("labels"))), **fields)
