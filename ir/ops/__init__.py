"""What each operator means. Every module here describes one family, and is found by its place."""

import importlib
import os

for _entry in sorted(os.listdir(os.path.dirname(__file__))):
    _name, _, _suffix = _entry.partition(".")
    if _suffix in ("", "py") and _name not in ("base", "kinds") and not _name.startswith("_"):
        importlib.import_module(f"{__name__}.{_name}")
