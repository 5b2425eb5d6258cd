"""Ranks candidate models by how well each predicts the events of a log before learning from them.

Start with `replay.py`, the public class. `candidates` expands its arguments into candidates, and
`backtest` runs the log through them. Candidates of one kind form a `group`, which validates and
routes each event once, and may hold its outcome back (`delay`). Their scores add up in
`score_totals`, from which `leaderboard` makes the tables and the page's data.
"""
