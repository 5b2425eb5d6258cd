"""The stage that gives each valid row its slot in the state table. Start with `router`.

A `slot_map` says what a slot stands for: a key or, under `expiry` and `panes`, a part of a key's
history.
"""
