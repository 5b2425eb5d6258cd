"""Adds rows to the totals of their arms, and turns totals into means and variances.

`arm_index` numbers the arms. Their totals are rows of an `UndoTable`, whose first columns `columns`
names. The other columns depend on what a row is: `units` is for rows that belong to one unit, with
its arithmetic in `exact_sums`, and `summaries` for rows that sum up many, with the check in
`running_totals`. Both have `list_columns`, `prepare_rows` and `compute_statistics`.
"""
