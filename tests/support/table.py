"""Prints Markdown tables a row at a time, since a row can take minutes."""


class Table:
    def __init__(self, widths):
        """`widths` maps each column's heading to the width of its cells."""
        self.widths = [max(width, len(heading)) for heading, width in widths.items()]
        print()
        self.row(*widths)
        self.row(*("-" * width for width in self.widths))

    def row(self, *cells):
        """Missing cells are left empty."""
        padded = [*map(str, cells), *[""] * (len(self.widths) - len(cells))]
        line = " | ".join(cell.ljust(width) for cell, width in zip(padded, self.widths, strict=True))
        print(f"| {line} |", flush=True)
