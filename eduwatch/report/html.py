"""Details as HTML: for the console, under its strict content policy, and as a page of their own."""

import re
from base64 import b64encode
from importlib.metadata import version
from importlib.resources import files
from itertools import groupby

import pandas as pd
from markupsafe import Markup

from eduwatch.api.details import Chart, Detail, Details, flatten_labels
from eduwatch.formatting import format_value, replace_control_characters
from eduwatch.report.charts import svg
from eduwatch.report.localization import ENGLISH, Localizer
from eduwatch.report.tree_traversal import traverse_preorder

MAX_ROWS = 500

_PAGE = Markup("""<!doctype html>
<html lang="{language}">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
</head>
<body><main>
<h1>{title}</h1>
<p class="note">eduwatch {version}</p>
{sections}
</main></body>
</html>
""")
_NAMESPACES = re.compile(r' xmlns(:xlink)?="[^"]*"')  # HTML has no use for them.
_SCROLL_CONTAINER = Markup('<div class="scroll" tabindex="0" role="group" aria-label="{}">{}</div>')


def render_page(title: str, sections: dict[str, Details], localizer: Localizer = ENGLISH) -> str:
    """Return a self-contained HTML page with `title`, the version and the details of `sections`."""
    style = Markup(files("eduwatch.report").joinpath("page.css").read_text("utf-8"))
    parts = (
        Markup("<section><h2>{}</h2>\n{}</section>").format(
            replace_control_characters(localizer.translate(heading, "page")),
            render_details(details, inline=True, localizer=localizer),
        )
        for heading, details in sections.items()
    )
    return str(
        _PAGE.format(
            title=replace_control_characters(title),
            language=localizer.language,
            version=version("eduwatch"),
            style=style,
            sections=Markup("\n").join(parts),
        )
    )


def render_details(details: Details, *, inline: bool = False, localizer: Localizer = ENGLISH) -> Markup:
    """Render `details`: scalars as a definition list, each table and chart under an h3 heading.

    Charts are images. An `inline` chart's text can be searched and copied, but it needs inline styles.
    """
    parts = []
    for are_scalars, items in groupby(
        localizer.translate_details(details).items(),
        lambda item: not isinstance(item[1], pd.DataFrame | Chart),
    ):
        html = Markup("\n").join(
            _render_detail(_format_text(title), detail, inline, localizer) for title, detail in items
        )
        parts.append(Markup('<dl class="facts">{}</dl>').format(html) if are_scalars else html)
    return Markup("\n").join(parts)


def _render_detail(title: str, detail: Detail, inline: bool, localizer: Localizer) -> Markup:
    heading = Markup("<h3>{}</h3>").format(title)
    if isinstance(detail, Chart):
        return heading + _render_chart(title, detail, inline, localizer)
    if isinstance(detail, pd.DataFrame):
        return heading + _render_table(title, detail, localizer)
    return Markup("<dt>{}</dt><dd>{}</dd>").format(title, _format_text(detail))


def _render_chart(title: str, chart: Chart, inline: bool, localizer: Localizer) -> Markup:
    svg_text, alt_text = (
        svg(chart, localizer=localizer),
        f"{title}: {localizer.translate(_describe_chart(chart), 'page')}",
    )
    if inline:
        template = Markup('<div class="chart {}" role="img" aria-label="{}">{}</div>')
        image = template.format(chart.kind, alt_text, Markup(_NAMESPACES.sub("", svg_text, count=2)))
    else:
        template = Markup('<img class="chart {}" alt="{}" src="data:image/svg+xml;base64,{}">')
        image = template.format(chart.kind, alt_text, b64encode(svg_text.encode()).decode())
    if chart.kind in ("tree", "scatter"):
        return _SCROLL_CONTAINER.format(title, image)
    return image + Markup("<details><summary>{}</summary>{}</details>").format(
        localizer.translate("The numbers", "page"), _render_table(title, chart.table, localizer)
    )


def _describe_chart(chart: Chart) -> str:
    if chart.kind == "tree":
        return f"a tree with {sum(node.is_leaf for node in traverse_preorder(chart))} leaves"
    group_suffix = f", by {chart.group}" if chart.group else ""
    return replace_control_characters(f"a {chart.kind} chart of {chart.y} against {chart.x}{group_suffix}")


def _render_table(title: str, table: pd.DataFrame, localizer: Localizer) -> Markup:
    visible_rows = flatten_labels(table.head(MAX_ROWS))
    css_classes = [
        "number" if pd.api.types.is_numeric_dtype(kind) else "text" for kind in visible_rows.dtypes
    ]

    def render_row(tag: str, cells: tuple[object, ...]) -> Markup:
        cell = Markup('<{0} class="{1}">{2}</{0}>')
        tagged = (
            cell.format(tag, kind, _format_text(value))
            for kind, value in zip(css_classes, cells, strict=True)
        )
        return Markup("<tr>{}</tr>\n").format(Markup().join(tagged))

    body = Markup().join(render_row("td", cells) for cells in visible_rows.itertuples(index=False, name=None))
    table_html = Markup("<table><thead>{}</thead><tbody>{}</tbody></table>").format(
        render_row("th", tuple(visible_rows)), body
    )
    note = Markup('<p class="note">{}</p>').format(
        localizer.translate(f"The first {len(visible_rows):,} of {len(table):,} rows.", "page")
    )
    return _SCROLL_CONTAINER.format(title, table_html) + (note if len(visible_rows) < len(table) else "")


def _format_text(value: object) -> str:
    return replace_control_characters(format_value(value, 4))
