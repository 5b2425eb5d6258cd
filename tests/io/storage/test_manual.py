"""Runs the commands of the manual's page on storage. A folder stands in for its bucket."""

import gzip
import io

import pyarrow.parquet as pq
import pytest

from tests.io.tables.samples import DeltaSample, IcebergSample
from tests.manual.commands import from_manual, means_in, means_of, printed

pytestmark = pytest.mark.usefixtures("quick_compiling")

ORDERS = [("DE", 10.0), ("FR", 7.0), ("DE", 14.5), ("FR", 9.0)]


def as_csv(header, pairs):
    return header + "".join(f"\n{key},{value}" for key, value in pairs) + "\n"


def append(table, orders):
    countries, amounts = zip(*orders, strict=True)
    table.append(country=countries, amount=amounts)


def test_a_glob_in_s3(s3, command):
    first, second = [("/a", 10), ("/b", 7)], [("/a", 15), ("/b", 8)]
    days = {"2025-12-31": [("/a", 9000)], "2026-01-01": first, "2026-01-02": second}
    for day, requests in days.items():
        s3.put(f"logs/day={day}/part.csv", as_csv("route,ms", requests))
    outcome = command(from_manual("reference/storage", "s3://lake/logs", {"s3://lake": s3.url}))
    assert outcome.status == 0, outcome.err
    rows = pq.read_table(io.BytesIO(s3.get("routes.parquet"))).to_pylist()
    assert means_in(rows, "route") == means_of(first + second)


def test_a_file_on_the_web(web, command):
    web.files["/orders.csv.gz"] = gzip.compress(as_csv("country,amount", ORDERS).encode())
    line = from_manual("reference/storage", "run https", {"https://example.com": web.url})
    assert means_in(printed(command(line)), "country") == means_of(ORDERS)


def test_a_growing_table_in_google_cloud_storage(public, command, tmp_path):
    stand_ins = {"gs://lake": public.url.replace("s3://", "gs://")}
    line, table = from_manual("reference/storage", "run gs", stand_ins), DeltaSample(tmp_path / "t")
    for more, so_far in ((ORDERS, ORDERS), ([("DE", 40.0)], [*ORDERS, ("DE", 40.0)])):
        append(table, more)
        public.mirror(table.root, "warehouse/orders")
        assert means_in(printed(command(line)), "country") == means_of(so_far)


def test_a_metadata_file_of_iceberg(s3, command, tmp_path):
    line = from_manual("reference/storage", ".metadata.json", {"s3://lake": s3.url})
    append(table := IcebergSample(tmp_path / "t"), ORDERS)
    named = max(table.root.glob("metadata/*.metadata.json")).read_bytes()
    append(table, [("DE", 9000.0)])
    s3.mirror(table.root, "orders")
    s3.put(line.split()[1].removeprefix(f"{s3.url}/"), named)
    assert means_in(printed(command(line)), "parameter") == means_of(("mean", x) for _, x in ORDERS)
