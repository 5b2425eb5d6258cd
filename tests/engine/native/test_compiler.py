"""A damaged cache of machine code costs a compilation, and nothing else."""

import numba
import pytest

from streambayes.engine.native import loops


def doubled(x):
    return 2 * x


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_damaged_cache_is_compiled_again_and_mended(tmp_path, monkeypatch, suffix, keep):
    def cache_hits():
        compiled = loops.compile_loop.__wrapped__(doubled)
        assert compiled(21) == 42
        return sum(compiled.stats.cache_hits.values())

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert cache_hits() == 0
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    assert [cache_hits(), cache_hits()] == [0, 1]
