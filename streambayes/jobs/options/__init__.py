"""The options of the commands, and how they get from the command line and TOML into objects.

Each option is declared once, as a dataclass field: a model's in `streambayes/options.py`, which
explains how, and the others in `run`, `experiments`, `network`, `replay` and `stored`.

`binding` chooses a command's options, `config` merges their values with a TOML file, and
`values` parses the result into those dataclasses. A job sees only parsed values.

Nothing here imports JAX, NumPy or Arrow, so that `--help` and shell completion are quick.
"""
