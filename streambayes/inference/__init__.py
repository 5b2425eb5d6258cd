"""Approximations to any log density. Nothing here knows of a model."""
