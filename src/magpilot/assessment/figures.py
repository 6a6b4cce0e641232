"""What all pages and their charts share."""

import base64
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from magpilot.core.files import write_text

# Title, and the factor from SI, of each error.
ERROR_UNITS = {
    "boundary": ("Boundary error (mm)", 1e3),
    "plasma_current": ("Current error (kA)", 1e-3),
    "x_point": ("X-point error (mm)", 1e3),
    "elongation": ("Elongation error", 1.0),
    "minor_radius": ("Minor radius error (mm)", 1e3),
}


def panels(
    titles: Iterable[str], x_label: str, columns: int = 4, height: float = 2.3
) -> tuple[Figure, list[Axes]]:
    titles = list(titles)
    rows = -(-len(titles) // columns)
    figure = Figure((11.5, height * rows))
    # Fixed margins: a layout engine would draw everything twice.
    bottom, top = 0.46 / (height * rows), 1 - 0.276 / (height * rows)
    figure.subplots_adjust(0.05, bottom, 0.985, top, 0.075 * columns, 1.15 / height)
    all_axes = [figure.add_subplot(rows, columns, n + 1, title=t) for n, t in enumerate(titles)]
    for axes in all_axes[-columns:]:
        axes.set_xlabel(x_label)
    return figure, all_axes


def write_page(path: Path, template: str, **values: Any) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("magpilot.assessment", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    write_text(path, pages.get_template(template).render(**values))


def data_url(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=140, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
