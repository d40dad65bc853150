"""The manual's table of pairs. To rewrite it: python -m tests.projection.test_pair_table"""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from jaxmirror.projection.region import Region
from tests.catalogue import GEOMETRIES, SETS, SQUARE

PAGE = Path(__file__).parents[2] / "docs" / "sets.md"
TABLE = re.compile(r"(?<=<!-- pairs -->\n).*?(?=<!-- end of pairs -->)", re.DOTALL)
LABELS = {
    "diagonal": "diagonal `Mahalanobis`",
    "group-net": "`ElasticNet` with an axis",
    "l1-rows": "`L1Ball` with an axis",
    "l2-columns": "`L2Ball` with an axis",
    "potential": "`from_potential`",
    "whole": "`None`",
    "capped": "`Simplex` with a floor or caps",
    "own": "`from_projection`",
}


def labelled(cases):
    return {LABELS.get(key, f"`{type(case[0]).__name__}`"): case[0] for key, case in cases.items()}


def region(geometry, constraint):
    """Slices are compared along axes that are counted from the end."""
    parts = (geometry, constraint)
    return Region(*(p.staged(np.zeros(SQUARE)) if hasattr(p, "axis") else p for p in parts))


def table():
    sets, columns = labelled(SETS), defaultdict(list)
    for label, geometry in labelled(GEOMETRIES).items():
        cells = tuple(region(geometry, K).route().algorithm.value for K in sets.values())
        columns[cells].append(label)
    rows = [
        ["set", *map(", ".join, columns.values())],
        ["---"] * (1 + len(columns)),
        *zip(sets, *columns, strict=True),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def test_the_manual_s_table_of_pairs_is_current():
    assert TABLE.search(PAGE.read_text("utf-8")).group() == table(), __doc__


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text("utf-8")), "utf-8")
