"""A/B tests whose verdicts hold however often they are looked at.

Start with `experiments.py`, the public class. A batch goes through these parts in order:

- `design` holds the options, and checks them before any row is read.
- `validator.py` turns a batch into keys, numbers and times, and rejects bad rows. `join_checks.py`
  refuses tables whose join would be wrong.
- `totals` finds each row's arm, and adds the row to that arm's sums.
- `decisions` says when the looks are, and at each one reaches verdicts and tests the split.
- `results` turns the sums and the verdicts into tables, with reasons in plain words.

`state.py` owns all that changes, `statistics` is the mathematics on plain arrays, and
`planning.py` says how many units a test will need.

The terms are these. A *unit* is what was randomised, such as a user. A *group* is an experiment,
or one segment of it. An *arm* is one variant in one group. A *look* is a moment at which verdicts
may be reached.
"""
