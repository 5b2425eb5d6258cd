import functools

import pytest

from streambayes.errors import DataError, UsageError
from streambayes.io import limits
from streambayes.io.read.formats import text


@pytest.fixture
def load(load):
    return functools.partial(load, name="events.jsonl")


def test_keys_of_any_type_are_as_written(load):
    written = ["7", "18446744073709551617", "1.10", "1.1", "1e3", "true", '"007"', '"1.50"', '""']
    loaded = load("".join(f'{{"k": {key}, "x": 1}}\n' for key in [*written, "null"]) + '{"x":1}')
    assert loaded.keys == [key.strip('"') for key in written] + [None, None]


def test_values_may_change_type_from_line_to_line(load):
    written = ["1", "0.1", '"2.5"', "true", "null", "NaN", '"NA"', "1.7976931348623157e308", "[1]"]
    loaded = load("".join(f'{{"x": {value}}}\r\n' for value in written), by=None)
    assert loaded.values == [1, 0.1, 2.5, 1, None, None, None, 1.7976931348623157e308, None]
    assert loaded.invalid == [(9, "[1]", "is not a number")]


def test_a_field_may_first_appear_blocks_later(load, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 4096)
    loaded = load('{"k": "a"}\n' * 2000 + '{"k": "b", "x": 3}\n')
    assert loaded.pairs == [("a", None)] * 2000 + [("b", 3)]
    assert loaded.rows == list(range(1, 2002))


def test_nested_fields_have_dotted_names(load):
    saved = '{"user": {"id": 7}, "a/b": {"ms": 2}}\n{"user.id": 8, "a/b": 1}\n'
    assert load(saved, '"a/b".ms * 2', "user.id").pairs == [("7", 4), ("8", None)]


def test_a_decimal_comma_applies_to_strings_alone(load):
    assert load('{"x": "1,5"}\n{"x": 1.234}\n', by=None, decimal=",").values == [1.5, 1.234]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"k": "a", "x": ', "not valid JSON"),
        (b'{"x": 1}{"x": 2}', "not valid JSON"),
        (b"[1, 2]", "not a JSON object"),
        (b"[" * 200_000, "JSON"),
        (b'{"k": "\xff", "x": 1}', "`encoding`"),
        (b'{"k": "' + b"a" * limits.ROW_CHARACTERS + b'"}', "longer than"),
    ],
    ids=range(6),
)
def test_a_broken_line_is_named_and_costs_no_other(load, line, problem):
    loaded = load(b'{"k": "a", "x": 1}\n\n' + line + b'\n{"k": "b", "x": 2}')
    assert (loaded.values, loaded.rows) == ([1, 2], [1, 4])
    (broken,) = loaded.broken
    assert broken.row == 3
    assert problem in broken.problem


def test_deep_nesting_beside_the_fields_does_no_harm(load):
    deep = "[" * 200_000 + "]" * 200_000
    assert load(f'{{"k": 1, "x": 1}}\n{{"y": {deep}, "k": 2, "x": 2}}\n').values == [1, 2]


def test_an_unknown_field_lists_the_near_names(load):
    with pytest.raises(UsageError, match=r"events\.jsonl.*Did you mean 'latency'"):
        load('{"k": 1, "latency": 1}\n', "latncy")


@pytest.mark.parametrize("saved", ['[{"k": 1, "x": 1}]', '{\n "k": 1,\n "x": 1\n}\n'])
def test_other_json_is_refused_with_the_way_to_convert_it(load, saved):
    with pytest.raises(DataError, match=r"not JSON lines.*jq"):
        load(saved)
