"""Turns the columns of a batch into what a model takes: keys, numbers, labels and times.

Start with `selector.ColumnSelector`. It finds columns through `names`, parses them with `numbers`
and `times/`, and has `sql/` evaluate expressions. A cell that cannot be parsed is never guessed at:
it is reported as `InvalidCells`. `notation` and `units` describe how numbers are written,
and `key_text` how keys of different types are compared.
"""
