"""`emcp doctor`."""

import io
import select
import sys
from contextlib import suppress
from typing import Annotated

import typer

from emcp_bus.cli.common import HERE, AsJson, Folder, mute_log, one_line, print_json, say, warn
from emcp_bus.errors import BusError

_COLORS = {"ok": "green", "warn": "yellow", "fail": "red"}
_MAX_INPUT = 256 * 1024
_PATIENCE = 5.0


def doctor(
    folder: Folder = HERE,
    ask_for_token: Annotated[
        bool, typer.Option("--token", help="Insist on a token: ask for it, or wait for the pipe.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Try the store and each issuer, credential and backend. No tool is called.

    With an access token on standard input, also say whether it would be accepted, and if not, why.
    """
    import asyncio

    from emcp_bus.control.doctor import examine

    mute_log("emcp_bus")
    token = _read_token(ask_for_token)
    if ask_for_token and not token:
        raise BusError("there is no token on standard input")
    findings = asyncio.run(examine(folder, token))
    if as_json:
        print_json(findings)
    else:
        for finding in findings:
            line = f"{finding.status:<5} {finding.subject}: {finding.detail}"
            say(one_line(line), color=_COLORS[finding.status])
            if finding.advice:
                say(f"      {one_line(finding.advice)}")
    if any(finding.status == "fail" for finding in findings):
        raise typer.Exit(1)


def _read_token(insist: bool) -> str | None:
    if sys.stdin is None:
        return None
    if sys.stdin.isatty():
        return str(typer.prompt("Token", hide_input=True, err=True)) if insist else None
    # A job runner may leave a pipe open that nothing will ever write to.
    with suppress(io.UnsupportedOperation):
        if not insist and not select.select([sys.stdin], [], [], _PATIENCE)[0]:
            warn("No token came on standard input; --token waits for one.")
            return None
    try:
        return sys.stdin.buffer.read(_MAX_INPUT).decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise BusError("the token on standard input is not UTF-8 text") from None
