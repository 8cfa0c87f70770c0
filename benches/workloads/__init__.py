"""One module per subject, each with a list named `WORKLOADS`. A new module is found without being registered."""

import pkgutil
from importlib import import_module

from ..case import Workload

# These subjects open the table, and any others follow by name.
LEADING = ("single", "repeated", "weights")


def discover() -> list[Workload]:
    subjects = dict.fromkeys([*LEADING, *(module.name for module in pkgutil.iter_modules(__path__))])
    return [workload for subject in subjects for workload in import_module(f".{subject}", __name__).WORKLOADS]
