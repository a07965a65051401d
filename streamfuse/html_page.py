"""Parts of a report: one HTML page that needs no other file, no script and no network."""

import re
from collections.abc import Iterable, Sequence
from html import escape

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; media-src data:; img-src data:">
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2rem 0 .4rem; font-size: 1.2rem }
p { overflow-wrap: anywhere }
section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #8884 }
th:first-child, .text :is(th, td) { text-align: left }
tbody th { font-weight: normal; white-space: nowrap }
.matrix :is(td, thead th) { padding: 0; text-align: center; font-weight: normal }
.matrix td { min-width: 2.2em; height: 2.2em; border: 1px solid #8883 }
.matrix :is(th, thead th) { border: 0; vertical-align: bottom; padding-block: 0 }
.matrix tbody th { text-align: right; vertical-align: middle }
.matrix span { writing-mode: vertical-rl; rotate: 180deg; padding-top: .5em; white-space: nowrap }
.dense { font-size: 11px } .dense td { min-width: 1.7em; height: 1.7em }
audio { display: block; height: 2.2rem }
img { width: 100% }
/* On a narrow screen each row is a block, and each cell carries its column's name. */
@media screen and (max-width: 48rem) {
  table, tbody { display: block }
  thead, td:empty { display: none }
  tr { display: flex; flex-wrap: wrap; gap: .1rem .4rem; padding: .4rem 0;
    border-bottom: 1px solid #8884 }
  table[class] tbody :is(th, td) { min-width: 0; height: auto; padding: 0 .25rem; border: 0;
    text-align: left; white-space: normal; overflow-wrap: anywhere }
  table[class] tbody th { flex: 100%; font-weight: 600 }
  td::before { content: attr(data-column) " "; opacity: .7; font-size: .85em }
  .dense { font-size: inherit }
  audio { max-width: 100% }
}
</style>
"""
BLUE, RED = "49 130 206", "229 62 62"


def render_page(title: str, parts: Iterable[str]) -> bytes:
    """`parts` are HTML."""
    heading = f"<title>{escape(title)}</title><h1>{escape(title)}</h1>"
    return "\n".join([_HEAD, heading, *parts]).encode(errors="replace")


def render_paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>" if text else ""


def render_section(title: str, caption: str, content: str) -> str:
    """`content` is HTML."""
    return f"<h2>{escape(title)}</h2>{render_paragraph(caption)}<section>{content}</section>"


def render_table(header: Iterable[str], rows: Iterable[str], style: str = "") -> str:
    """`rows` are HTML cells. Style `text` aligns left, and `matrix` turns the header upright."""
    names = list(map(escape, header))
    head = "".join(f'<th scope="col"><span>{name}</span></th>' for name in names)
    body = "\n".join(f"<tr>{_add_column_names(row, names)}</tr>" for row in rows)
    return f'<table class="{style}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def _add_column_names(row: str, escaped_names: Sequence[str]) -> str:
    names = iter(escaped_names[1:])  # the first cell is a heading

    def add_name(match: re.Match[str]) -> str:
        name = next(names)
        return match[0] if match[1] else f'<td data-column="{name}"'

    return re.sub("<td(></td>)?", add_name, row)


def render_cells(texts: Sequence[str]) -> str:
    """The first is the row's heading."""
    data_cells = "".join(f"<td>{escape(text)}</td>" for text in texts[1:])
    return f'<th scope="row">{escape(texts[0])}</th>{data_cells}'


def render_shaded_cell(count: int, total_count: int, colour: str = BLUE, tooltip: str = "") -> str:
    if not count:
        return "<td></td>"
    style = f"background:rgb({colour}/{0.12 + 0.6 * count / total_count:.2f})"
    return f'<td title="{escape(tooltip)}" style="{style}">{count}</td>'
