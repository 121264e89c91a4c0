"""Axes, text and line styles for the displays."""

from typing import Any

from ..._extras import import_extra

GREY = "0.45"  # for reference lines


def prepare_axes(ax: Any, figsize: tuple[float, float] | None = None) -> Any:
    """Return the user's axes, or new ones in a light style."""
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "plot")
        _, ax = pyplot.subplots(figsize=figsize, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_axisbelow(True)
    return ax


def format_literal(text: object) -> str:
    """Escape "$", which starts mathtext, and a leading "_", which legends omit."""
    escaped = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + escaped if escaped.startswith("_") else escaped


def merge_line_style(defaults: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge the properties of a line, which the user may give by their aliases."""
    cbook = import_extra("matplotlib.cbook", "plot")
    line = import_extra("matplotlib.lines", "plot").Line2D
    return defaults | cbook.normalize_kwargs(overrides, line)


def resolve_curve_name(estimator: Any, name: str | None) -> str:
    """Return `name`, or else the class name of the estimator or its last step."""
    if name is not None:
        return name
    return type(estimator[-1] if hasattr(estimator, "steps") else estimator).__name__
