"""Tables of figures, their targets, and their Markdown."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Figure:
    value: float
    unit: str
    remark: str = ""
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        text = _quantity(self.value, self.unit) + (f" ({self.remark})" if self.remark else "")
        if self.target:
            text += f" ({self.target}: {'met' if self.met else '**missed**'})"
        return text


@dataclass
class Table:
    """A figure for each measure (a row) and workload (a column)."""

    title: str
    note: str
    rows: dict[str, dict[str, Figure]] = field(default_factory=dict)

    def add(
        self,
        row: str,
        column: str,
        value: float,
        unit: str = "",
        *,
        remark: str = "",
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        target, met = "", None
        if at_least is not None:
            target, met = f"≥ {_quantity(at_least, unit)}", bool(value >= at_least)
        elif at_most is not None:
            target, met = f"≤ {_quantity(at_most, unit)}", bool(value <= at_most)
        self.rows.setdefault(row, {})[column] = Figure(float(value), unit, remark, target, met)

    def markdown(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        lines = [["", *columns], ["---"] * (len(columns) + 1)]
        for name, row in self.rows.items():
            lines.append([name, *(str(row.get(column, "")) for column in columns)])
        grid = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
        return f"### {self.title}\n\n{self.note}\n\n{grid}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _quantity(value: float, unit: str) -> str:
    if unit == "x":
        return f"{number(value)}\N{MULTIPLICATION SIGN}"
    return number(value) + (unit if unit in ("", "%") else f" {unit}")
