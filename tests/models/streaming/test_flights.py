"""The manual's Student model on each carrier's delays, against integration on a grid."""

import numpy as np
import pytest

import streambayes as sb
from benchmarks.ordered import DOMAIN, INITIAL, load_flights, log_prior, row

pytestmark = pytest.mark.slow
PRIOR = sb.StreamingVI(row, log_prior, INITIAL, domain=DOMAIN)


def assert_matches(means, sds, values, weights):
    """The grid is laid around the estimate, widely enough to show that it is wrong."""
    distinct, which = np.unique(values, return_inverse=True)
    centres, scales = np.asarray(means)[:, None] + np.outer(sds, np.linspace(-8, 8, 65))
    grid = np.array(np.meshgrid(centres, scales[scales > 0])).reshape(2, -1)
    z = (distinct[:, None] - grid[0]) / grid[1]
    each = -2.5 * np.log1p(z**2 / 4) - np.log(grid[1])
    logs = np.bincount(which, weights) @ each - (grid[0] / 1000) ** 2 / 2 - grid[1] / 100
    chances = np.exp(logs - logs.max())
    spread = np.sqrt(np.cov(grid, aweights=chances, ddof=0).diagonal())
    np.testing.assert_allclose((means - np.average(grid, 1, chances)) / spread, 0, atol=0.1)
    # With few rows the posterior is not normal, and a variational fit is too narrow.
    np.testing.assert_allclose(sds, spread, rtol=0.1 if weights.sum() > 20 else 0.2)


@pytest.mark.usefixtures("quick_compiling")
def test_the_smaller_carriers_in_time_order_or_sorted_by_value():
    carriers = load_flights().groupby("carrier")["arr_delay"]
    streams = [delays.to_numpy() for _, delays in carriers if len(delays) < 6000]
    for values in (*streams, np.sort(carriers.get_group("FL"))):
        (marginal,) = sb.update(PRIOR, values).marginals().values()
        assert_matches(marginal.mean(), marginal.sd(), values, np.ones(len(values)))


@pytest.mark.exhaustive
@pytest.mark.parametrize("half_life", [None, 90])
def test_every_carrier_in_time_order(half_life):
    flights = load_flights()
    engine = sb.Engine(PRIOR, value="arr_delay", by="carrier", time="day", half_life=half_life)
    engine.update(flights)
    found = engine.snapshot().to_pandas().set_index("carrier")
    for carrier, own in flights.groupby("carrier"):
        weights = 2 ** ((own["day"] - flights["day"].max()) / (half_life or np.inf))
        means, sds = found.loc[carrier, ["mean", "sd"]].to_numpy().T
        assert_matches(means, sds, own["arr_delay"], weights)
