"""Adds rows to the totals of their arms, and turns totals into means and variances.

`arm_index` numbers the arms, `periods` the spans of enrolment, and `cell_index` the pairs of those.
Each cell's totals are a row of an `UndoTable`, whose first columns `columns` names. The other
columns depend on what a row is:

- `units` is for rows that belong to one unit. `unit_index` numbers them, and `unit_loops` works
  row by row in the columns of `exact_sums`. `event_log` keeps events for exposures yet to come, and
  `quantiles` computes what no running sum can.
- `summaries` is for rows that sum up many units, with the check in `running_totals`.

At a look, `pooling` joins the cells of each arm.
"""
