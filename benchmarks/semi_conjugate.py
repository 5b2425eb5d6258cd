"""The semi-conjugate normal for 1,000 keys of 1,000 events: effective draws a second.

The peers run NUTS key by key, on the rows and on their summaries, for a sample of the keys. Ours
takes in all the rows and gives the whole snapshot, diagnostics included. CmdStan is conda-forge's:

    micromamba create -p DIR -c conda-forge cmdstan
    micromamba run -p DIR python -m benchmarks.semi_conjugate
"""

import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa

import streambayes as sb
from benchmarks.timing import median_seconds, show
from streambayes.inference.diagnostics import rhat_and_ess

KEYS, EVENTS, PEER_KEYS = 1000, 1000, 6
CHAINS, WARM_UP, DRAWS = 4, 250, 1000
PRIOR = {"mean": 0, "sd": 10, "variance": 1, "df": 1}
STAN = """
data { int n; vector[n] x; int on_rows; }
transformed data { real centre = mean(x); real squares = dot_self(x - centre); }
parameters { real mu; real<lower=0> v; }
model {
  mu ~ normal(0, 10);
  v ~ inv_gamma(0.5, 0.5);
  if (on_rows) x ~ normal(mu, sqrt(v));
  else target += -(n * log(v) + (squares + n * square(centre - mu)) / v) / 2;
}
"""


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def effective(draws):
    """Of the worse parameter, from parameters × chains × draws."""
    return rhat_and_ess(np.asarray(draws))[1].min()


def ours(values):
    rows = pa.table({"key": np.tile(np.arange(KEYS), EVENTS), "x": values.T.ravel()})

    def run():
        engine = sb.Engine("normal", value="x", by="key", prior=PRIOR)
        engine.update(rows)
        return engine, engine.snapshot()

    (engine, snapshot), first = timed(run)
    (seconds,) = median_seconds(run, rounds=3)
    assert snapshot["reason"].null_count == len(snapshot)
    draws = jax.jit(jax.vmap(lambda state: state.diagnostics()["ess"]))(engine.states()[1]).sum()
    print(f"streambayes: {seconds:.2f} s for all keys; {first - seconds:.1f} s to compile")
    return float(draws) / seconds, np.array(snapshot["mean"]).reshape(KEYS, 2)


def numpyro_sampler(on_rows):
    import numpyro
    from numpyro import distributions
    from numpyro.infer import MCMC, NUTS

    def model(x):
        mu = numpyro.sample("mu", distributions.Normal(0, 10))
        v = numpyro.sample("v", distributions.InverseGamma(0.5, 0.5))
        if on_rows:
            numpyro.sample("x", distributions.Normal(mu, jnp.sqrt(v)), obs=x)
        else:
            misfit = (x[1] + (x[0] - mu) ** 2) / v
            numpyro.factor("x", -EVENTS * (jnp.log(v) + misfit) / 2)

    # Compiled whole and once, which is far quicker than a call to `run` for each key.
    @jax.jit
    def chain(key, x):
        chains = MCMC(NUTS(model), num_warmup=WARM_UP, num_samples=DRAWS, progress_bar=False)
        chains.run(key, x)
        return jnp.stack([chains.get_samples()[name] for name in ("mu", "v")])

    def sample(x):
        given = x if on_rows else np.array([x.mean(), x.var()])
        keys = jax.random.split(jax.random.PRNGKey(0), CHAINS)
        return timed(lambda: np.stack([chain(key, given) for key in keys], 1))

    return sample


def stan_sampler(folder, on_rows):
    """Its time is that which it reports, without starting, reading or building."""

    def sample(x):
        data, out, draws, seconds = folder / "data.json", folder / "out.csv", [], 0
        data.write_text(json.dumps({"n": len(x), "x": x.tolist(), "on_rows": int(on_rows)}))
        for chain in range(CHAINS):
            options = f"sample num_warmup={WARM_UP} num_samples={DRAWS} random seed={chain + 1}"
            files = "data", f"file={data}", "output", f"file={out}", "refresh=0"
            command = [folder / "model", *options.split(), *files]
            subprocess.run(command, check=True, capture_output=True)
            text = out.read_text()
            seconds += float(re.search(r"([\d.]+) seconds \(Total", text)[1])
            lines = [line for line in text.splitlines() if not line.startswith("#")]
            draws.append(np.loadtxt(lines[1:], delimiter=",")[:, -2:].T)
        return np.stack(draws, 1), seconds

    return sample


def peers(folder):
    for on_rows, kind in ((True, "rows"), (False, "summaries")):
        yield "NumPyro", kind, numpyro_sampler(on_rows)
        if (folder / "model").exists():
            yield "CmdStan", kind, stan_sampler(folder, on_rows)


def build_stan(folder):
    if "CMDSTAN" not in os.environ:
        print("CmdStan is left out, since the variable CMDSTAN is not set.")
    elif not (folder / "model").exists():
        (folder / "model.stan").write_text(STAN)
        make = ["make", "-s", "-C", os.environ["CMDSTAN"], folder / "model"]
        _, seconds = timed(lambda: subprocess.run(make, check=True, capture_output=True))
        print(f"CmdStan: {seconds:.0f} s to compile")


def main(folder):
    jax.config.update("jax_enable_x64", True)
    build_stan(folder)
    random = np.random.default_rng(0)
    values = random.normal(
        random.normal(0, 3, (KEYS, 1)), random.gamma(9, 0.2, (KEYS, 1)), (KEYS, EVENTS)
    )
    (rate, means), best = ours(values), {}
    print(f"streambayes: {rate:,.0f} effective draws a second")
    for name, kind, sample in peers(folder):
        first = sample(values[0])[1]
        draws, seconds = zip(*map(sample, values[:PEER_KEYS]), strict=True)
        np.testing.assert_allclose(np.mean(draws, (2, 3)), means[:PEER_KEYS], atol=0.03)
        theirs = sum(map(effective, draws)) / sum(seconds)
        compiling = f"; {first - seconds[0]:.1f} s to compile" * (name == "NumPyro")
        print(f"{name} on the {kind}: {theirs:,.0f} effective draws a second{compiling}")
        best[kind] = max(best.get(kind, 0), theirs)
    show("Over the faster peer on the rows", rate / best["rows"], least=100)
    print(f"Over the faster peer on the summaries: {rate / best['summaries']:,.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
