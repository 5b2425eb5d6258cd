from dataclasses import dataclass, field

import pytest

from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.sources import ReadOptions, read


@dataclass
class Loaded:
    """Everything read, by row number. A missing or invalid value is None."""

    keys: list = field(default_factory=list)
    values: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    broken: list = field(default_factory=list)
    invalid: list = field(default_factory=list)
    chunks: list = field(default_factory=list)

    @property
    def pairs(self):
        assert not self.broken
        assert not self.invalid
        return list(zip(self.keys, self.values, strict=True))


@pytest.fixture
def load(tmp_path):
    """Read a path, or text or bytes saved under `name`, as a run would."""

    def load(source, value="x", by="k", *, name="events.csv", **options):
        if isinstance(source, str | bytes):
            data, source = source, tmp_path / name
            source.write_bytes(data.encode() if isinstance(data, str) else data)
        keys = [by] if by else []
        selector = ColumnSelector(keys=keys, numbers=[value])
        loaded = Loaded()
        for chunk in read([str(source)], selector.columns, ReadOptions(**options), dictionary=keys):
            selected = selector.apply(chunk.batch)
            loaded.keys += selected.keys[0].to_pylist() if by else []
            loaded.values += [None if x != x else x for x in selected.numbers[0].tolist()]
            loaded.rows += chunk.row_numbers(range(chunk.batch.num_rows)).tolist()
            loaded.broken += chunk.broken
            loaded.chunks.append(chunk)
            for error in selected.invalid:
                rows, texts = chunk.row_numbers(error.rows).tolist(), error.values.to_pylist()
                loaded.invalid += [(*pair, error.problem) for pair in zip(rows, texts, strict=True)]
        return loaded

    return load
