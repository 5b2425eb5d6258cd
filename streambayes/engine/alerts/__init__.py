"""Chooses the events to alert on, at a given rate, and groups them into incidents.

Start with `detector.py`, which keeps the `records` of each key and runs the loop in `detection`
over each batch. That loop compares an event's `signals` with `thresholds` that are learned from
their past. `incidents` makes the table of results, and `storage` the tables of a checkpoint.
"""
