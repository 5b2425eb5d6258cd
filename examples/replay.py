"""Will this flight be late? Which key and which half-life predict that best.

A flight's fate is known only once it has landed, so each outcome is held back for six hours.
The report goes to replay.html, and the choice to late.toml, for `run` and `serve`.
"""

from pathlib import Path

import streambayes as sb
from streambayes.datasets import path_of

replay = sb.Replay(
    "bernoulli",
    value="arr_delay > 15",
    by=[["origin"], ["carrier"]],
    time="time_hour",
    half_life=["3h", "12h", "2d", "14d"],
    delay="6h",
).run(path_of("flights.csv.zip"))

best, *others = replay.leaderboard().to_pylist()
print("The choice: {model}, with a Brier score of {brier:.4f} on {n:,} flights.".format(**best))
for row in others:
    print("  {model:<36} is behind by {gap:>6,.0f} ± {gap_se:,.0f}".format(**row))
Path("replay.html").write_text(replay.report(), "utf-8")
Path("late.toml").write_text(replay.config(), "utf-8")
print("See replay.html. To go live: streambayes serve --config late.toml")
