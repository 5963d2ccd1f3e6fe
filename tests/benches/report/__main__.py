"""Turns the benchmark's samples into tables: report RESULTS [--page PAGE].

With a page, it rewrites the tables between that page's markers, and draws the chart beside it.
"""

import argparse
import re
from pathlib import Path

import chart
import tables
from samples import Results

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("results", type=Path)
parser.add_argument("--page", type=Path)
arguments = parser.parse_args()

results = Results(arguments.results)
sections = {name: table for name, build in tables.ALL.items() if (table := build(results))}
if arguments.page is None:
    print("\n\n".join(f"{name}\n{table}" for name, table in sections.items()))
else:
    page: str = arguments.page.read_text()
    marked = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    arguments.page.write_text(marked.sub(lambda found: f"{found[1]}{sections[found[2]]}\n{found[3]}", page))
    arguments.page.with_suffix(".svg").write_text(chart.draw(results))
