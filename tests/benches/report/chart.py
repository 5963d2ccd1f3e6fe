"""idem's time as a share of the hand-written transaction's, as SVG."""

from samples import Ratio, Results

LEFT, TOP, LINE, SCALE = 190, 64, 30, 400
WORKS = [("first", "First run", "#1d4ed8"), ("replay", "Replay", "#d97706")]


def draw(results: Results) -> str:
    rows = results.section("calls")
    bottom = TOP + LINE * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {bottom + 30}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="22" font-size="15">idem\'s time ÷ the hand-written transaction\'s (less is faster)</text>',
    ]
    for tick in [0, 0.25, 0.5, 0.75, 1, 1.25]:
        x, colour = LEFT + tick * SCALE, "#111" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x} {TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{tick}</text>')
    for index, (_, name, colour) in enumerate(WORKS):
        parts.append(f'<text x="{LEFT + 90 * index}" y="46" fill="{colour}">■ {name}</text>')
    for line, (name, works) in enumerate(rows.items()):
        parts.append(f'<text x="{LEFT - 8}" y="{TOP + LINE * line + 15}" text-anchor="end">{name}</text>')
        for index, (work, _, colour) in enumerate(WORKS):
            parts.append(
                bar(
                    Ratio.of(works[work]["idem"], works[work]["hand"]), TOP + LINE * line + 12 * index, colour
                )
            )
    return "\n".join([*parts, "</svg>\n"])


def bar(ratio: Ratio, y: int, colour: str) -> str:
    """The line spans the quartiles."""
    low, high = (LEFT + round(quartile * SCALE) for quartile in [ratio.low, ratio.high])
    return (
        f'<rect x="{LEFT}" y="{y}" width="{round(ratio.middle * SCALE)}" height="11" fill="{colour}"/>'
        f'<path d="M{low} {y + 5.5}H{high}" stroke="#111"/>'
        f'<text x="{high + 4}" y="{y + 9}" font-size="10">{ratio.middle:.2f}</text>'
    )
