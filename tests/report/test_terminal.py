import pyarrow as pa

from streambayes.report.terminal import print_table


def test_columns_line_up_around_wide_and_control_characters(capsys):
    print_table(pa.table({"key\x1b": ["東京", "a\x07"], "n": [1200, 5], "gap": [None, None]}))
    assert capsys.readouterr().out.splitlines() == [
        r"key\x1b      n",
        r"東京     1,200",
        r"a\x07        5",
    ]
