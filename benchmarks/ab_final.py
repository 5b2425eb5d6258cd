"""The intervals of `--final` beside those of tea-tasting, on its own simulated users."""

import numpy as np
import tea_tasting

import streambayes as sb
from benchmarks.timing import show

METRICS = {
    "A mean": (tea_tasting.Mean("revenue"), {"metric": "revenue"}),
    "A ratio": (tea_tasting.RatioOfMeans("orders", "sessions"), {"metric": "orders/sessions"}),
    "A mean with CUPED": (
        tea_tasting.Mean("revenue", "revenue_covariate"),
        {"metric": "revenue", "covariate": "revenue_covariate"},
    ),
    "A ratio with CUPED": (
        tea_tasting.RatioOfMeans("orders", "sessions", "orders_covariate", "sessions_covariate"),
        {"metric": "orders/sessions", "covariate": "orders_covariate/sessions_covariate"},
    ),
}


def main() -> None:
    sets = [
        tea_tasting.make_users_data(rng=seed, covariates=True, n_users=users, ratio=ratio)
        for seed, (users, ratio) in enumerate([(4000, 1), (20_000, 1 / 9), (200_000, 1)] * 3)
    ]
    for name, (peer, options) in METRICS.items():
        gaps = []
        for data in sets:
            theirs = tea_tasting.Experiment(x=peer).analyze(data)["x"]
            design = {"variant": "variant", "control": 0, "split": "any", "row_per_unit": True}
            ab = sb.Experiments(final=True, **design, **options)
            ab.update(data)
            ours = ab.snapshot().to_pylist()[1]
            ends = theirs.rel_effect_size_ci_lower, theirs.rel_effect_size_ci_upper
            gap = np.subtract([ours["lift_lower"], ours["lift_upper"]], ends)
            gaps.append(np.abs(gap).max() / (ends[1] - ends[0]))
        show(f"{name}: the largest gap at an end, in % of the width", 100 * max(gaps), most=1)


if __name__ == "__main__":
    main()
