"""The conjugate models as a textbook gives them: raw sums and log-gammas, in 50 digits.

Each takes the prior's parameters, the events, and how many times over the events were seen. It
returns the marginal posteriors and the log evidence, which is None under an improper prior.
"""

from tests.reference.densities import beta, gamma, inverse_gamma, log_beta, mp, normal, student


def _exact(values):
    return [mp.mpf(float(value)) for value in values]


def binomial(a, b, value, trials, times):
    k, n = _exact(value), _exact(trials)
    a_after, b_after = a + times * sum(k), b + times * (sum(n) - sum(k))
    ways = sum(-log_beta(x + 1, m - x + 1) - mp.log(m + 1) for x, m in zip(k, n, strict=True))
    return [beta(a_after, b_after)], times * ways + log_beta(a_after, b_after) - log_beta(a, b)


def bernoulli(a, b, value, times):
    return binomial(a, b, value, [1] * len(value), times)


def _gamma_update(shape, rate, more_shape, more_rate, log_base):
    a, b = shape + more_shape, rate + more_rate
    if not (shape and rate):
        return [gamma(a, b)], None
    prior = shape * mp.log(rate) - mp.loggamma(shape)
    return [gamma(a, b)], log_base + prior + mp.loggamma(a) - a * mp.log(b)


def poisson(shape, rate, value, exposure, times):
    k, t = _exact(value), _exact(exposure)
    base = sum(x * mp.log(span) - mp.loggamma(x + 1) for x, span in zip(k, t, strict=True))
    return _gamma_update(shape, rate, times * sum(k), times * sum(t), times * base)


def exponential(shape, rate, value, times):
    return _gamma_update(shape, rate, mp.mpf(times * len(value)), times * sum(_exact(value)), 0)


def categorical(categories, concentration, value, times):
    after = [mp.mpf(concentration) + times * value.count(label) for label in categories]
    marginals = [beta(own, sum(after) - own) for own in after]
    return marginals, log_beta(*after) - log_beta(*[concentration] * len(categories))


def normal_known_variance(noise_sd, value, times, mean=0, sd=mp.inf):
    x, noise, before = _exact(value), mp.mpf(noise_sd) ** 2, mp.mpf(sd) ** -2
    n, total, squares = times * len(x), times * sum(x), times * sum(v * v for v in x)
    after = before + n / noise
    loc = (before * mean + total / noise) / after
    misfit = squares / noise + before * mp.mpf(mean) ** 2 - after * loc**2
    evidence = (mp.log(before / after) - n * mp.log(2 * mp.pi * noise) - misfit) / 2
    return [normal(loc, after**-0.5)], evidence if before else None


def _normal(x, times, mean=0, kappa=0, variance=0, df=-1):
    mean, kappa, variance, df = map(mp.mpf, (mean, kappa, variance, df))
    n, total, squares = times * len(x), times * sum(x), times * sum(v * v for v in x)
    k, v = kappa + n, df + n
    loc = (kappa * mean + total) / k
    spread = df * variance + squares + kappa * mean**2 - k * loc**2
    marginals = [student(loc, mp.sqrt(spread / v / k), v), inverse_gamma(v / 2, spread / 2)]
    if not kappa:
        return marginals, None
    gammas = mp.loggamma(v / 2) - mp.loggamma(df / 2)
    logs = mp.log(kappa / k) + df * mp.log(df * variance) - v * mp.log(spread) - n * mp.log(mp.pi)
    return marginals, gammas + logs / 2


def normal_inverse_gamma(value, times, **prior):
    return _normal(_exact(value), times, **prior)


def lognormal(value, times, **prior):
    logs = [mp.log(x) for x in _exact(value)]
    marginals, evidence = _normal(logs, times, **prior)
    return marginals, None if evidence is None else evidence - times * sum(logs)
