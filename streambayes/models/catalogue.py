"""The named models: the table behind `--model NAME`.

To name a new model, add a row to `CATALOGUE`, at the end of this file. No model is imported until
it is used, so that the command line can list and check names without waiting for JAX.
"""

import dataclasses
import pkgutil
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Literal

from streambayes.errors import unknown_name

if TYPE_CHECKING:
    from streambayes.models.core.model import Model

Group = Literal[
    "Any numbers", "Chances", "Counts", "Waits", "Measurements", "Several columns", "Over time"
]
"""The headings of `streambayes models`, in their order."""


@dataclass(frozen=True)
class Entry:
    """A row of the catalogue: the classes behind a name, and what `streambayes models` says."""

    paths: tuple[str, ...]
    """Each class, as module:name. The first whose fields fit the user's options is taken."""
    _: KW_ONLY
    group: Group
    about: str
    use_when: str
    parameters: str
    prior: str
    example: str
    """Options for `streambayes run`."""

    @property
    def models(self) -> tuple[type["Model"], ...]:
        """The classes, which are imported on first use."""
        return tuple(map(pkgutil.resolve_name, self.paths))

    def takes(self, setting: str) -> bool:
        """Return whether any of the classes has a field of this name."""
        return any(setting in constructor_fields(model) for model in self.models)


def canonical_name(name: str) -> str:
    """Return a model's name as the catalogue spells it, or raise if there is no such model.

    >>> canonical_name(" Poisson_regression")
    'poisson-regression'
    """
    if (canonical := "-".join(name.casefold().replace("_", " ").split())) not in CATALOGUE:
        raise unknown_name("model", name, CATALOGUE)
    return canonical


def find_entry(name: str) -> Entry:
    """Return the catalogue's row for a name in any spelling."""
    return CATALOGUE[canonical_name(name)]


def constructor_fields(model: type["Model"]) -> dict[str, bool]:
    """Return the arguments of a model's constructor, and whether each is required."""
    return {
        field.name: field.default is field.default_factory is dataclasses.MISSING
        for field in dataclasses.fields(model)
        if field.init and field.name != "summary"
    }


CATALOGUE = {
    "mean": Entry(
        ("streambayes.models.nonparametric.mean:Mean",),
        group="Any numbers",
        about="The average, with no shape assumed. It is the default.",
        use_when="Each row is a yes or a no, a count or an amount, however skewed. With --time or "
        "--cluster the interval also allows for rows that depend on each other.",
        parameters="mean. The column n_effective says how many independent rows these are worth.",
        prior="mean,sd,variance: a normal prior on the mean, which is flat by default, and a guess "
        "at the variance of one value, worth four rows. There is no evidence.",
        example="--model mean --value arr_delay --by carrier --time time_hour",
    ),
    "quantiles": Entry(
        ("streambayes.models.nonparametric.quantiles:Quantiles",),
        group="Any numbers",
        about="The median and other quantiles, with no shape assumed.",
        use_when="Each row is a number, such as a latency, and you want its usual value or its "
        "tail. List them in --quantiles. An end that the rows are too few to bound is null.",
        parameters="p50, p90 and p99, or those of --quantiles.",
        prior="bins=244: the size of each key's histogram, at 16 bytes a bin. More are more exact. "
        "There is no prior, and no evidence.",
        example="--model quantiles --quantiles 0.5,0.99 --value arr_delay --by carrier",
    ),
    "bernoulli": Entry(
        ("streambayes.models.conjugate.bernoulli:BetaBernoulli",),
        group="Chances",
        about="The chance that an event succeeds.",
        use_when="Each row is a yes or a no: a click, a conversion, a late flight.",
        parameters="p, the chance of a 1.",
        prior="a=1,b=1: Beta(a, b), as if a successes and b failures had been seen. The default "
        "is uniform.",
        example='--model bernoulli --value "arr_delay > 15" --by origin',
    ),
    "binomial": Entry(
        ("streambayes.models.conjugate.binomial:BetaBinomial",),
        group="Chances",
        about="The chance that a trial succeeds, from rows that count many trials.",
        use_when="Each row has a number of successes and, in --trials, a number of tries.",
        parameters="p, the chance of success in one trial.",
        prior="a=1,b=1: Beta(a, b), as if a successes and b failures had been seen. The default "
        "is uniform.",
        example="--model binomial --value clicks --trials impressions --by headline",
    ),
    "categorical": Entry(
        ("streambayes.models.conjugate.categorical:DirichletCategorical",),
        group="Chances",
        about="The share of each category.",
        use_when="Each row is one label of several: a status, a country, a destination.",
        parameters="Each category's share, under the category's name.",
        prior="concentration=1: Dirichlet, as if each category had been seen so many times. The "
        "default is uniform. The categories are those of --categories, or else those seen on any "
        "key; the evidence needs the list.",
        example="--model categorical --value origin --categories EWR,JFK,LGA --by carrier",
    ),
    "geometric": Entry(
        ("streambayes.models.conjugate.negative_binomial:BetaGeometric",),
        group="Chances",
        about="The chance that a try succeeds, from the failures before each success.",
        use_when="Each row counts the failures before a first success, such as retries: 0 if the "
        'first try succeeded. If the column counts the success too, use --value "tries - 1".',
        parameters="p, the chance of success in one try.",
        prior="a=1,b=1: Beta(a, b), as for bernoulli. The default is uniform.",
        example="--model geometric --value retries --by endpoint",
    ),
    "negative-binomial": Entry(
        ("streambayes.models.conjugate.negative_binomial:BetaNegativeBinomial",),
        group="Counts",
        about="The chance that a try succeeds, from the failures before so many successes.",
        use_when="Each row counts the failures before --known successes=R successes. R need not "
        "be whole: this is also the model of counts in bursts, with variance mean + mean²/R.",
        parameters="p, the chance of success in one try. The mean count is R (1 − p) / p.",
        prior="a=1,b=1: Beta(a, b), as for bernoulli. The default is uniform.",
        example="--model negative-binomial --value misses --known successes=3 --by player",
    ),
    "poisson": Entry(
        ("streambayes.models.conjugate.poisson:GammaPoisson",),
        group="Counts",
        about="The rate at which things happen, from counts.",
        use_when="Each row counts independent things, such as errors or orders. If rows cover "
        "unequal spans, give those in --exposure. For counts that come in bursts the intervals "
        "are too narrow: use mean.",
        parameters="rate, the expected count per row, or per unit of exposure.",
        prior="shape=0.5,rate=0: Gamma(shape, rate), as if shape things had been counted over an "
        "exposure of rate. The default is Jeffreys's, which suits any unit and has no evidence.",
        example="--model poisson --value errors --exposure hours --by service",
    ),
    "exponential": Entry(
        ("streambayes.models.conjugate.exponential:GammaExponential",),
        group="Waits",
        about="The rate at which things happen, from the waits between them.",
        use_when="Each row is the time until something that is as likely at any moment. If some "
        "waits had not ended when they were recorded, mark those with a 1 in --censored.",
        parameters="rate, which is 1 over the mean wait.",
        prior="shape=0,rate=0: Gamma(shape, rate), as if shape waits had summed to rate. The "
        "default is ∝ 1/rate, which suits any unit and has no evidence.",
        example="--model exponential --value seconds_between --by queue",
    ),
    "gamma": Entry(
        (
            "streambayes.models.exponential_family.named:GammaShapeRate",
            "streambayes.models.conjugate.gamma:GammaKnownShape",
        ),
        group="Waits",
        about="The shape and rate of positive amounts.",
        use_when="Each row is a wait, a size or a cost above 0, skewed to the right but with a "
        "lighter tail than lognormal's.",
        parameters="shape and rate; the mean is shape / rate. With --known shape=K, only rate.",
        prior="shape,rate,weight=1: a guess at both, worth weight events. The default is ∝ "
        "1/(shape · rate), which suits any unit and has no evidence. With --known shape=K it is "
        "shape=0,rate=0: Gamma(shape, rate) for the rate.",
        example="--model gamma --value air_time --by dest",
    ),
    "weibull": Entry(
        ("streambayes.models.conjugate.weibull:WeibullKnownShape",),
        group="Waits",
        about="The typical life of things that wear out, or wear in.",
        use_when="Each row is a lifetime, and you know the Weibull shape, --known shape=K: above "
        "1 the risk rises with age. Mark lives that had not ended with a 1 in --censored.",
        parameters="scale, the age by which 63% have ended, in the data's unit.",
        prior="scale,weight: a guess at the scale, worth weight lifetimes, or 1 unless given. The "
        "default is ∝ 1/scale, which suits any unit and has no evidence.",
        example="--model weibull --value hours --known shape=1.5 --censored running --by part",
    ),
    "beta": Entry(
        ("streambayes.models.exponential_family.named:BetaFractions",),
        group="Measurements",
        about="The centre and spread of a fraction.",
        use_when="Each row is a measured fraction between 0 and 1, such as a humidity or a fill "
        "rate, and not a count of successes.",
        parameters="a and b; the mean is a / (a + b), and the larger their sum the less rows vary.",
        prior="a,b,weight=1: a guess at both, worth weight events. The default is ∝ 1/(a · b), "
        "and has no evidence.",
        example='--model beta --value "humid / 100" --where "humid < 100" --by origin',
    ),
    "hurdle-lognormal": Entry(
        ("streambayes.models.conjugate.lognormal:HurdleLogNormal",),
        group="Measurements",
        about="The chance of an amount above 0, and the typical size of one.",
        use_when="Most rows are 0 and the rest have a long right tail: revenue per visitor, "
        "claims, rainfall. For the average over all rows, zeros included, use mean.",
        parameters="p, the chance of a value above 0; mean and variance, of the natural logarithm "
        "of those values; median, their typical size, which is exp(mean). The median has an "
        "interval, but its posterior has no mean or sd.",
        prior="a=1,b=1,mean,kappa,variance,df: a and b as for bernoulli, and the rest as for "
        "lognormal. The default suits any unit and has no evidence.",
        example="--model hurdle-lognormal --value revenue --by campaign",
    ),
    "lognormal": Entry(
        ("streambayes.models.conjugate.lognormal:LogNormal",),
        group="Measurements",
        about="The mean and variance of a measurement's logarithm.",
        use_when="Each row is positive, with a long right tail: a latency, a price, a size.",
        parameters="mean and variance, of the natural logarithm. exp(mean) is the median.",
        prior="mean,kappa,variance,df: as for normal, but of the logarithm. The default is ∝ "
        "1/variance, which suits any unit and has no evidence.",
        example="--model lognormal --value latency --by route",
    ),
    "mixture": Entry(
        ("streambayes.models.mixture.normal:NormalMixture",),
        group="Measurements",
        about="The populations within a measurement: a mixture of normals.",
        use_when="Each row is a number from one of several populations, such as cache hits and "
        "misses, and no column says which. Give their number in --components, from 2 to 8.",
        parameters="weight[i], mean[i] and variance[i] for each component, from 0 by rising mean.",
        prior="concentration,mean,kappa,variance,df: a Dirichlet on the weights, and normal's "
        "prior on each component. What is not given is weak, and takes its scale from the key's "
        "own values.",
        example="--model mixture --components 2 --value air_time --by origin",
    ),
    "normal": Entry(
        (
            "streambayes.models.conjugate.normal:NormalInverseGamma",
            "streambayes.models.conjugate.normal:NormalKnownVariance",
            "streambayes.models.conjugate.normal:NormalKnownMean",
            "streambayes.models.sampled.semi_conjugate:SemiConjugateNormal",
        ),
        group="Measurements",
        about="The mean and variance of a measurement.",
        use_when="Each row is a number and you want its average. With many rows the mean's "
        "interval holds for data that are not normal; the variance's does not.",
        parameters="mean and variance. With --noise-sd, the known sd of a value, only mean. With "
        "--known mean=M, only variance.",
        prior="mean,kappa,variance,df: a guess at the mean worth kappa events, and one at the "
        "variance worth df events; each weight is 1 unless given. The default is ∝ 1/variance, "
        "which gives Student's interval and no evidence. With sd in place of kappa, the mean's "
        "prior is Normal(mean, sd²) whatever the variance, and the posterior is sampled. With "
        "--noise-sd it is mean,sd: a normal prior, flat by default. With --known mean=M it is "
        "variance,df.",
        example="--model normal --value arr_delay --by carrier",
    ),
    "pareto": Entry(
        ("streambayes.models.conjugate.exponential:GammaPareto",),
        group="Measurements",
        about="How heavy the tail of a power law is.",
        use_when="Each row is a size from --known minimum=M up, with a few very large ones: "
        "files, claims, fortunes.",
        parameters="index, the power with which P(value > x) falls. Below 2 the values have no "
        "variance, and below 1 no mean.",
        prior="shape=0,rate=0: Gamma(shape, rate) on the index. The default is ∝ 1/index, which "
        "gives Hill's estimate and has no evidence.",
        example='--model pareto --value bytes --known minimum=1000 --where "bytes >= 1000"',
    ),
    "rayleigh": Entry(
        ("streambayes.models.conjugate.weibull:Rayleigh",),
        group="Measurements",
        about="The scale of a magnitude in two dimensions.",
        use_when="Each row is the length of a vector with two normal components about 0: a wind "
        "speed, a wave height, a distance from a target.",
        parameters="scale, the sd of each component. The mean length is 1.2533 times it.",
        prior="scale,weight: a guess at the scale, worth weight values, or 1 unless given. The "
        "default is ∝ 1/scale, which suits any unit and has no evidence.",
        example='--model rayleigh --value wind_speed --where "wind_speed > 0" --by origin',
    ),
    "uniform": Entry(
        ("streambayes.models.conjugate.uniform:ParetoUniform",),
        group="Measurements",
        about="The bound of values that are spread evenly from 0.",
        use_when="Each row is as likely anywhere from 0 to a limit that you do not know, such as "
        "a wait for a timer or a serial number. A single outlier sets the answer.",
        parameters="bound, the upper limit.",
        prior="shape=0,minimum=0: Pareto(shape, minimum), as if shape values had been seen, the "
        "largest of them minimum. The default is ∝ 1/bound, which suits any unit and has no "
        "evidence.",
        example="--model uniform --value serial --by factory",
    ),
    "von-mises": Entry(
        ("streambayes.models.exponential_family.named:VonMises",),
        group="Measurements",
        about="The mean direction of angles, and how tightly they gather about it.",
        use_when="Each row is an angle in radians, or a time of day scaled to one, so that the "
        "largest values lie next to the smallest.",
        parameters="direction, from −π to π, with an interval that may run past those; and "
        "concentration, which is about 1/variance when it is large.",
        prior="direction,concentration,weight=1: a guess at both, worth weight events. The "
        "default favours no direction, and has no evidence.",
        example='--model von-mises --value "radians(wind_dir)" --by origin',
    ),
    "dirichlet": Entry(
        ("streambayes.models.exponential_family.named:DirichletShares",),
        group="Several columns",
        about="How a whole is usually shared out, and how much that varies.",
        use_when="Each row holds fractions above 0 that sum to 1, such as shares of time or of "
        "spend.",
        parameters="a concentration for each column. Their proportions are the mean shares; the "
        "larger their sum, the less rows vary.",
        prior="concentration,weight=1: a guess, one number or one for each column, worth weight "
        "rows. The default is ∝ 1/Π concentration, and has no evidence.",
        example="--model dirichlet --value sleep,work,leisure --by country",
    ),
    "logistic": Entry(
        ("streambayes.models.regression.logistic:LogisticRegression",),
        group="Several columns",
        about="How the chance of a yes depends on other columns: logistic regression.",
        use_when="Each row is a yes or a no whose chance may rise or fall with the columns in "
        "--features, and you want the effects or predictions.",
        parameters="intercept (unless --no-intercept), and under each feature's name the change "
        "in the log odds for a unit of it.",
        prior="mean,sd: each coefficient is Normal(mean, sd²). Each is one number, or a list with "
        "the intercept first. The default is weak, takes its scale from the features, and has no "
        "evidence.",
        example='--model logistic --value "arr_delay > 15" --features hour,distance --by origin',
    ),
    "multinomial": Entry(
        ("streambayes.models.conjugate.categorical:DirichletMultinomial",),
        group="Several columns",
        about="The share of each category, from a column of counts for each.",
        use_when="Each row counts the tries that fell into each category, such as votes by party. "
        "For one label a row, use categorical.",
        parameters="Each category's share, under its column's name.",
        prior="concentration=1: Dirichlet, as if each category had been counted so many times; "
        "one number, or a list with one for each column. The default is uniform.",
        example="--model multinomial --value yes,no,blank --by region",
    ),
    "multivariate-normal": Entry(
        (
            "streambayes.models.conjugate.multivariate_normal:MultivariateNormal",
            "streambayes.models.conjugate.multivariate_normal:MultivariateNormalKnownCov",
        ),
        group="Several columns",
        about="The means, variances and correlations of several measurements.",
        use_when="Each row holds several numbers, listed in --value, and you want to know how "
        "they move together. The intervals of variances and correlations hold only for normal "
        "data.",
        parameters="mean[a] and variance[a] for each column, and correlation[a,b] for each pair. "
        "With --noise-cov, the known covariance of a row, only the means.",
        prior="mean,kappa,scale,df: a guess at the means worth kappa events (1 unless given), and "
        "InverseWishart(df, scale) for the covariance. The default gives each column Student's "
        "interval, and has no evidence. With --noise-cov it is mean,cov: a normal prior, flat by "
        "default.",
        example="--model multivariate-normal --value dep_delay,arr_delay --by carrier",
    ),
    "poisson-regression": Entry(
        ("streambayes.models.regression.poisson:PoissonRegression",),
        group="Several columns",
        about="How a rate depends on other columns: Poisson regression.",
        use_when="Each row counts independent things, at a rate that may rise or fall with the "
        "columns in --features. If rows cover unequal spans, give those in --exposure. For counts "
        "that come in bursts the intervals are too narrow.",
        parameters="intercept (unless --no-intercept), and under each feature's name the change "
        "in the log rate for a unit of it.",
        prior="mean,sd: each coefficient is Normal(mean, sd²). Each is one number, or a list with "
        "the intercept first. The default is weak, takes its scale from the features, and has no "
        "evidence.",
        example="--model poisson-regression --value claims --features age,region --exposure years",
    ),
    "regression": Entry(
        (
            "streambayes.models.regression.linear:Regression",
            "streambayes.models.regression.linear:RegressionKnownNoise",
            "streambayes.models.sampled.semi_conjugate:SemiConjugateRegression",
        ),
        group="Several columns",
        about="How a measurement depends on other columns: linear regression.",
        use_when="Each row is a number that may rise or fall with the columns in --features, and "
        "you want the slopes or predictions. What collinear features or too few rows leave open "
        "is null.",
        parameters="intercept (unless --no-intercept), a slope under each feature's name, and the "
        "noise's variance. With --noise-sd, the known sd of the noise, no variance.",
        prior="mean,kappa,variance,df: each coefficient is Normal(mean, σ²/kappa), so kappa is "
        "the ridge penalty, and variance is a guess at σ² worth df events. mean and kappa are one "
        "number, or a list with the intercept first. The default is ∝ 1/σ², which gives least "
        "squares and no evidence. With sd in place of kappa, each coefficient is Normal(mean, "
        "sd²) whatever the noise, and the posterior is sampled. With --noise-sd it is mean,sd: a "
        "normal prior, flat by default.",
        example="--model regression --value arr_delay --features dep_delay,distance --by carrier",
    ),
    "arrivals": Entry(
        ("streambayes.models.nonparametric.arrivals:Arrivals",),
        group="Over time",
        about="How often events come, from their times alone.",
        use_when="Each row is one event, such as a request or an order. It takes --time and no "
        "--value. The interval allows for bursts, a silent key's rate falls towards 0, and with "
        "--window its empty windows are zeros. For the rate now, give --half-life.",
        parameters="rate, the events in a --step. The column n_effective says how many independent "
        "events these are worth.",
        prior="shape,rate: Gamma(shape, rate), as if shape events had come in rate steps. By "
        "default there is none, and the estimate is events over time. There is no evidence.",
        example="--model arrivals --by origin --time time_hour --step 1h --half-life 7d",
    ),
    "autoregression": Entry(
        ("streambayes.models.autoregression.model:Autoregression",),
        group="Over time",
        about="What a series will do next: a regression on its own past.",
        use_when="Each row is a measurement or a count at a time, and you want forecasts, or "
        "alerts that know the time of day. Give its rhythms in --season, and any holidays or "
        "promotions in --features. It takes gaps, uneven times and outliers, and averages the "
        "events of a --step, which is learned if not given.",
        parameters="forecast, the value at the next step, or with --forecast D that far ahead.",
        prior="None to give: it is near the same as last season. There is no evidence.",
        example="--model autoregression --value temp --by origin --time time_hour --season 1d "
        "--forecast 12h",
    ),
    "changepoint": Entry(
        ("streambayes.models.changepoint.detector:ChangePoint",),
        group="Over time",
        about="Sudden changes, and the parameters since the last one.",
        use_when="A stream holds steady and then jumps, as after a release or a fault. --segment "
        "names the model between changes, normal by default, and --changes lists them. A lone "
        "outlier is not a change, and the default segment allows for skewed, heavy-tailed and "
        "correlated values. For gradual movement use level or trend.",
        parameters="Those of the segment's model, from the current segment's events, and "
        "run_length, the number of those events.",
        prior="hazard=1e-6,outliers=0.01,threshold=0.95,shortest=10,runs=20: the chance of a "
        "change at an event, the most that an outlier's chance may be, the probability at which a "
        "change is reported, the fewest events in a reported segment, and how many guesses at its "
        "start are kept. Any other name belongs to the segment's prior, which is learned by "
        "default.",
        example="--model changepoint --segment poisson --value errors --by service --time ts",
    ),
    "drifting-regression": Entry(
        ("streambayes.models.state_space.regression:DriftingRegression",),
        group="Over time",
        about="How a measurement depends on other columns now: regression with drifting "
        "coefficients.",
        use_when="As for regression, where the slopes or the intercept change with time. "
        "--noise-sd and --drift-sd, per --step, are learned if not given.",
        parameters="intercept (unless --no-intercept), and a slope under each feature's name.",
        prior="mean,sd: the coefficients at the first event, as one number or a list with the "
        "intercept first; flat by default, and they need --noise-sd.",
        example="--model drifting-regression --value arr_delay --features dep_delay --time "
        "time_hour",
    ),
    "level": Entry(
        ("streambayes.models.state_space.level:Level",),
        group="Over time",
        about="Where a drifting measurement is now: a Kalman filter for a local level.",
        use_when="Each row is a noisy number whose mean wanders, and you want its present value "
        "or a forecast. Gaps may be uneven. --noise-sd and --drift-sd (per --step) are learned if "
        "not given. Where the noise is learned, a lone outlier is skipped and a jump is followed.",
        parameters="level. With --season, also season, the pattern's part of the value now. With "
        "--forecast D, also a forecast of the value that far ahead.",
        prior="mean,sd: the level at the first event, flat by default; they need --noise-sd. "
        "harmonics: make each season so many waves, which cost less than its curve.",
        example="--model level --value arr_delay --by carrier --time time_hour",
    ),
    "trend": Entry(
        ("streambayes.models.state_space.trend:Trend",),
        group="Over time",
        about="Where a drifting measurement is now, and how fast it is moving: a local linear "
        "trend.",
        use_when="As for level, where the measurement tends to keep rising or falling. --drift-sd "
        "is how much the slope changes in a --step.",
        parameters="level, and slope per --step. --season and --forecast add what they do to "
        "level.",
        prior="mean,sd: the level and slope at the first event, as one number or two; flat by "
        "default, and they need --noise-sd. harmonics: as for level.",
        example="--model trend --value arr_delay --by carrier --time time_hour --forecast 7d",
    ),
}
