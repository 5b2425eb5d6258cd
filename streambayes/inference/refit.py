"""The mode of a regression's posterior, from a normal prior, an expansion and some whole rows.

Each Newton step is taken in the frame that the last one made white. So the curvature that is
factored is near the identity whatever the features' units, and squaring them costs no digits.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.inference.expansion import Expansion, Frame, Rows
from streambayes.inference.inline import combination, product, whitening
from streambayes.pytree import Pytree

_MOST_STEPS = 200
_SAFE_REACH = 1.5
"""A Newton step that moves no η further lowers the loss, since eˣ − 1 − x < x² up to 1.79."""
_SATURATED = 700
"""Past this η a row has no curvature that float64 can hold."""
_NEARLY_WHITE = 4


class Problem(Pytree):
    """The prior's loss is ½ ‖root · coefficients − target‖². `folded` is expanded in `frame`.

    The methods take and give frames in the coordinates of that one.
    """

    root: Array
    target: Array
    frame: Frame
    folded: Expansion
    rows: Rows

    def search(self, tolerance: float) -> tuple[Frame, Array]:
        """The frame after the first step to move no η by `tolerance`, and whether there was one.

        It is white under the posterior, and has no gradient.
        """
        problem = lax.stop_gradient(self)

        def going(carry: tuple[Frame, Array, Array]) -> Array:
            _, reach, steps = carry
            return (reach >= tolerance) & (steps < _MOST_STEPS)

        def advance(carry: tuple[Frame, Array, Array]) -> tuple[Frame, Array, Array]:
            at, _, steps = carry
            step, white = problem._newton(at)
            reach = problem._reach(at, step)
            step *= problem._share(at, step, reach)
            skew = jnp.abs(jnp.log(white.diagonal())).max() > jnp.log(_NEARLY_WHITE)
            following = Frame(at.point + step, product(white, at.basis))
            return following, jnp.where(skew, jnp.inf, reach), steps + 1

        start: Any = Frame.identity(len(self.target)), jnp.inf, 0
        found, reach, _ = lax.while_loop(going, advance, start)
        return found, reach < tolerance

    def polished(self, near: Frame) -> Frame:
        """Two more steps, which give the mode and then its curvature all digits and a gradient."""

        def advance(at: Frame, _: None) -> tuple[Frame, None]:
            step, white = self._newton(at)
            return Frame(at.point + step, product(white, at.basis)), None

        return lax.scan(advance, near, length=2)[0]

    def loss(self, point: Array) -> Numbers:
        coefficients, rows = self.frame.point + point @ self.frame.basis, self.rows
        misses = self.root @ coefficients - self.target
        whole = rows.weights @ self.folded.losses(rows.predictors(coefficients), rows.values)
        return misses @ misses / 2 + self.folded.moved(point).loss + whole

    def _newton(self, at: Frame) -> tuple[Array, Array]:
        """The step, and what whitens the curvature in the frame `at`."""
        frame = self.frame.of(at)
        total = self.folded.moved(at.point).rebased(at.basis) + self.folded.of(self.rows, frame)
        prior = product(frame.basis, self.root.T)
        white = whitening(total.curvature + product(prior, prior.T))
        slope = total.slope + prior @ (self.root @ frame.point - self.target)
        return -((white @ slope) @ white) @ at.basis, white

    def _reach(self, at: Frame, step: Array) -> Array:
        """The most that a step moves any η, beyond what leaves its row saturated."""
        moves = jnp.abs(combination(step @ self.frame.basis, self.rows.design))
        depths = jnp.abs(self.rows.predictors(self.frame.of(at).point)) - _SATURATED
        furthest = (moves - jnp.maximum(depths, 0) / 2).max()
        return jnp.maximum(furthest, self.folded.moved(at.point).reach(step))

    def _share(self, at: Frame, step: Array, reach: Array) -> Array:
        """How much of a step to take: it is halved until it is safe, or lowers the loss."""

        def unsafe(carry: tuple[Array, Array]) -> Array:
            share, lower = carry
            return (share * reach > _SAFE_REACH) & ~lower

        def tried(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            share, _ = carry
            before, after = lax.map(self.loss, jnp.stack([at.point, at.point + share * step]))
            return jnp.where(after < before, share, share / 2), after < before

        share: Array = lax.while_loop(unsafe, tried, (jnp.ones(()), jnp.zeros((), bool)))[0]
        return share
