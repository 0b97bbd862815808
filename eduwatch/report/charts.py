"""Charts as SVG. Text stays text, so the reader's own fonts show labels in any script."""

import io
import threading
import warnings
from typing import TYPE_CHECKING, Any

from eduwatch.api.details import Chart
from eduwatch.report.localization import ENGLISH, Localizer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TEXT_COLOUR, GRID_COLOUR = "#22303c", "#d9dee3"

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "eduwatch",  # The same chart gives the same bytes.
    "text.parse_math": False,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "PingFang SC", "Microsoft YaHei", "Noto Sans CJK SC"],
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "date.converter": "concise",
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], TEXT_COLOUR),
    **dict.fromkeys(["axes.edgecolor", "grid.color", "xtick.color", "ytick.color"], GRID_COLOUR),
}
# matplotlib's settings and fonts are shared by all threads.
_RENDER_LOCK = threading.Lock()


def svg(chart: Chart, title: str = "", localizer: Localizer = ENGLISH) -> str:
    """Draw `chart`. If its values cannot be plotted, draw the reason, so that its page still loads."""
    from matplotlib import style
    from matplotlib.figure import Figure

    from eduwatch.report.labels import format_label
    from eduwatch.report.plots import draw_plot
    from eduwatch.report.tree_plot import draw_tree

    with _RENDER_LOCK, style.context(["default", _STYLE]):
        # Its own font only measures the text, so a character that it lacks does no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        try:
            return _render_figure((draw_tree if chart.kind == "tree" else draw_plot)(chart, title, localizer))
        except Exception as error:  # matplotlib raises many types for numbers or dates outside its range.
            figure = Figure(figsize=(7, 0.4))
            figure.text(0, 0.5, format_label(f"The chart cannot be drawn: {error}", 110), va="center")
            return _render_figure(figure)


def _render_figure(figure: "Figure") -> str:
    stream = io.StringIO()
    figure.savefig(stream, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return "<svg" + stream.getvalue().partition("<svg")[2]
