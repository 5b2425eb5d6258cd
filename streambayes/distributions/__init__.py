"""Distributions, with their moments, intervals, densities and samples. One a file."""
