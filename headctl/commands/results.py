"""Print the result of a benchmark or experiment, as tables or as JSON."""

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from headctl.bench.harness.runner import BenchmarkResult

REDIRECTED_OUTPUT_WIDTH = 160  # in columns


def print_result(result: BenchmarkResult, as_json: bool) -> None:
    if as_json:
        print(to_json(result.data, inf_nan_mode="null").decode())
        return
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = REDIRECTED_OUTPUT_WIDTH
    for table in result.tables:
        column_titles = [name.replace("_", " ") for name in table.header]
        rich_table = RichTable(*column_titles, box=box.SIMPLE_HEAD)
        for row in table.rows:
            rich_table.add_row(*map(_format_cell, row))
        console.print(table.title, style="bold")
        console.print(rich_table)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
