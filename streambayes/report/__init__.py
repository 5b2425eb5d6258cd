"""Results for a person to read, for `run`, `ab` and `replay` alike.

Nothing here computes statistics of its own.

- `formats` turns one number or one name into text.
- `wording` turns rows of results into cells and sentences, which the terminal and the pages share.
- `decisions` counts and sorts experiments by what they come to.
- `tables` turns a table of results into columns of text.
- `titles` names an engine.
- `objects` says what an engine, a state and the like show when they are printed.
- `terminal` prints tables and decisions.
- `pages` builds the HTML of `--report` and of the dashboard's experiments.
- `plots` draws the Matplotlib figures of `--plot`, and of each object's `plot`.
"""
