"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional module, or raise an error that names its extra."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This call needs {module.partition('.')[0]}, which comes with the "
            f"{extra!r} extra: in the project directory, pip install '.[{extra}]'."
        ) from error
