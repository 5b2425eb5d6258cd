"""Events to share among tasks, and the comparison of two results whose rows are in any order."""

import numpy as np
import pyarrow as pa

import streambayes as sb


def events(count=600, seed=0):
    """Keys come and go, times have ties and are out of order, and some cells are empty."""
    random = np.random.default_rng(seed)
    t = random.integers(0, 200, count)
    key = (t // 25 + random.integers(0, 3, count) ** 2) % 9
    z = random.normal(size=count)
    columns = {
        "key": pa.array([f"k{k}" for k in key], mask=key == 4),
        "region": key % 2,
        "t": t,
        "id": random.permutation(count),
        "x": pa.array(1e3 + key + z + random.normal(size=count), mask=random.random(count) < 0.05),
        "z": z,
        "word": [f"w{w}" for w in random.integers(0, 1 + np.arange(count) // 50)],
    }
    return pa.table(columns)


def visits(count=3000, seed=0):
    """Users return, move between countries, and now and then cross to another variant."""
    random = np.random.default_rng(seed)
    user, test = random.integers(0, count // 3, count), random.integers(0, 2, count)
    arm = (user + test + (random.random(count) < 0.01)) % 3
    spent = random.exponential(1 + arm, count) * (random.random(count) < 0.6)
    columns = {
        "user": pa.array(user, mask=random.random(count) < 0.01),
        "test": pa.array(test, pa.int16()),
        "arm": np.array(["old", "new", "newer"])[arm],
        "country": random.choice(["NO", "NA"], count),
        "spent": pa.array(spent, mask=random.random(count) < 0.02),
        "clicked": random.random(count) < 0.2,
        "pages": random.integers(1, 5, count),
        "before": user % 7 + random.normal(size=count),
        "day": random.integers(0, 10, count),
    }
    return pa.table(columns)


def logs(count=600, seed=0):
    """Exposures, and events with other columns. The last windows are open, and some ids repeat."""
    random = np.random.default_rng(seed)
    user, test = random.integers(0, count, count), random.integers(0, 2, count)
    arm = (user + test + (random.random(count) < 0.02)) % 2
    exposures = {
        "user": pa.array(user, pa.int32()),
        "test": pa.array(test, pa.int16()),
        "arm": np.array(["old", "new"])[arm],
        "country": random.choice(["NO", "NA", "SE"], count),
        "day": random.integers(5, 30, count),
    }
    count *= 8
    events = {
        "day": np.append(33, random.integers(0, 30, count - 1)),
        "user": random.integers(0, count // 7, count),
        "order": random.integers(0, 5 * count, count),
        "spent": pa.array(random.exponential(9, count), mask=random.random(count) < 0.02),
        "pages": random.integers(1, 5, count),
    }
    return pa.table(exposures), pa.table(events)


def on_one_machine(table, model, order=None, skip_bad=False, **arguments):
    engine = sb.Engine(model, **arguments)
    if sorting := [name for name in (arguments.get("time"), order) if name in table.column_names]:
        table = table.sort_by([(name, "ascending") for name in sorting])
    engine.update(table, skip_bad=skip_bad)
    return engine


def by_owner(table):
    """Each row's numbers, under all its other cells. Keys come before `n`."""
    names, rows = table.column_names, {}
    own = names.index("n")
    is_number = [i >= own and pa.types.is_floating(t) for i, t in enumerate(table.schema.types)]
    for row in zip(*(column.to_pylist() for column in table.columns), strict=True):
        owner = tuple("NaN" if cell != cell else cell for cell in row[:own])
        assert owner not in rows
        cells = list(zip(row[own:], is_number[own:], strict=True))
        rows[owner] = [c for c, is_one in cells if not is_one], [c for c, is_one in cells if is_one]
    return rows


def assert_same(actual, expected):
    assert actual.column_names == expected.column_names
    assert_same_rows(by_owner(actual), by_owner(expected))


def assert_same_rows(actual, expected):
    assert actual.keys() == expected.keys()
    for owner, (cells, numbers) in expected.items():
        assert actual[owner][0] == cells, owner
        found, wanted = (np.array(each, float) for each in (actual[owner][1], numbers))
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-13, err_msg=str(owner))
