"""A random sample of a regression's folded rows, which gives their loss wherever the fit may move.

An expansion holds only near where it was made. A weighted sample holds everywhere, but is noisy. So
it is given control variates: four quadratics in a row's η, whose totals over all the folded rows
are known. This is the regression estimator of survey sampling:

    Σ loss ≈ Σ_sample weight · loss + coefficients · (Σ controls − Σ_sample weight · controls)

The controls are the row's own expansion, y · η, t · η and t · η² / 2, for an exposure t and an η
without its offset. While the fit stays still, the first of them leaves no noise at all.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.inference.compilation import gram, matmul
from streambayes.inference.glm import AffineFrame, DesignRows, GlmPosterior, Quadratic
from streambayes.pytree import Pytree, put_entry, select_tree

_MULTIPLIER, _MODULUS = 48271, 2**31 - 1
"""Of Park and Miller's random numbers, which are exact in float64."""
_ROUNDS = 4
_EXACT_VALUE = np.array([0.0, -1, 0, 0])
"""The coefficients under which the loss's term in y, which is −y · η, has no noise."""
_WITHOUT_VALUE = np.array([[1.0, 1, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
"""Recombines the controls so that only the second has that term."""
_RIDGE = 1e-10
_UNSEEN = 5.0
"""Standard errors."""


class SampleFit(NamedTuple):
    """A mode that was found from the sample."""

    frame: AffineFrame
    """As `GlmPosterior.find_mode` gives it."""
    noise: Array
    """The covariance of the mode's error from sampling, in that frame."""
    loss: Array
    converged: Array

    @classmethod
    def failed(cls, size: int) -> Self:
        return cls(AffineFrame.identity(size), jnp.eye(size), jnp.zeros(()), jnp.array(False))


class RowSample(Pytree):
    """Rows that were drawn with replacement from the folded ones, and the controls' totals."""

    rows: Numbers
    """Each has its design, offset, value, η when it was folded, and weight over its importance."""
    importance: Numbers
    """The total over all the folded rows. A row's chance is its share of this."""
    count: Numbers
    """Their total weight."""
    expansion: Quadratic
    squares: Quadratic
    """The totals of the first control and of the last, in the frame of the last fit."""
    sums: Numbers
    """Σ y · design and Σ t · design."""
    seed: Numbers

    @classmethod
    def empty(cls, size: int, length: int) -> Self:
        """Make a sample for so many coefficients. Its `length` must be a power of 2."""
        zero, flat = np.zeros(()), Quadratic.flat(size)
        rows = np.zeros((length, size + 4))
        return cls(rows, zero, zero, flat, flat, np.zeros((2, size)), np.array(_MODULUS // 3.0))

    def scale(self, weight: Numbers) -> Self:
        """Weight every folded row by `weight`."""
        return self.replace(
            importance=weight * self.importance,
            count=weight * self.count,
            expansion=self.expansion.scale(weight),
            squares=self.squares.scale(weight),
            sums=weight * self.sums,
        )

    def add(
        self,
        rows: DesignRows,
        expansion: Quadratic,
        step: AffineFrame,
        frame: AffineFrame,
        emphasis: Array,
    ) -> Self:
        """Fold in some rows, whose `expansion` is in `frame`. That is a `step` from the last frame.

        A row's importance is its weight, times its exposure, times its `emphasis`.
        """
        exposures, predictors = jnp.exp(rows.offsets), rows.predictors(frame.point)
        exposed, linear = rows.weights * exposures, predictors - rows.offsets
        design = matmul(frame.basis, rows.design)
        squares = Quadratic(
            exposed @ linear**2 / 2, design @ (exposed * linear), gram(design, exposed)
        )
        sums = jnp.stack([rows.design @ (rows.weights * rows.values), rows.design @ exposed])
        columns = rows.offsets, rows.values, predictors, 1 / (exposures * emphasis)
        table = jnp.vstack([rows.design, *columns])
        return self._draw(*lax.stop_gradient((table, exposed * emphasis))).replace(
            count=self.count + rows.weights.sum(),
            expansion=self.expansion.shift(step.point).rebase(step.basis) + expansion,
            squares=self.squares.shift(step.point).rebase(step.basis) + squares,
            sums=self.sums + sums,
        )

    def correction(self, problem: GlmPosterior, frame: AffineFrame) -> Array:
        """Estimate the gradient that the rows' own expansions miss at a frame's origin, in it."""
        rows = self._design_rows()
        gradients, controls = self._gradients(problem, frame.point)
        missed = rows.design @ (rows.weights * (gradients - controls[0]))
        return jnp.asarray(frame.basis @ missed)

    def fit(self, problem: GlmPosterior, tolerance: float) -> SampleFit:
        """Find the mode of a posterior, with this sample in place of its `folded` expansion.

        The first round has no controls. Each later one has those that suit the mode before.
        """
        rows, errors = self._design_rows(), self._control_errors(problem)
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), problem.rows, rows)

        def refine(_: Array, carry: tuple[SampleFit, Array]) -> tuple[SampleFit, Array]:
            last, coefficients = carry
            adjustment = jax.tree.map(lambda each: jnp.tensordot(coefficients, each, 1), errors)
            controlled = problem.replace(
                folded=problem.folded.scale(0.0), rows=both, adjustment=adjustment
            )
            found, converged = controlled.find_mode(tolerance, last.frame)
            point = problem.frame.point + found.point @ problem.frame.basis
            gradients, controls = self._gradients(problem, point)
            white = found.basis @ problem.frame.basis @ rows.design * rows.weights[None]
            residuals = white * (gradients - coefficients @ controls)[None]
            new = SampleFit(found, residuals @ residuals.T, controlled.loss(found.point), converged)
            missed = (errors.slope + errors.curvature @ found.point) @ found.basis.T
            following = _regress(gradients, controls, (white**2).sum(axis=0), missed)
            return select_tree(converged, (new, following), (last, coefficients / 2))

        start = SampleFit.failed(len(problem.target)), np.zeros(len(_EXACT_VALUE))
        fit: SampleFit = lax.fori_loop(0, _ROUNDS, refine, start)[0]
        return fit

    def _draw(self, table: Array, importances: Array) -> Self:
        """Give some columns of `table` their share of the places, by systematic sampling."""
        length, added = len(self.rows), importances.sum()
        seeds = [self.seed]
        for _ in range(3):
            seeds.append(seeds[-1] * _MULTIPLIER % _MODULUS)
        start, stride = (seed.astype(int) for seed in seeds[1:3])
        phase, spacing = seeds[3] / _MODULUS, or_one(self.importance + added) / length

        def take(number: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            mark, last = (number + phase) * spacing, len(importances) - 1

            def is_short(passed: tuple[Array, Array]) -> Array:
                return jnp.logical_and(passed[0] < last, passed[1] <= mark)

            def advance(passed: tuple[Array, Array]) -> tuple[Array, Array]:
                return passed[0] + 1, passed[1] + importances[passed[0] + 1]

            column, total = lax.while_loop(is_short, advance, carry[1:])
            # An odd stride visits no place twice.
            place = (start + number * (stride | 1)) % length
            return put_entry(carry[0], place, table[:, column]), column, total

        taken = jnp.ceil(added / spacing - phase).astype(int)
        rows, *_ = lax.fori_loop(0, taken, take, (self.rows, 0, importances[0]))
        return self.replace(rows=rows, importance=self.importance + added, seed=seeds[3])

    def _design_rows(self) -> DesignRows:
        offsets, values, _, ratios = self.rows[:, -4:].T
        weights = ratios * self.importance / len(self.rows)
        return DesignRows(self.rows[:, :-4].T, values, offsets, weights)

    def _gradients(self, problem: GlmPosterior, coefficients: Array) -> tuple[Array, Array]:
        """Return the derivative in η of each row's loss, and those of its four controls."""
        rows, then = self._design_rows(), self.rows[:, -2]
        linear, exposures = coefficients @ rows.design, jnp.exp(rows.offsets)
        now = linear + rows.offsets
        first, second = problem.folded.derivatives(then, rows.values)
        controls = first + second * (now - then), rows.values, exposures, exposures * linear
        return problem.folded.derivatives(now, rows.values)[0], jnp.stack(controls)

    def _control_errors(self, problem: GlmPosterior) -> Quadratic:
        """Return each control's total less the sample's estimate of it, along a first axis."""
        rows, then, frame = self._design_rows(), self.rows[:, -2], problem.frame
        linear, design = frame.point @ rows.design, frame.basis @ rows.design
        slopes, zeros = self._gradients(problem, frame.point)[1], jnp.zeros_like(then)
        first, second = problem.folded.derivatives(then, rows.values)
        gap = linear + rows.offsets - then
        expanded = problem.folded.losses(then, rows.values) + gap * (first + second * gap / 2)
        values = jnp.stack(
            [expanded, slopes[1] * linear, slopes[2] * linear, slopes[3] * linear / 2]
        )
        curvatures = jnp.stack([second, zeros, zeros, slopes[2]])
        estimates = Quadratic(
            values @ rows.weights,
            slopes * rows.weights[None] @ design.T,
            jnp.einsum("kr,ir,jr->kij", curvatures * rows.weights[None], design, design),
        )
        flat = jnp.zeros_like(frame.basis)
        sums = (Quadratic(frame.point @ each, frame.basis @ each, flat) for each in self.sums)
        totals = jax.tree.map(lambda *each: jnp.stack(each), self.expansion, *sums, self.squares)
        errors: Quadratic = totals + estimates.scale(-1.0)
        return errors


def _regress(gradients: Array, controls: Array, weights: Array, missed: Array) -> Array:
    """Return the controls' coefficients, by weighted least squares on the sample.

    `missed` has the error of the sample's gradient for each control. One that is far beyond its
    standard error is due to rows that the sample lacks, such as a huge count. That control's
    coefficient is then held at `_EXACT_VALUE`, as is any that the sample does not determine.
    """
    columns = _WITHOUT_VALUE @ controls
    squares = columns * weights[None] @ columns.T
    errors = ((_WITHOUT_VALUE @ missed) ** 2).sum(axis=1)
    is_unseen = errors > _UNSEEN**2 * squares.diagonal()
    ridge = jnp.where(is_unseen, errors / _RIDGE, _RIDGE * or_one(squares.diagonal()))
    products = columns @ (weights * (gradients - _EXACT_VALUE @ controls))
    free = cho_solve(cho_factor(squares + jnp.diag(ridge)), products)
    return jnp.asarray(_EXACT_VALUE + free @ _WITHOUT_VALUE)
