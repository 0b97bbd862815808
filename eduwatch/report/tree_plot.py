"""A tree, drawn from the top down where that fits a page, and otherwise as an indented outline."""

from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from rich.cells import cell_len

from eduwatch.api.details import Chart
from eduwatch.report.labels import format_label
from eduwatch.report.localization import Localizer
from eduwatch.report.tree_traversal import TreeNode, traverse_preorder

# In points.
CHARACTER_WIDTH, LINE_HEIGHT, MARGIN, INDENT, PAGE_WIDTH = 5.6, 11, 16, 20, 700
MAX_NODES, MAX_LINES = 250, 4
EDGE_COLOUR = "#9aa5ae"

Polyline = list[tuple[float, float]]


def draw_tree(chart: Chart, title: str, localizer: Localizer) -> Figure:
    """Return a figure of the tree `chart` with `title`."""
    nodes = traverse_preorder(chart)
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    layout = _compute_layout(nodes) if len(nodes) <= MAX_NODES else None
    width, height = (
        _draw_top_down(axes, nodes, *layout)
        if layout and layout[1] <= PAGE_WIDTH
        else _draw_outline(axes, nodes, localizer)
    )
    top = -2 * LINE_HEIGHT if title else 0
    axes.text(0, top, format_label(title), size=10, va="center")
    width = max(width, _estimate_text_width(format_label(title)))
    axes.set(xlim=(-MARGIN, width + MARGIN), ylim=(height + MARGIN, top - MARGIN))
    figure.set_size_inches((width + 2 * MARGIN) / 72, (height - top + 2 * MARGIN) / 72)
    return figure


def _compute_layout(nodes: list[TreeNode]) -> tuple[list[float], float]:
    """Return the x centre of each of `nodes`, with no subtrees overlapping, and the total width."""
    subtree_widths = [
        max(_estimate_text_width(_format_node_text(node)), _estimate_text_width(format_label(node.branch)))
        + MARGIN
        for node in nodes
    ]
    children_widths: dict[int, float] = defaultdict(float)
    for index in reversed(range(len(nodes))):
        subtree_widths[index] = max(subtree_widths[index], children_widths[index])
        children_widths[nodes[index].parent] += subtree_widths[index]
    x_centres, next_x = [], {-1: 0.0}
    for index, node in enumerate(nodes):
        x_centres.append(next_x[node.parent] + subtree_widths[index] / 2)
        next_x[node.parent] += subtree_widths[index]
        next_x[index] = x_centres[-1] - children_widths[index] / 2
    return x_centres, children_widths[-1]


def _draw_top_down(
    axes: Axes, nodes: list[TreeNode], x_centres: list[float], width: float
) -> tuple[float, float]:
    node_height = LINE_HEIGHT * max((len(_format_node_text(node).splitlines()) for node in nodes), default=1)
    level_height, edges = node_height + 5 * LINE_HEIGHT, []
    for node, x in zip(nodes, x_centres, strict=True):
        y = node.depth * level_height + node_height / 2
        _draw_node(axes, x, y, _format_node_text(node), node, "center")
        if node.parent >= 0:
            fork_y, parent_x = y - node_height / 2 - 3.3 * LINE_HEIGHT, x_centres[node.parent]
            edges.append([(parent_x, y - level_height), (parent_x, fork_y), (x, fork_y), (x, y)])
            label_background = {"facecolor": "white", "linewidth": 0, "pad": 1}
            axes.text(
                x,
                fork_y + 1.3 * LINE_HEIGHT,
                format_label(node.branch),
                ha="center",
                va="center",
                bbox=label_background,
            )
    _draw_edges(axes, edges)
    return width, level_height * max((node.depth for node in nodes), default=0) + node_height


def _draw_outline(axes: Axes, nodes: list[TreeNode], localizer: Localizer) -> tuple[float, float]:
    """Draw one row for each of the `MAX_NODES` shallowest `nodes`; return the width and height."""
    visible_indices = sorted(sorted(range(len(nodes)), key=lambda index: nodes[index].depth)[:MAX_NODES])
    y_coordinates = {index: row * 2 * LINE_HEIGHT for row, index in enumerate(visible_indices)}
    width = PAGE_WIDTH / 2
    edges: list[Polyline] = []
    for index, y in y_coordinates.items():
        node = nodes[index]
        x, text, branch = (
            node.depth * INDENT,
            format_label(" · ".join(node.text.splitlines())),
            format_label(node.branch),
        )
        if node.parent >= 0:
            edges.append(
                [(x - INDENT + 6.0, y_coordinates[node.parent] + 8), (x - INDENT + 6, y), (x - 3, y)]
            )
        axes.text(x, y, branch, va="center")
        start = x + (_estimate_text_width(branch) + LINE_HEIGHT if branch else 0)
        _draw_node(axes, start, y, text, node, "left")
        width = max(width, start + _estimate_text_width(text))
    _draw_edges(axes, edges)
    height = 2 * LINE_HEIGHT * len(visible_indices)
    if len(visible_indices) < len(nodes):
        note = f"{len(nodes) - len(visible_indices):,} deeper nodes are not drawn."
        axes.text(0, height, localizer.translate(note, "page"), va="center")
    return width, height


def _draw_node(axes: Axes, x: float, y: float, text: str, node: TreeNode, align: str) -> None:
    fill, edge = ("#fdf3e4", "#e3bd87") if node.is_leaf else ("#e9f1f8", "#9dbcd6")
    box = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": edge, "linewidth": 0.8}
    axes.text(x, y, text, ha=align, va="center", bbox=box)


def _draw_edges(axes: Axes, edges: list[Polyline]) -> None:
    axes.add_collection(LineCollection(edges, colors=EDGE_COLOUR, linewidths=0.9))


def _format_node_text(node: TreeNode) -> str:
    return "\n".join(map(format_label, node.text.splitlines()[:MAX_LINES]))


def _estimate_text_width(text: str) -> float:
    return CHARACTER_WIDTH * max(map(cell_len, text.splitlines()), default=0)
