"""Convergence diagnostics for Markov chains: R̂, effective sample sizes and Monte Carlo error.

They are the estimators of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), as in ArviZ, with
one difference: draws that never move, or hold a NaN, give NaN, since nothing can be told from them.

All work under `jit` and `vmap`. There R̂ is BlackJAX's. The effective sample sizes are not, since
BlackJAX's differ from ArviZ's, by 2% for slow chains and by far more in the tails of tied draws.
Outside a trace everything runs in NumPy, which compiles nothing and sorts faster than XLA.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy

from streambayes.distributions.arrays import Numbers, as_numbers, call_host_per_key, is_traced
from streambayes.errors import UsageError
from streambayes.inference.compilation import import_blackjax

MIN_DRAWS = 4
MAX_RHAT = 1.01
MIN_ESS = 400
NOT_CONVERGED_REASON = "the chains did not converge"
_DRAWS_IN_CACHE = 2**17


def rhat(draws: Any) -> Numbers:
    """Compute the rank-normalised split R̂, which is near 1 once the chains have converged.

    It is the larger of that of the draws and that of their distance from the median, so the halves
    of all chains must agree on location and on spread.

    Args:
        draws: One quantity's draws, chains × draws, with at least 4 draws in each chain.

    Example:
        >>> draws = np.random.default_rng(0).normal(size=(4, 100))
        >>> print(rhat(draws) < 1.02, rhat(draws + np.arange(4)[:, None]) < 1.02)
        True False
    """
    if not is_traced(draws):
        return rhat_on_host(draws)
    values, library = _validate_draws(draws), import_blackjax().diagnostics
    # Of an odd number of draws, ArviZ leaves out the middle one, and BlackJAX the last.
    halves = _split_chains(values, jnp)
    found = library.rhat(halves.reshape(len(values), -1))
    # Two values may fold onto one, and BlackJAX's R̂ of one value is mere rounding. An indicator
    # is as good as their ranks, and gives exactly 0 / 0 for draws that never move.
    is_above = halves > halves.min()
    has_two_values = ((halves == halves.min()) | (halves == halves.max())).all()
    return jnp.where(has_two_values, library.potential_scale_reduction(as_numbers(is_above)), found)


def ess_bulk(draws: Any) -> Numbers:
    """Compute the bulk effective sample size: the independent draws that locate the centre as well.

    Args:
        draws: One quantity's draws, chains × draws, with at least 4 draws in each chain.

    Example:
        >>> independent = np.random.default_rng(0).normal(size=(4, 100))
        >>> print(ess_bulk(independent) > 300, ess_bulk(independent.cumsum(1)) > 300)
        True False
    """
    return _diagnose(lambda batch: _ess(_normal_scores(_split_chains(batch))[0]), draws)


def ess_tail(draws: Any) -> Numbers:
    """Compute the tail effective sample size: the lesser of those for the 5% and 95% quantiles.

    Args:
        draws: One quantity's draws, chains × draws, with at least 4 draws in each chain.

    Example:
        >>> print(ess_tail(np.random.default_rng(0).normal(size=(4, 100))) > 300)
        True
    """

    def of_batch(batch: Numbers) -> Numbers:
        ends = np.quantile(batch, [0.05, 0.95], axis=(1, 2), keepdims=True)
        return np.fmin(*(_ess(as_numbers(_split_chains(batch) <= end)) for end in ends))

    return _diagnose(of_batch, draws)


def mcse(draws: Any) -> Numbers:
    """Compute the Monte Carlo standard error of the mean of the draws.

    Args:
        draws: One quantity's draws, chains × draws, with at least 4 draws in each chain.

    Example:
        >>> print(mcse(np.random.default_rng(0).normal(size=(4, 100))).round(2))
        0.05
    """
    return _diagnose(lambda x: x.std((1, 2), ddof=1) / np.sqrt(_ess(_split_chains(x))), draws)


def rhat_on_host(draws: Any) -> Numbers:
    """Compute `rhat` in NumPy even when traced, since on a CPU that is the faster by far."""
    return _diagnose(lambda batch: _rhat_and_scores(batch)[0], draws)


@np.errstate(all="ignore")
def rhat_and_ess(batch: Numbers) -> tuple[Numbers, Numbers]:
    """Compute `rhat` and `ess_bulk` together for quantities × chains × draws, as a snapshot needs.

    Both are NaN for a quantity with a draw that is not finite.
    """
    results = []
    for block in np.array_split(batch, min(1 + batch.size // _DRAWS_IN_CACHE, len(batch))):
        found, scores = _rhat_and_scores(block)
        results.append(np.where(np.isfinite(block).all((1, 2)), [found, _ess(scores)], np.nan))
    return tuple(np.hstack(results))


def has_converged(rhat: Numbers, ess: Numbers) -> Numbers:
    """Whether R̂ and the effective sample size are both within their limits. NaN is not."""
    return (rhat <= MAX_RHAT) & (ess >= MIN_ESS)


def _validate_draws(draws: Any) -> Numbers:
    if (values := as_numbers(draws)).ndim != 2 or values.shape[1] < MIN_DRAWS or not values.size:
        raise UsageError(
            f"A diagnostic takes chains × draws, with at least {MIN_DRAWS} draws, "
            f"but the shape is {values.shape}."
        )
    return values


@np.errstate(all="ignore")
def _diagnose(of_batch: Callable[[Numbers], Numbers], draws: Any) -> Numbers:
    """Apply a NumPy function of quantities × chains × draws to one quantity, traced or not."""
    if is_traced(values := _validate_draws(draws)):
        return call_host_per_key(of_batch, (), values)
    return of_batch(values[None])[0]


def _split_chains(draws: Numbers, xp: Any = np) -> Numbers:
    """Cut each chain in two, leaving out the middle draw of an odd number."""
    half, is_odd = divmod(draws.shape[-1], 2)
    return (xp.delete(draws, half, -1) if is_odd else draws).reshape(*draws.shape[:-2], -1, half)


def _rhat_and_scores(batch: Numbers) -> tuple[Numbers, Numbers]:
    def scale_reduction(scores: Numbers) -> Numbers:
        between, within = scores.mean(2).var(1, ddof=1), scores.var(2, ddof=1).mean(1)
        return np.sqrt(between / within + 1 - 1 / scores.shape[2])

    halves = _split_chains(batch)
    scores, median = _normal_scores(halves)
    folded, _ = _normal_scores(abs(halves - median[:, None, None]))
    # A quantity with two values may fold onto one, which leaves the first to speak alone.
    return np.fmax(scale_reduction(scores), scale_reduction(folded)), scores


def _normal_scores(batch: Numbers) -> tuple[Numbers, Numbers]:
    """The normal quantile of each draw's rank, with ties averaged, and each quantity's median."""
    flat = batch.reshape(len(batch), -1)
    order, size = flat.argsort(1), flat.shape[1]
    ordered, table = np.sort(flat, 1), _score_table(size)
    scores = np.empty_like(flat)
    np.put_along_axis(scores, order, table[None, ::2], 1)
    # Only the draws that equal their successor are visited, since there are usually few.
    rows, tied = np.divmod(np.flatnonzero(ordered[:, 1:] == ordered[:, :-1]), size - 1)
    edges = np.flatnonzero(np.diff(rows * size + tied, prepend=-2, append=-2) != 1)
    shared = table[tied[edges[:-1]] + tied[edges[1:] - 1] + 1].repeat(np.diff(edges))
    scores[rows, order[rows, tied]] = scores[rows, order[rows, tied + 1]] = shared
    scores[~(ordered[:, 0] < ordered[:, -1])] = np.nan
    return scores.reshape(batch.shape), ordered[:, size // 2 - 1 : size // 2 + 1].mean(1)


@functools.lru_cache(maxsize=8)
def _score_table(size: int) -> Numbers:
    """Blom's normal scores of the ranks 1, 1½, 2, … `size`."""
    return scipy.special.ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _ess(halves: Numbers) -> Numbers:
    """Geyer's initial monotone sequence estimator, with the autocorrelation pooled over chains."""
    count, chains, length = halves.shape
    means, padded = halves.mean(2, keepdims=True), scipy.fft.next_fast_len(2 * length, real=True)
    spectrum = np.fft.rfft(halves - means, padded)
    cov = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(1), padded)[:, :length] / length
    rho = 1 - (cov[:, :1] * length / (length - 1) - cov) / (cov[:, :1] + means.var(1, ddof=1))
    rho[:, 0] = 1

    # Pairs of lags count up to the first that is not positive, whose even lag may count once.
    last = max((length - 3) // 2, 0)
    even, pairs = rho[:, ::2], rho[:, : 2 * last + 2].reshape(count, -1, 2).sum(2)
    lags = np.arange(last + 1)[None]
    stop = np.arange(count), np.where(pairs > 0, last, lags).min(1)
    kept = np.where(lags < stop[1][:, None], np.minimum.accumulate(pairs, 1), 0.0).sum(1)
    beyond = np.where((even[stop] > 0) | (pairs[stop] >= 0), even[stop], 0.0)
    time = np.maximum(2 * kept + beyond - 1, 1 / np.log10(chains * length))
    return np.where(halves.min((1, 2)) < halves.max((1, 2)), chains * length / time, np.nan)
