"""Results for a person to read, for `run`, `ab` and `replay` alike.

Everything here is given Arrow tables and plain data, and computes no statistics.

- `formats` turns one number or one name into text.
- `wording` turns rows of results into cells and sentences, which the terminal and the pages share.
- `decisions` counts and sorts experiments by what they come to.
- `terminal` prints tables and decisions.
- `pages` builds the HTML of `--report` and of the dashboard's experiments.
- `plots` draws the Matplotlib figures of `--plot`.
"""
