"""The rules of `[[alerts]]`, and what evaluates them. A server and a replay run the same code.

Start with `rules.py`, which reads a rule, and `checks.py`, which fits it to a model. `evaluator.py`
evaluates all rules of one model: `keys.py` chooses the keys to look at, `thresholds.py` and
`findings.py` say which of them meet a rule, and `alerts.py` takes each from pending to resolved.

The unusual events of `--alert` are another thing, and are found in `engine/alerts/`.
"""
