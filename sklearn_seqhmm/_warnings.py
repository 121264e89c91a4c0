"""Warnings that are attributed to the user's call, at any call depth."""

import os
import warnings

_PACKAGE_PREFIXES = (os.path.dirname(__file__) + os.sep,)


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue `message` from the first stack frame outside this package."""
    warnings.warn(message, category, skip_file_prefixes=_PACKAGE_PREFIXES)
