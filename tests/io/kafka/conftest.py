from tests.io.follow.conftest import background, store

__all__ = ["background", "store"]
