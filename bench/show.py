"""A benchmark's result as Markdown tables, and start-up times as a chart."""

from typing import Any
from xml.sax.saxutils import escape

LABEL_WIDTH, BAR_WIDTH, VALUE_WIDTH, ROW_HEIGHT, MARGIN = 270, 360, 70, 26, 12
OURS, THEIRS = "#1a7f64", "#8c959f"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def verdict(figure: dict[str, Any]) -> str:
    return "" if figure["met"] is None else f"at most {figure['at_most']:,}: {'met' if figure['met'] else '**missed**'}"


def tables(result: dict[str, Any]) -> str:
    lines = ["| Path | Samples | p50, ms | p99, ms |", "|---|---|---|---|"]
    for name, path in result["paths"].items():
        lines.append(f"| {name} | {path['count']} | {number(path['p50_ms'])} | {number(path['p99_ms'])} |")
    lines += ["", "| Measure | Result | Target |", "|---|---|---|"]
    for each in result["figures"]:
        lines.append(f"| {each['measure']} | {number(each['value'])} {each['unit']} | {verdict(each)} |")
    return "\n".join(lines)


def chart(bars: list[tuple[str, float, bool]]) -> str:
    """An SVG of (label, milliseconds, is ours). It has its own background, to read well on any page."""
    width, height = LABEL_WIDTH + BAR_WIDTH + VALUE_WIDTH, ROW_HEIGHT * len(bars) + 2 * MARGIN
    longest = max(milliseconds for _, milliseconds, _ in bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        'font-size="14">',
        f'<rect width="{width}" height="{height}" rx="6" fill="white"/>',
    ]
    for row, (label, milliseconds, is_ours) in enumerate(bars):
        top, length = MARGIN + row * ROW_HEIGHT, BAR_WIDTH * milliseconds / longest
        parts += [
            f'<text x="{LABEL_WIDTH - 8}" y="{top + 18}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{top + 4}" width="{length:.0f}" height="18" '
            f'fill="{OURS if is_ours else THEIRS}"/>',
            f'<text x="{LABEL_WIDTH + length + 6:.0f}" y="{top + 18}">{milliseconds:.0f} ms</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
