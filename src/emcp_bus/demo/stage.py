"""What a step of the tour is played with: real calls, shown, and held to what was promised."""

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from emcp_bus.cli.common import one_line
from emcp_bus.demo.client import Json, Reply
from emcp_bus.demo.company import Company
from emcp_bus.errors import BusError

MARKS = {"OK": ("allowed", "green"), "REQUIRE_APPROVAL": ("held", "yellow")}
REFUSED = ("denied", "red")
INDENT = 4


class Stage:
    def __init__(self, company: Company, console: Console) -> None:
        self.company = company
        self.console = console

    def heading(self, text: str) -> None:
        self.console.print()
        self.console.print(Text(text, "bold"))

    def row(self, label: str, style: str, *parts: str | tuple[str, str], width: int = 7) -> None:
        """A label in the margin, and text that wraps beside it."""
        grid = Table.grid(padding=(0, 1))
        grid.add_column(width=width, style=style, no_wrap=True)
        grid.add_column(overflow="fold")
        grid.add_row(Text(label), Text.assemble(*parts))
        # A table pads each line to its width.
        for segments in self.console.render_lines(Padding.indent(grid, INDENT), pad=False):
            line = Text.assemble(*((each.text, each.style or "") for each in segments))
            line.rstrip()
            self.console.print(line)

    def note(self, text: str) -> None:
        self.row("", "", (one_line(text), "dim"))

    def expect(self, holds: object, promise: str) -> None:
        if not holds:
            raise BusError(
                f"The tour did not go as told: {promise}.",
                f"The bus printed:\n{self.company.process.output[-2000:]}",
            )

    def call(self, client: str, tool: str, arguments: Json, expect: str = "OK") -> Reply:
        reply = self.company.call(client, tool, arguments)
        self.expect(reply.verdict == expect, f"{tool} should give {expect}, but gave {reply}")
        outcome, _, reason = reply.verdict.partition(":")
        label, color = MARKS.get(outcome, REFUSED)
        why = "" if reply.ok else f"  {reason or outcome}"
        self.row(label, f"bold {color}", (tool, "cyan"), f"({_values_of(arguments)})", (why, color))
        return reply

    def operator(self, *arguments: str) -> str:
        """Runs a command as the person in charge of the bus."""
        output = self.company.emcp(*arguments).stdout.strip()
        self.row("person", "bold magenta", f"$ emcp {' '.join(arguments)}")
        return output


def _values_of(value: object) -> str:
    return (
        ", ".join(map(_values_of, value.values())) if isinstance(value, dict) else one_line(value)
    )
