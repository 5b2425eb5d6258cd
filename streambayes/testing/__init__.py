"""The laws that every model must keep, as a check that anyone can run on their own."""

from streambayes.testing.check import check_model

__all__ = ["check_model"]
