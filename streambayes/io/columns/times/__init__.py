"""Event times and durations. Start with `parser.TimeParser`.

`patterns` matches dates in text, `zones` turns local times into instants, and `durations` parses
options such as 1h30m. `wall_clock` is the present time as SQL expressions see it.
"""
