"""A filter spares the reading of partitions and row groups, and the results do not show it."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streambayes.io.tables import scan
from tests.io.tables.samples import DeltaSample, IcebergSample


@pytest.fixture
def run(command, monkeypatch):
    """Returns how many rows of a table are decoded, once its results equal those of its export."""
    conform, counts = scan._conform_fields, []
    monkeypatch.setattr(scan, "_MIN_PRUNED", 0)
    monkeypatch.setattr(scan, "_conform_fields", lambda *a: counts.append(a[4]) or conform(*a))

    def run(table, where):
        counts.clear()
        pq.write_table(pa.Table.from_pylist(table.rows()), "rows.parquet")
        line = f'--model poisson --value x --where "{where}"'
        pruned, whole = command(f"run {table.root} {line}"), command(f"run rows.parquet {line}")
        assert (pruned.status, pruned.out, pruned.err) == (0, whole.out, whole.err)
        return sum(counts)

    return run


@pytest.mark.parametrize(
    ("partition", "where", "decoded"),
    [
        ("k", "k = 'b'", 3),
        ("k", "k IS NULL", 1),
        ("n", "n < 2 AND k = 'a'", 1),
        ("day", "day >= '2026-01-02'", 2),
        ("ts", "ts < '2026-01-01 02:00'", 2),
    ],
)
def test_partitions_are_ruled_out(kind, tmp_path, run, partition, where, decoded):
    table = kind(tmp_path / "t", partition)
    table.append(
        k=["a", None, "b", "b"],
        n=[1, 2, 2, 3],
        day=[date(2026, 1, n) for n in (1, 1, 2, 2)],
        ts=[datetime(2026, 1, 1, n, tzinfo=UTC) for n in (1, 1, 2, 2)],
        x=[1, 2, 4, 8],
    )
    assert run(table, where) == decoded


@pytest.mark.parametrize("partition", [None, "k"])
def test_deleted_rows_are_not_counted_as_filtered(tmp_path, run, partition):
    table = DeltaSample(tmp_path / "t", partition, enableDeletionVectors="true")
    table.append(k=["a"] * 2, x=[1, 2])
    table.append(k=["b"] * 3, x=[4, 8, 16])
    table.delete_positions([1])
    assert (run(table, "k = 'a'"), run(table, "x > 3")) == (2, 3)


def test_row_groups_are_ruled_out_under_a_new_name(tmp_path, run):
    table = IcebergSample(tmp_path / "t")
    table.append(nested=[{"a": 1, "b": 2}], n=[0], x=[0])
    table.table.transaction().set_properties(
        {"write.parquet.row-group-limit": "10"}
    ).commit_transaction()
    table.append(nested=[{"a": 1, "b": 2}] * 50, n=range(50), x=range(50))
    table.delete_positions([3, 21, 45])
    table.table.update_schema().rename_column("n", "m").commit()
    assert run(table, "m BETWEEN 20 AND 34") == 20
