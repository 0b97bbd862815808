"""Translates finished details, so that plugins and stored runs need only English.

The catalog is `locale/details.LANGUAGE.po`. An entry without a context translates titles and column names,
in any letter case. Otherwise its context is "value" for single values, "page" for the renderer's own text,
or the name of the column whose cells it translates. A `{placeholder}` matches any text and keeps it; the
one named `{heading}` is translated in turn.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache, partial

import pandas as pd

from eduwatch.api.details import Chart, Detail, Details, flatten_labels
from eduwatch.i18n import LOCALE_DIRECTORY, SOURCE_LANGUAGE

_HEADING_CONTEXT, _PHRASE_SEPARATOR = "", "; "
# Longer text is data, and matching it against several placeholders could take quadratic time.
_MAX_PHRASE_LENGTH = 300


@dataclass(frozen=True)
class Localizer:
    """Translates into `language`, except the input's own column and class `names`, and its `categories`."""

    language: str = SOURCE_LANGUAGE
    names: Collection[str] = ()
    categories: Collection[str] = ()  # These occur only in cells.

    def translate(self, text: str, context: str = _HEADING_CONTEXT) -> str:
        """Return the translation of `text` in `context`, or `text` if there is none."""
        if text in self.names or len(text) > _MAX_PHRASE_LENGTH:
            return text
        for pattern, template in _load_catalog(self.language).get(context, ()):
            if match := pattern.fullmatch(text):
                values = match.groupdict()
                return template.format(
                    **values | {"heading": self.translate(values["heading"])}
                    if "heading" in values
                    else values
                )
        return text

    def translate_details(self, details: Details) -> Details:
        """Return `details` with translated titles, values, tables and charts."""
        if self.language == SOURCE_LANGUAGE:
            return details
        # A title is never the user's text, even where a column has the same name.
        translate_title = Localizer(self.language).translate
        return {translate_title(title): self._translate_detail(detail) for title, detail in details.items()}

    def translate_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with translated column names, and cells where the catalog covers the column."""
        table = flatten_labels(table).copy()
        for index, name in enumerate(table.columns):
            if name and name in _load_catalog(self.language) and name not in self.names:
                translate_cell = cache(partial(self._translate_cell, name))
                table.isetitem(index, table.iloc[:, index].map(translate_cell).array)
        return table.rename(columns=self.translate)

    def _translate_cell(self, column: str, cell: object) -> object:
        if not isinstance(cell, str) or cell in self.categories:
            return cell
        return _PHRASE_SEPARATOR.join(
            self.translate(phrase, column) for phrase in cell.split(_PHRASE_SEPARATOR)
        )

    def _translate_detail(self, detail: Detail) -> Detail:
        if isinstance(detail, pd.DataFrame):
            return self.translate_table(detail)
        if isinstance(detail, Chart):
            return replace(
                detail,
                table=self.translate_table(detail.table),
                x=self.translate(detail.x),
                y=self.translate(detail.y),
                group=detail.group and self.translate(detail.group),
                markers={self.translate(label): values for label, values in detail.markers.items()},
            )
        return self.translate(detail, "value") if isinstance(detail, str) else detail


ENGLISH = Localizer()


@cache
def _load_catalog(language: str) -> dict[str, list[tuple[re.Pattern[str], str]]]:
    """Return the patterns and translations of `language` by context, the most literal text first."""
    if language == SOURCE_LANGUAGE:
        return {}
    from babel.messages.pofile import read_po

    with (LOCALE_DIRECTORY / f"details.{language}.po").open("rb") as file:
        messages = [message for message in read_po(file, abort_invalid=True) if message.id]
    catalog = defaultdict(list)
    for message in sorted(messages, key=lambda message: -len(re.sub(r"{\w+}", "", str(message.id)))):
        pattern = re.sub(r"\\{(\w+)\\}", r"(?P<\1>.+)", re.escape(str(message.id)))
        flags = re.NOFLAG if message.context else re.IGNORECASE
        catalog[message.context or _HEADING_CONTEXT].append((re.compile(pattern, flags), str(message.string)))
    return dict(catalog)
