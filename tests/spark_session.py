"""The one Spark session of the tests, on two local threads and the loopback address."""

import os
import shutil
import sys
from functools import cache

import pytest


@cache
def session():
    """Start it, or skip the test if pyspark or Java is absent."""
    sql = pytest.importorskip("pyspark.sql")
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        pytest.skip("needs Java")
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        # The tests are too short for the optimising compiler to pay.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    }
    return sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
