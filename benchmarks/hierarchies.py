"""Nested pooling and pooled slopes against NumPyro's NUTS, and nested against flat pooling.

    python -m benchmarks.hierarchies [CASE…]

NUTS has the same model and priors, and runs 4 chains at once, of 1,000 draws after 1,000 of
warm-up. Whatever is conjugate is integrated out of its model, which makes it quicker. Our time is
that of a new engine, all the events and a snapshot. Neither time includes compilation. Coverage is
of the true values, in worlds other than the one that NUTS is run on.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pyarrow as pa
from jax.scipy.special import gammaln
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model
from scipy import special

import streambayes as sb
from benchmarks.timing import median_seconds, show

CHAINS, DRAWS, WORLDS = 4, 1000, 10
NESTED = {"by": "store", "pool_by": ["country", "region"]}


class World:
    """Stores in regions in countries, and the `truth` about each store and each region."""

    def __init__(self, seed, countries, regions, stores, events):
        self.random = random = np.random.default_rng(seed)
        self.country = np.arange(regions) * countries // regions
        self.region = np.arange(stores) * regions // stores
        self.store = np.arange(stores).repeat(1 + random.poisson(events - 1, stores))
        region = self.region[self.store]
        self.columns = {"country": self.country[region], "region": region, "store": self.store}

    def centres(self, mean, of_countries, of_regions):
        countries = self.random.normal(mean, of_countries, self.country[-1] + 1)
        return self.random.normal(countries[self.country], of_regions)

    def totals(self, name):
        return np.bincount(self.store, self.columns[name])


def chances(seed, shape=(8, 100, 1000, 30)):
    world = World(seed, *shape)
    world.of_regions = means = special.expit(world.centres(-2.4, 0.5, 0.4))
    world.truth = world.random.beta(40 * means[world.region], 40 * (1 - means[world.region]))
    world.columns["y"] = world.random.random(len(world.store)) < world.truth[world.store]
    return world, {"model": "bernoulli", **NESTED}


def rates(seed, shape=(8, 100, 1000, 5)):
    world = World(seed, *shape)
    world.of_regions = np.exp(world.centres(0, 0.5, 0.4))
    world.truth = world.random.gamma(8, world.of_regions[world.region] / 8)
    world.columns["exposure"] = exposure = world.random.exponential(size=len(world.store))
    world.columns["y"] = world.random.poisson(exposure * world.truth[world.store])
    return world, {"model": "poisson", "exposure": "exposure", **NESTED}


def add_noise(world, heights):
    sds = np.sqrt(12 / world.random.chisquare(12, len(world.region)))
    world.columns["y"] = world.random.normal(heights, sds[world.store])


def means(seed, shape=(8, 100, 1000, 6)):
    world = World(seed, *shape)
    world.of_regions = world.centres(10, 0.7, 0.5)
    world.truth = world.random.normal(world.of_regions[world.region], 0.4)
    add_noise(world, world.truth[world.store])
    return world, {"model": "normal", **NESTED}


def slopes(seed, shape=(1, 1, 300, 12), pooling=None):
    world = World(seed, *shape)
    root = np.array([[0.8, 0, 0], [-0.15, 0.25, 0], [0.05, 0, 0.2]])

    def deviations(count):
        return world.random.normal(size=(count, 3)) @ root.T

    world.of_regions = np.array([5, -1, 0.5]) + deviations(len(world.country)) * bool(pooling)
    world.truth = world.of_regions[world.region] + deviations(len(world.region))
    x = world.random.normal([1, 2, 0], [0, 1, 1], (len(world.store), 3))
    world.columns |= {"price": x[:, 1], "weather": x[:, 2]}
    add_noise(world, (x * world.truth[world.store]).sum(1))
    options = {"model": "regression", "features": ["price", "weather"], "by": "store"}
    return world, options | (pooling or {"pool": True})


def weight_prior(log_weight):
    """The log density of log w, where 1 / √(1 + w) is uniform."""
    return log_weight - 1.5 * jnp.logaddexp(0, log_weight)


def flat(name, shape=()):
    return numpyro.sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))


def sample_tree(root, depths):
    """Return the vectors of the nodes at each depth, from the root's and the nodes' parents."""
    nodes, size = [root[None]], len(root)
    for depth, parents in enumerate(depths):
        half_student = dist.FoldedDistribution(dist.StudentT(4.0))
        sds = numpyro.sample(f"sd{depth}", half_student.expand([size]))
        factor = (
            numpyro.sample(f"r{depth}", dist.LKJCholesky(size, 2.0)) if size > 1 else jnp.eye(1)
        )
        # Centred, which is the quicker form where most nodes have as much data as these.
        root_of_cov, own = sds[:, None] * factor, flat(f"nodes{depth}", (len(parents), size))
        z = (own - nodes[-1][parents]) @ jnp.linalg.inv(root_of_cov).T
        log_volume = len(parents) * jnp.log(jnp.diag(root_of_cov)).sum()
        numpyro.factor(f"of_nodes{depth}", -(z**2).sum() / 2 - log_volume)
        nodes.append(own)
    return nodes[1:]


def group_depths(world, options):
    by_country = [np.zeros(world.country[-1] + 1, int), world.country]
    return [[], [0 * world.country], by_country][len(options.get("pool_by", ()))]


def model_of_counts(world, options):
    """Yield each store's mean and variance given the rest, and each region's centre."""
    y, is_rate = world.totals("y"), options["model"] == "poisson"
    size = world.totals("exposure") if is_rate else np.bincount(world.store)
    origin = np.log((y.sum() + 0.5) / (size.sum() if is_rate else (size - y).sum() + 0.5))
    root, log_weight = numpyro.sample("root", dist.Normal(0, 2.5).expand([1])), flat("weight")
    centres = sample_tree(origin + root, group_depths(world, options))[-1][:, 0]
    weight, regions = jnp.exp(log_weight), jnp.exp(centres) if is_rate else jax.nn.sigmoid(centres)
    if is_rate:
        numpyro.factor("of_weight", weight_prior(log_weight))
        rate = weight / regions[world.region]
        of_prior = weight * jnp.log(rate) - gammaln(weight)
        numpyro.factor("y", of_prior + gammaln(weight + y) - (weight + y) * jnp.log(rate + size))
        store = dist.Gamma(weight + y, rate + size)
    else:
        usual = special.expit(origin)
        numpyro.factor("of_weight", weight_prior(np.log(4 * usual * (1 - usual)) + log_weight))
        a, b = weight * regions[world.region], weight * (1 - regions[world.region])
        of_prior = gammaln(weight) - gammaln(weight * regions) - gammaln(weight * (1 - regions))
        of_posterior = gammaln(a + y) + gammaln(b + size - y) - gammaln(weight + size)
        numpyro.factor("y", of_prior[world.region] + of_posterior)
        store = dist.Beta(a + y, b + size - y)
    numpyro.deterministic("found", (store.mean, store.variance, regions))


def model_of_lines(world, options):
    """The same for means and coefficients. Each store's noise variance is integrated out."""
    y, features = world.columns["y"], [world.columns[n] for n in options.get("features", ())]
    x = np.column_stack([np.ones(len(y)), *((f - f.mean()) / f.std() for f in features)])
    to_own = np.diag([1, *(1 / f.std() for f in features)])
    to_own[0, 1:] = [-f.mean() / f.std() for f in features]
    depths = [*group_depths(world, options), world.region]
    nodes = sample_tree(flat("root", x.shape[1:]), depths)
    rows, n = np.column_stack([x, (y - y.mean()) / y.std()]), np.bincount(world.store)
    products = np.add.reduceat(rows[:, :, None] * rows[:, None], n.cumsum() - n)
    contrast = jnp.column_stack([nodes[-1], -np.ones(len(n))])
    squares = (products * contrast[:, :, None] * contrast[:, None]).sum((1, 2))
    log_precision, log_shape = flat("precision"), flat("shape")
    shape, rate = jnp.exp(log_shape), jnp.exp(log_shape - log_precision)
    # The taper of the mean precision's prior starts ten times past these data.
    numpyro.factor("of_noise", log_precision / 2 + weight_prior(log_shape))
    of_stores = gammaln(shape + n / 2) - gammaln(shape)
    numpyro.factor(
        "y", of_stores + shape * jnp.log(rate) - (shape + n / 2) * jnp.log(rate + squares / 2)
    )
    own = [y.std() * each @ to_own.T + y.mean() * np.eye(len(to_own))[0] for each in nodes[-2:]]
    numpyro.deterministic("found", (own[-1], 0 * own[-1], own[0]))


def run_nuts(world, options):
    """Return the stores' and the regions' posterior means and sds, and the seconds taken."""
    model = model_of_counts if options["model"] in ("bernoulli", "poisson") else model_of_lines
    model = partial(model, world, options)
    start, potential, describe, _ = initialize_model(jax.random.key(0), model)
    initialise, step = hmc(potential, algo="NUTS")

    def chain(key):
        def advance(state, _):
            return (state := step(state)), state.z

        state = initialise(start, DRAWS, rng_key=key)
        return jax.tree.map(lambda z: z[DRAWS:], jax.lax.scan(advance, state, length=2 * DRAWS)[1])

    keys = jax.random.split(jax.random.key(1), CHAINS)
    compiled = jax.jit(chain).lower(keys[0]).compile()
    began = time.perf_counter()
    with ThreadPoolExecutor(CHAINS) as threads:
        chains = list(threads.map(lambda key: jax.block_until_ready(compiled(key)), keys))
    seconds = time.perf_counter() - began
    draws = jax.tree.map(lambda *each: jnp.concatenate(each), *chains)
    stores, within, regions = map(np.asarray, jax.jit(jax.vmap(describe))(draws)["found"])
    of_stores = stores.mean(0).ravel(), np.sqrt(stores.var(0) + within.mean(0)).ravel()
    return of_stores, (regions.mean(0).ravel(), regions.std(0).ravel()), seconds


def fit(rows, options):
    engine = sb.Engine(value="y", **options)
    engine.update(rows)
    return engine, engine.snapshot()


def estimates(world, options):
    """Return the rows about the stores, and those about the regions if they are groups."""
    engine, snapshot = fit(pa.table(world.columns), options)
    stores, groups = snapshot.to_pandas().query("parameter != 'variance'"), engine.groups()
    return stores, groups.to_pandas().dropna() if "pool_by" in options else None


def against_nuts(case, make):
    world, options = make(0)
    *references, slow = run_nuts(world, options)
    (quick,) = median_seconds(partial(fit, pa.table(world.columns), options))
    print(f"{case}: NUTS {slow:.1f} s, streambayes {quick * 1000:.0f} ms")
    show(f"{case}: times as fast", slow / quick, least=100)
    covered = {"stores": [], "regions": []}
    for other, _ in map(make, range(1, WORLDS + 1)):
        truths = other.truth.ravel(), other.of_regions.ravel()
        for each, found, truth in zip(
            covered.values(), estimates(other, options), truths, strict=True
        ):
            if found is not None:
                each.extend((found["lower"] < truth) & (truth < found["upper"]))
    for name, found, (mean, sd) in zip(covered, estimates(world, options), references, strict=True):
        if found is not None:
            show(
                f"{case}, {name}: worst mean, in sds",
                (abs(found["mean"] - mean) / sd).max(),
                most=0.15,
            )
            low, high = np.quantile(found["sd"] / sd, [0, 1])
            coverage = 100 * np.mean(covered[name])
            verdict = "met" if 93 <= coverage <= 97 else "MISSED"
            print(f"  sds are {low:.2f} to {high:.2f} of NUTS's")
            print(f"  coverage: {coverage:.1f}% (target 93 to 97: {verdict})", flush=True)


def against_flat(case, make):
    world, options = make(0, (50, 10_000, 1_000_000, 5))
    rows = pa.table(world.columns)
    options |= {"by": ["country", "region", "store"]}
    engines = [fit(rows, each)[0] for each in (options | {"pool": True, "pool_by": None}, options)]

    def fresh(engine):
        # One more event, or the priors would not be learned again.
        engine.update(rows[:1])
        return engine.snapshot()

    times = median_seconds(*(partial(fresh, engine) for engine in engines), rounds=3, warm=True)
    print(f"{case}: flat {times[0]:.2f} s, nested {times[1]:.2f} s")
    show(f"{case}: nested over flat", times[1] / times[0], most=3)


CASES = {
    "chances": (against_nuts, chances),
    "rates": (against_nuts, rates),
    "means": (against_nuts, means),
    "slopes": (against_nuts, slopes),
    "nested-slopes": (
        against_nuts,
        partial(slopes, shape=(1, 30, 300, 12), pooling={"pool_by": ["region"]}),
    ),
    "million-chances": (against_flat, chances),
    "million-rates": (against_flat, rates),
    "million-means": (against_flat, means),
}

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for case in sys.argv[1:] or CASES:
        compare, make = CASES[case]
        compare(case, make)
