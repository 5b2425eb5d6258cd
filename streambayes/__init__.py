"""A streaming Bayesian engine: events in, a posterior per key out."""
