from dataclasses import dataclass, field

import pytest

from streambayes.io.selection import Selection
from streambayes.io.sources import ReadOptions, read


@dataclass
class Loaded:
    """Everything read, by row number. A missing or faulty value is None."""

    keys: list = field(default_factory=list)
    values: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    broken: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    chunks: list = field(default_factory=list)

    @property
    def pairs(self):
        assert not self.broken
        assert not self.faults
        return list(zip(self.keys, self.values, strict=True))


@pytest.fixture
def load(tmp_path):
    """Read a path, or text or bytes saved under `name`, as a run would."""

    def load(source, value="x", by="k", *, name="events.csv", **options):
        if isinstance(source, str | bytes):
            data, source = source, tmp_path / name
            source.write_bytes(data.encode() if isinstance(data, str) else data)
        keys = [by] if by else []
        selection = Selection(keys=keys, numbers=[value])
        loaded = Loaded()
        for chunk in read(
            [str(source)], selection.columns, ReadOptions(**options), dictionary=keys
        ):
            selected = selection.apply(chunk.batch)
            loaded.keys += selected.keys[0].to_pylist() if by else []
            loaded.values += [None if x != x else x for x in selected.numbers[0].tolist()]
            loaded.rows += chunk.row_numbers(range(chunk.batch.num_rows)).tolist()
            loaded.broken += chunk.broken
            loaded.chunks.append(chunk)
            for fault in selected.faults:
                rows, texts = chunk.row_numbers(fault.rows).tolist(), fault.values.to_pylist()
                loaded.faults += [(*pair, fault.problem) for pair in zip(rows, texts, strict=True)]
        return loaded

    return load
