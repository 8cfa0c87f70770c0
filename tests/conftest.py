import re
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def skipped_for_pyarrow(report):
    """pyarrow has no wheel for Windows on arm64. Where it is absent, what fails to import it counts as skipped."""
    lacks_it = report.failed and find_spec("pyarrow") is None
    if lacks_it and re.search(r"^E .*(ImportError|ModuleNotFoundError).*pyarrow", report.longreprtext, re.MULTILINE):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, "needs pyarrow")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skipped_for_pyarrow((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skipped_for_pyarrow((yield))
