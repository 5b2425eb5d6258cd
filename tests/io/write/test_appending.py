import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streambayes.errors import DataError
from streambayes.io.write.appending import open_appender

ROW = pa.table({"k": ["=a"], "n": [1]})


def test_text_grows_across_a_crash_and_a_rotation(tmp_path):
    path = tmp_path / "out.csv"
    open_appender(str(path)).write(ROW.slice(0, 0))
    path.write_text(path.read_text() + "b,2\nhalf a li")
    output = open_appender(str(path))
    output.write(ROW)
    assert path.read_text() == "k,n\nb,2\n'=a,1\n"
    path.rename(tmp_path / "out.csv.1")
    output.write(ROW)
    output.sync()
    assert path.read_text() == "k,n\n'=a,1\n"
    with pytest.raises(DataError, match="other columns"):
        output.write(ROW.select(["n"]))


def test_parquet_grows_as_a_folder_that_reads_as_one_table(tmp_path):
    for _ in range(2):
        open_appender(str(tmp_path / "out.parquet")).write(ROW)
    assert pq.read_table(tmp_path / "out.parquet") == pa.concat_tables([ROW, ROW])
