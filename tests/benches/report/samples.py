"""The benchmark's output, and ratios between its lanes."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

Lanes = dict[str, list[float]]

WORDS = {"postgres": "PostgreSQL", "mariadb": "MariaDB", "sqlite": "SQLite", "http": "axum", "1ms": "1 ms"}


class Results:
    def __init__(self, path: Path) -> None:
        self.rows: dict[str, dict[str, Lanes]] = {}
        for line in map(json.loads, path.read_text().splitlines()):
            self.rows.setdefault(line["row"], {}).setdefault(line["work"], {})[line["lane"]] = line["samples"]

    def section(self, name: str) -> dict[str, dict[str, Lanes]]:
        """A section's rows, under their titles."""
        return {title(row): works for row, works in self.rows.items() if row.startswith(f"{name}/")}


def title(row: str) -> str:
    return ", ".join(WORDS.get(word, word) for word in row.split("/")[1:] if word != "loopback")


@dataclass(frozen=True)
class Ratio:
    """The median and the quartiles of two lanes' ratios, round by round."""

    low: float
    middle: float
    high: float

    @classmethod
    def of(cls, samples: list[float], base: list[float]) -> "Ratio":
        ratios = [a / b for a, b in zip(samples, base, strict=True)]
        return cls(*quantiles(ratios * 2 if len(ratios) == 1 else ratios, method="inclusive"))

    def __str__(self) -> str:
        return f"{self.middle:.2f} ±{(self.high - self.low) / 2:.2f}"


def ratio(lanes: Lanes, lane: str, base: str) -> str:
    return str(Ratio.of(lanes[lane], lanes[base])) if lane in lanes and base in lanes else ""


def typical(lanes: Lanes, lane: str, digits: int = 0) -> str:
    return f"{median(lanes[lane]):,.{digits}f}" if lane in lanes else ""
