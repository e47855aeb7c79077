"""`uedlab.reports`, under the path that the first release had for it."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("uedlab.reports")
