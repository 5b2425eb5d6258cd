"""The Nile's yearly flow at Aswan as a drifting level: learned, smoothed and forecast.

Run with `python -m examples.nile`. The data (Cobb 1978) come with statsmodels.
"""

from statsmodels.datasets import nile

import streambayes as sb

rows = nile.load().data
years, flows = rows["year"].to_numpy(), rows["volume"].to_numpy()

# Nothing is given: the level, the noise and the drift all come from the rows.
engine = sb.Engine("level", value="volume", time="year", forecast=10)
engine.update(rows)
for row in engine.snapshot().to_pylist():
    print(f"{row['parameter']}: {row['mean']:.0f} ({row['lower']:.0f} to {row['upper']:.0f})")
noise_sd, (drift_sd,) = engine.state().scales()
print(f"noise sd {noise_sd:.0f}, drift sd {drift_sd:.0f} a year")

# With those two, the smoother gives each year's level in hindsight.
smoothed = sb.Kalman(1, drift_sd**2, 1, noise_sd**2).smooth(flows)
levels = smoothed.states.mean()[:, 0]
steepest = int((levels[1:] - levels[:-1]).argmin()) + 1
print(f"log likelihood {smoothed.log_likelihood:.2f}; the level fell most in {years[steepest]:.0f}")
