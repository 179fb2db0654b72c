"""Linear assignment, by the Hungarian method in its shortest augmenting path form."""

import math
from collections import defaultdict
from collections.abc import Sequence


def solve_assignment(costs: Sequence[Sequence[float]]) -> dict[int, int]:
    """Return {row: column} for the pairs of least total cost, with each index used at most once.

    `costs` is row × column. A row may stay unassigned at no cost, so every pair's cost is negative.
    """
    best_columns = {}
    for row, row_costs in enumerate(costs):
        min_cost = min(row_costs, default=0.0)
        if min_cost < 0:
            best_columns[row] = row_costs.index(min_cost)
    if len(set(best_columns.values())) == len(best_columns):  # no two rows compete
        return best_columns

    matching = _Matching()
    for row in best_columns:
        row_edges = {column: cost for column, cost in enumerate(costs[row]) if cost < 0}
        # A negative column of its own stands for leaving the row unassigned.
        matching.add_row(row, row_edges | {-1 - row: 0.0})
    return {row: column for row, column in matching.columns.items() if column >= 0}


class _Matching:
    """A matching of minimum cost, for the rows that have been added."""

    def __init__(self) -> None:
        self.columns: dict[int, int] = {}  # by row
        self._rows: dict[int, int] = {}  # by column
        self._edges: dict[int, dict[int, float]] = {}  # by row: the cost of each feasible column
        self._potentials: defaultdict[int, float] = defaultdict(float)  # by column

    def add_row(self, new_row: int, edges: dict[int, float]) -> None:
        """Match `new_row`, and move each row on the shortest augmenting path to its next column."""
        self._edges[new_row] = edges
        column, previous_rows = self._find_shortest_path(new_row)
        while True:
            row = previous_rows[column]
            released_column = self.columns.get(row)
            self.columns[row] = column
            self._rows[column] = row
            if released_column is None:
                return
            column = released_column

    def _find_shortest_path(self, row: int) -> tuple[int, dict[int, int]]:
        """Run Dijkstra's algorithm from `row` to a free column, and update the potentials.

        Return that column, and the row from which each column was reached.
        """
        potentials = self._potentials
        previous_rows: dict[int, int] = {}
        open_distances: dict[int, float] = {}
        final_distances: dict[int, float] = {}
        row_distance = 0.0
        while True:
            for column, cost in self._edges[row].items():
                distance = row_distance + cost - potentials[column]
                is_shorter = distance < open_distances.get(column, math.inf)
                if is_shorter and column not in final_distances:
                    open_distances[column] = distance
                    previous_rows[column] = row
            nearest_column = min(open_distances, key=open_distances.__getitem__)
            path_length = open_distances.pop(nearest_column)
            final_distances[nearest_column] = path_length
            if nearest_column not in self._rows:
                break
            row = self._rows[nearest_column]
            matched_cost = self._edges[row][nearest_column] - potentials[nearest_column]
            row_distance = path_length - matched_cost
        for column, distance in final_distances.items():
            potentials[column] += distance - path_length
        return nearest_column, previous_rows
