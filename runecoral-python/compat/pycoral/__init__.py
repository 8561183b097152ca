"""`runecoral.pycoral` under pycoral's name. Both names give the very same modules."""

import importlib
import pkgutil
import sys

import runecoral.pycoral

for _module in pkgutil.walk_packages(runecoral.pycoral.__path__, "runecoral.pycoral."):
    sys.modules[_module.name.removeprefix("runecoral.")] = importlib.import_module(_module.name)
sys.modules[__name__] = runecoral.pycoral
