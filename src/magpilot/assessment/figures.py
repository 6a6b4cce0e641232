"""What all the report's charts share."""

import base64
import io
from collections.abc import Iterable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Title, and the factor from SI, of each error.
ERROR_UNITS = {
    "boundary": ("Boundary error (mm)", 1e3),
    "plasma_current": ("Current error (kA)", 1e-3),
    "x_point": ("X-point error (mm)", 1e3),
    "elongation": ("Elongation error", 1.0),
    "minor_radius": ("Minor radius error (mm)", 1e3),
}


def panels(titles: Iterable[str], x_label: str) -> tuple[Figure, list[Axes]]:
    titles = list(titles)
    rows = -(-len(titles) // 4)
    figure = Figure((11.5, 2.3 * rows))
    # Fixed margins: a layout engine would draw everything twice.
    figure.subplots_adjust(0.05, 0.2 / rows, 0.985, 1 - 0.12 / rows, 0.3, 0.5)
    all_axes = [figure.add_subplot(rows, 4, n + 1, title=title) for n, title in enumerate(titles)]
    for axes in all_axes[-4:]:
        axes.set_xlabel(x_label)
    return figure, all_axes


def data_url(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=140, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
