import subprocess
import sys
from importlib.metadata import version

import pytest

import streambayes as sb


def output_of(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_package_and_its_errors_load_without_jax():
    script = "import sys, streambayes as sb; sb.UsageError; print('jax' in sys.modules)"
    assert output_of(script) == "False"


def test_priors_and_intervals_change_no_setting_and_start_no_backend():
    # Any backend would fail to start on a platform that does not exist.
    script = """
import os, sys
import jax, numpy as np
jax.config.update("jax_platforms", "nowhere")
settings = lambda: (dict(jax.config.values), dict(os.environ), np.geterr())
before = settings()

from streambayes import *
import streambayes.testing
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.student import Student
from streambayes.models.catalogue import CATALOGUE
from streambayes.models.named_priors import build_prior

[entry.models for entry in CATALOGUE.values()]
for name in "bernoulli binomial poisson exponential categorical normal lognormal".split():
    build_prior(name)
NormalKnownVariance(noise_sd=1)
assert "scipy.special" not in sys.modules
Beta(2, 3).hpd(), Student(0, 1, 3).interval()
assert "scipy.stats" not in sys.modules
print(settings() == before)
"""
    assert output_of(script) == "True"


def test_every_public_name_loads_and_no_other():
    assert [getattr(sb, name).__name__ for name in sb.__all__] == sb.__all__
    with pytest.raises(AttributeError, match="Engin"):
        _ = sb.Engin


def test_the_optional_packages_load_on_first_use_and_not_with_the_rest():
    assert sb.testing.__name__ == "streambayes.testing"
    assert not {"spark", "testing"} & {*sb.__all__, *dir(sb)}


def test_the_version_is_the_distributions():
    assert sb.__version__ == version("streambayes")
