"""The calendar's units in seconds, and the names of time zones, for readers and models alike."""

import re
import zoneinfo
from datetime import UTC, timedelta, timezone, tzinfo

from streambayes.errors import UsageError, unknown_name
from streambayes.spelling import opt

DAY = 86400
MONTH = 2_629_746
"""The mean month of the Gregorian calendar. A duration that is a multiple of it means months."""
YEAR = 12 * MONTH


def parse_zone(name: str) -> tzinfo:
    """Parse a zone of the IANA database in any letter case, or a fixed offset such as +05:30."""
    name = name.strip()
    if name.upper() in ("UTC", "GMT", "Z"):
        return UTC
    if match := re.fullmatch(r"(?i:UTC|GMT)?([-+])([01]?\d|2[0-3])(?::?([0-5]\d))?", name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        known = sorted(zoneinfo.available_timezones())
    folded = name.replace(" ", "_").casefold()
    for candidate in known:
        if candidate.casefold() == folded:
            return zoneinfo.ZoneInfo(candidate)
    in_city = [each for each in known if each.casefold().endswith(f"/{folded}")]
    problem = str(unknown_name("time zone", name, known)).partition(" The choices")[0]
    example = in_city[0] if in_city else "Europe/Paris"
    raise UsageError(
        f"{problem} {opt.timezone} takes a name such as {example}, or an offset: +05:30."
    )
