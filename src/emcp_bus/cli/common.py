"""The options and the ways of printing that all commands share."""

import errno
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from emcp_bus.errors import BusError
from emcp_bus.wire.visible import visible_json, visible_prose, visible_text

HERE = Path()

Folder = Annotated[
    Path,
    typer.Option(
        "--config", "-c", envvar="EMCP_CONFIG", metavar="DIR", help="The configuration folder."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="For the audit log.")]

one_line = visible_text
"""For text that must not be able to start a line of its own."""


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take a dataclass of options that others share. Typer sees its fields."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    options = [
        option.replace(kind=option.KEYWORD_ONLY)
        for name, each in own.items()
        for option in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [each]
        )
    ]

    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    return run


def parse_time(text: str, option: str) -> float:
    from emcp_bus.control.times import read_time

    try:
        return read_time(text)
    except BusError as error:
        raise typer.BadParameter(error.message, param_hint=option) from None


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def say(
    text: object = "", *, color: str | None = None, bold: bool = False, err: bool = False
) -> None:
    typer.secho(visible_prose(text), fg=color, bold=bold or None, err=err)


def warn(text: object) -> None:
    say(text, color="yellow", err=True)


def print_json(value: Any, *, indent: int = 2) -> None:
    """Numbers stay exact. With `indent=0` the value takes one line."""
    typer.echo(visible_json(value, indent or -1))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, never wrapped or cut, so that ids can be copied and lines searched."""
    from rich.cells import cell_len

    body = [["-" if cell in (None, "") else one_line(cell) for cell in row] for row in rows]
    lines = [[header.upper() for header in headers], *body]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = zip(line, widths, strict=True)
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in cells)
        say("  ".join(padded).rstrip(), bold=number == 0)


def print_rows(
    columns: Sequence[str], rows: Sequence[Sequence[object]], as_json: bool, if_none: str
) -> None:
    if as_json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    elif rows:
        print_table(columns, rows)
    else:
        say(if_none)


def print_diff(lines: Iterable[str]) -> None:
    for line in lines:
        say(f"  {one_line(line)}", color={"+": "green", "-": "red"}.get(line[:1]))


def mute_log(logger: str = "emcp_bus.fabric") -> None:
    """For a command whose report gives each failure: the log would give it a second time."""
    import logging

    logging.getLogger(logger).addHandler(logging.NullHandler())


def print_error(error: BusError) -> None:
    say(f"error: {error.message}", color="red", err=True)
    if error.advice:
        say(error.advice, err=True)


@contextmanager
def errors_reported() -> Iterator[None]:
    """Turns a mistake of the user's into a message and exit status 1."""
    try:
        yield
    except (BusError, OSError, UnicodeEncodeError, ExceptionGroup) as error:
        if (mistake := _as_mistake(error)) is None:
            raise
        print_error(mistake)
        raise typer.Exit(1) from None


def _as_mistake(error: BaseException) -> BusError | None:
    if isinstance(error, ExceptionGroup):
        mistakes = [_as_mistake(member) for member in error.exceptions]
        return mistakes[0] if all(mistakes) else None
    if isinstance(error, OSError) and error.errno != errno.EPIPE:
        return BusError(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    if isinstance(error, UnicodeEncodeError) and error.reason == "surrogates not allowed":
        return BusError("An argument or a variable holds bytes that are not UTF-8.")
    return error if isinstance(error, BusError) else None
