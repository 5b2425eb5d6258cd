"""Estimates what Thompson sampling would have earned, from a log of evenly assigned variants.

The policy chooses a variant for each row. Where the log shows the same one, the row is kept and
learned from, and otherwise it is passed over. The kept rows are then distributed just as a live run
of the policy would have been.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy

from streambayes.engine import BadRow, BadRowError
from streambayes.engine.answers.choice import pick_best
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.results.blocks import with_nulls
from streambayes.engine.time.spec import TimeSpec
from streambayes.engine.validate.duplicates import SeenIds
from streambayes.engine.validate.terms import Term
from streambayes.engine.validate.validator import Validator
from streambayes.errors import DataError, LimitError, UsageError
from streambayes.io.arrays import from_numpy, from_texts
from streambayes.io.columns import key_text
from streambayes.io.columns.numbers import Floats
from streambayes.io.read.chunks import Chunk
from streambayes.keywords import check_keywords
from streambayes.models.core.inputs import Input
from streambayes.replay.log import ReplayTarget, replay_log
from streambayes.spelling import opt

MOST_VARIANTS = 256
_LONGEST_BLOCK = 4096
"""The most rows between two updates of the policy, unless `every` is given."""
_UNEVEN_P_VALUE = 1e-4
_INPUTS = Input("value"), Input("variant", labels=())


@check_keywords
def replay_thompson(
    data: Any,
    *,
    variant: str,
    metric: str,
    by: str | Sequence[str] | None = None,
    where: str | None = None,
    id: str | None = None,
    lower_is_better: bool = False,
    every: int | None = None,
    seed: int = 0,
    time: str | None = None,
    timezone: str | None = None,
    time_format: str | None = None,
) -> pa.Table:
    """Estimate the mean reward of Thompson sampling, beside an even split and each variant alone.

    Args:
        data: A path, a glob, or anything that `Engine.update` takes, with a row for each unit.
        variant: The column that says who got what. It must have been assigned evenly.
        metric: The reward.
        by: The columns of segments, each of which gets its own policy.
        where: A SQL filter. Only the rows that pass it are used.
        id: The column of event ids. A row whose id was seen before is dropped.
        lower_is_better: Whether the metric is a cost, and not a reward.
        every: The number of rows between updates of the policy. By default, each 1% more.
        seed: The seed of the draws.
        time: The column or expression by which the rows are sorted.
        timezone: The zone of times that name none, such as "Europe/Paris".
        time_format: How times are written, such as "%d/%m/%Y", or "ms" since 1970.

    Example:
        >>> log = {"arm": ["a", "b"] * 500, "click": [0, 1] * 500}
        >>> replay_thompson(log, variant="arm", metric="click")["mean"].to_numpy().round(1)
        array([1. , 0.5, 0. , 1. ])
    """
    options = {name: value for name, value in locals().items() if name != "data"}
    replay = ThompsonReplay(**options)
    replay_log(data, replay, options, replay.key_columns)
    return replay.result()


class ThompsonReplay(ReplayTarget):
    """Plays a log's rows against the policy in blocks, which do not depend on the batches."""

    def __init__(
        self,
        *,
        variant: str,
        metric: str,
        by: str | Sequence[str] | None = None,
        where: str | None = None,
        id: str | None = None,
        lower_is_better: bool = False,
        every: int | None = None,
        seed: int = 0,
        time: str | None = None,
        timezone: str | None = None,
        time_format: str | None = None,
    ) -> None:
        if every is not None and not (isinstance(every, int) and every > 0):
            raise UsageError(f"{opt.every} is {every}, but for Thompson sampling it counts rows.")
        if seed < 0:
            raise UsageError(f"{opt.seed} is {seed}, but it must not be negative.")
        self.by = [by] if isinstance(by, str) else list(by or ())
        terms = {"value": (Term(metric),), "variant": (Term(variant),)}
        timing = TimeSpec.parse(time, timezone, time_format, None)
        self.key_columns = [*self.by, variant] + ([] if id is None else [id])
        seen = None if id is None else SeenIds(id, is_live=False)
        self._validator = Validator("a reward", _INPUTS, (), terms, self.by, where, timing, seen)
        self._labels, self._segments = self._validator.first_labels, KeyIndex(self.by)
        self._policy = ThompsonPolicy(seed, -1 if lower_is_better else 1)
        self._logged, self._every = RewardMoments(), every
        self._waiting: Floats = np.zeros((3, 0))
        """The segment, the variant and the reward of the rows that do not yet fill a block."""
        self._played = self._variants = 0

    def columns(self, names: Sequence[str]) -> list[str]:
        return self._validator.selector.columns(names)

    def feed(self, chunk: Chunk, *, skip_bad: bool) -> list[BadRow]:
        rows = self._validator.validate(chunk.batch, labels=self._labels)
        if rows.counts.rejected and not skip_bad:
            raise BadRowError(next(rows.bad_rows))
        assert rows.labels
        if len(rows.labels.names) > MOST_VARIANTS:
            raise LimitError(f"{rows.labels.column} has more than {MOST_VARIANTS} variants.")
        self._labels, self.counts = rows.labels, self.counts + rows.counts
        used = np.ones(len(chunk.batch), bool) if rows.used is None else rows.used
        keys = [key_text.decode_keys(key).filter(from_numpy(used)) for key in rows.keys]
        segments, (rewards, variants) = self._segments.assign(keys, rows.counts.used), rows.inputs
        self._waiting = np.hstack([self._waiting, [segments, variants[used], rewards[used]]])
        while self._block_size <= self._waiting.shape[1]:
            self._play(self._block_size)
        return list(rows.bad_rows)

    def result(self) -> pa.Table:
        """Return a row for the policy, for the log's even split, and for each variant alone."""
        if left := self._waiting.shape[1]:
            self._play(left)
        assert self._labels
        if len(names := self._labels.names) < 2:
            raise DataError(f"{self._labels.column} has fewer than two variants: {self.counts}.")
        self._require_even(names)
        logged, kept = (
            _pool(each.moments.swapaxes(1, 2)) for each in (self._logged, self._policy.rewards)
        )
        order = np.argsort(names)
        n, mean, squares = np.column_stack([_pool(kept), _pool(logged), logged[:, order]])
        with np.errstate(all="ignore"):
            numbers = {
                "n": n.astype(np.int64),
                "mean": np.where(n > 0, mean, np.nan),
                "se": np.sqrt(squares / (n - 1) / n),
                "thompson_share": np.append([np.nan] * 2, kept[0, order] / n[0]),
            }
        policies = ["thompson", "even split", *(f"always {names[i]}" for i in order)]
        return pa.Table.from_pydict({"policy": from_texts(policies), **with_nulls(numbers)})

    @property
    def _block_size(self) -> int:
        return self._every or min(max(self._played // 100, 1), _LONGEST_BLOCK)

    def _play(self, size: int) -> None:
        block, self._waiting = self._waiting[:, :size], self._waiting[:, size:]
        (segments, variants), rewards = block[:2].astype(np.int32), block[2]
        self._played, self._variants = self._played + size, max(self._variants, variants.max() + 1)
        for each in (self._logged, self._policy.rewards):
            each.grow(segments.max() + 1, self._variants)
        self._logged.add(segments, variants, rewards)
        if (kept := self._policy.choose(segments, self._variants) == variants).any():
            self._policy.learn(segments[kept], variants[kept], rewards[kept])

    def _require_even(self, names: Sequence[str]) -> None:
        """Test by χ² that the log is split evenly, overall and in its larger segments."""
        counts = self._logged.moments[0]
        for cells in (counts.sum(0, keepdims=True), counts[counts.sum(1) >= 5 * len(names)]):
            expected, freedom = cells.mean(1, keepdims=True), len(cells) * (len(names) - 1)
            misfit = (cells - expected) ** 2 / expected
            if freedom and scipy.special.chdtrc(freedom, misfit.sum()) < _UNEVEN_P_VALUE:
                row, column = np.unravel_index(misfit.argmax(), misfit.shape)
                raise DataError(
                    f"The log was not randomised evenly: {names[column]!r} has "
                    f"{cells[row, column]:,.0f} of {cells[row].sum():,.0f} "
                    f"rows{' in one segment' * (len(cells) > 1)}, among {len(names)} variants. The "
                    f"result would be biased. Keep a stretch with an even split, by {opt.where}."
                )


class ThompsonPolicy:
    """Chooses the variant whose draw from its posterior is the best.

    It chooses as `Engine.choose` does under the default priors: as for `bernoulli` while all
    rewards are 0 or 1, and otherwise as for `normal`. It does so for many rows at once, in NumPy.
    """

    def __init__(self, seed: int, sign: int) -> None:
        self.rewards = RewardMoments()
        self._random, self._sign, self._is_binary = np.random.default_rng(seed), sign, True

    def choose(self, segments: Ids, variants: int) -> Ids:
        """Choose for each of some rows, among the first so many variants."""
        n, mean, squares = self.rewards.moments[:, segments, :variants]
        if self._is_binary:
            draws = self._random.beta(1 + n * mean, 1 + n * (1 - mean))
            is_vague = np.zeros(n.shape, bool)
        else:
            df = np.maximum(n - 1, 1)
            scale = np.sqrt(squares / df / np.maximum(n, 1))
            draws = np.where(n > 0, mean + scale * self._random.standard_t(df), np.nan)
            # Student's distribution has a standard deviation only past two degrees of freedom.
            is_vague = (df <= 2) | (squares == 0)
        return pick_best(self._sign * draws, is_vague, n, self._random).astype(np.int32)

    def learn(self, segments: Ids, variants: Ids, rewards: Floats) -> None:
        """Update the posteriors with the rewards of some choices."""
        self._is_binary &= bool(((rewards == 0) | (rewards == 1)).all())
        self.rewards.add(segments, variants, rewards)


class RewardMoments:
    """The count, the mean and the centred squares of the rewards, by segment and variant."""

    def __init__(self) -> None:
        self.moments = np.zeros((3, 0, 0))

    def grow(self, segments: int, variants: int) -> None:
        """Make room for at least so many segments and variants."""
        _, rows, columns = self.moments.shape
        if segments > rows or variants > columns:
            more = (2 * segments - rows) * (segments > rows), max(variants - columns, 0)
            self.moments = np.pad(self.moments, ((0, 0), (0, more[0]), (0, more[1])))

    def add(self, segments: Ids, variants: Ids, rewards: Floats) -> None:
        """Merge in the rewards of some rows."""
        width = self.moments.shape[2]
        cells, places = np.unique(segments.astype(np.int64) * width + variants, return_inverse=True)
        count = np.bincount(places)
        mean = np.bincount(places, rewards) / count
        squares = np.bincount(places, (rewards - mean[places]) ** 2)
        flat = self.moments.reshape(3, -1)
        n, centre, spread = flat[:, cells]
        gap, share = mean - centre, count / (n + count)
        flat[:, cells] = n + count, centre + gap * share, spread + squares + gap**2 * n * share


def _pool(moments: Floats) -> Floats:
    """Pool counts, means and centred squares over their last axis."""
    n, mean, squares = moments
    total = n.sum(-1)
    centre = (n * mean).sum(-1) / np.maximum(total, 1)
    return np.array([total, centre, (squares + n * (mean - centre[..., None]) ** 2).sum(-1)])
