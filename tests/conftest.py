import re
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def skipped_if_absent(report):
    """Where one of two libraries is absent, what fails to import it counts as skipped.

    pyarrow has no wheel for Windows on arm64, and pyspark is too large to install for every run of the tests.
    """
    for library in ("pyarrow", "pyspark"):
        lacks_it = report.failed and find_spec(library) is None
        if lacks_it and re.search(rf"^E .*(ImportError|ModuleNotFoundError).*{library}", report.longreprtext, re.M):
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {library}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skipped_if_absent((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skipped_if_absent((yield))
