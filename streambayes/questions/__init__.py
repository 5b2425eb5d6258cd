"""Questions that a posterior, or several, can answer beyond a mean and an interval."""
