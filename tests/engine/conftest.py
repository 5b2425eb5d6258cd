import pytest

from streambayes.engine import pipeline


@pytest.fixture(scope="module")
def eager_freeing():
    """Slots are freed whenever their number has doubled, however few they are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "_FEWEST_BYTES_TO_FREE", 0)
        yield
