"""Users' Python files that register layers and heads before a command runs."""

import sys
from pathlib import Path
from types import ModuleType

from visoc.base.files import file_errors

loaded: list[Path] = []  # so that worker processes can run the same files


def run_plugin(path: Path) -> None:
    """Import the file as a module of its own, once. Its errors are the user's, and keep their traceback."""
    with file_errors(path, "read"):
        path = path.resolve(strict=True)
        source = path.read_bytes()
    if path in loaded:
        return
    name = f"visoc_plugin_{len(loaded)}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    loaded.append(path)
    exec(compile(source, path, "exec"), module.__dict__)
