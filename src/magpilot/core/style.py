"""The look of every picture."""

from typing import Any

ACHIEVED, REQUESTED, LIMIT = "#1f6fb2", "#d9530b", "#a11d1d"
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.xmargin": 0,
    "text.parse_math": False,  # Coils' names are users' text.
}
