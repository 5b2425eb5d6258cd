import os
import shutil
import warnings
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

# These processes live for a minute, which does not repay the better compilers.
JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if not find_spec("pyspark"):
        give_up("pyspark is not installed: it comes with the spark extra")
    if not shutil.which("java"):
        give_up("Spark needs Java 17 or later on the PATH")
    from benchmarks.clusters import local_cluster

    settings = {
        "spark.driver.extraJavaOptions": JAVA,
        "spark.executor.extraJavaOptions": JAVA,
        "spark.executorEnv.JAX_DISABLE_MOST_OPTIMIZATIONS": "true",
        "spark.sql.session.timeZone": "Asia/Kolkata",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "100",
        "spark.sql.codegen.wholeStage": "false",
        "spark.locality.wait": "0",
    }
    with ExitStack() as stack:
        with warnings.catch_warnings():
            # pyspark forks only to execute Java, but a JAX that has started warns of any fork.
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
            folder = tmp_path_factory.mktemp("spark")
            session = stack.enter_context(local_cluster(folder, 640, settings))
        yield session
