"""`emcp approvals`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from emcp_bus.cli.common import HERE, AsJson, Folder, Reason, one_line, print_json, say
from emcp_bus.control.times import utc
from emcp_bus.wire.visible import visible_json

if TYPE_CHECKING:
    from emcp_bus.control.approvals import Approval

app = typer.Typer(help="List, grant and deny held calls.")

Id = Annotated[str, typer.Argument(metavar="ID", help="From `emcp approvals list`.")]

_INDENT = 14


@app.command("list")
def list_(
    folder: Folder = HERE,
    everything: Annotated[
        bool, typer.Option("--all", help="Also those that are answered or expired.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show each waiting call exactly as it would run."""
    from emcp_bus.control.approvals import list_approvals
    from emcp_bus.control.stores import store_of

    with store_of(folder) as store:
        approvals = list_approvals(store, pending_only=not everything)
    if as_json:
        print_json(approvals)
        return
    for approval in approvals:
        _show(approval)
    if not approvals:
        say("No call is waiting for approval.")


@app.command()
def grant(approval_id: Id, folder: Folder = HERE, reason: Reason = None) -> None:
    """Let the caller repeat this exact call, once. You count as one approver."""
    from emcp_bus.control import approvals
    from emcp_bus.control.actor import os_user
    from emcp_bus.control.stores import store_of

    with store_of(folder) as store:
        approval = approvals.grant(store, approval_id, os_user(), reason)
    _show(approval)
    if approval.status == "granted":
        say("Granted. The caller can repeat the call, once, until it expires.", color="green")
    else:
        say("Recorded. It still needs a second approver.", color="yellow")


@app.command()
def deny(approval_id: Id, folder: Folder = HERE, reason: Reason = None) -> None:
    """Refuse the call, and its repeats until the request expires."""
    from emcp_bus.control import approvals
    from emcp_bus.control.actor import os_user
    from emcp_bus.control.stores import store_of

    with store_of(folder) as store:
        _show(approvals.deny(store, approval_id, os_user(), reason))
    say("Denied.")


def _show(approval: "Approval") -> None:
    say(f"{approval.id}  {approval.status}", bold=True)
    _line("call", f"{approval.tool} {approval.version} ({approval.risk_tier})")
    _line("client", f"{approval.client_id} ({approval.profile_name}, issuer {approval.issuer})")
    if approval.subject != approval.client_id:
        _value("subject", approval.subject)
    _line("held by", ", ".join(filter(None, (approval.reason, approval.decided_by))))
    _line("expires", utc(approval.expires_at.timestamp()))
    if approval.approver_group or approval.approvers_needed > 1:
        _line(
            "approvers", f"{approval.approvers_needed} of {approval.approver_group or 'any group'}"
        )
    for answer in approval.answers:
        words = ": ".join(filter(None, (answer["approver"], answer["reason"])))
        _line("granted by" if answer["granted"] else "denied by", words)
    for label in ("causes", "uri", "facts"):
        if value := getattr(approval, label):
            _value(label, value)
    if approval.arguments is None:
        _line("arguments", "erased")
    else:
        _value("arguments", approval.arguments)
    say()


def _line(label: str, text: str) -> None:
    say(f"  {label}".ljust(_INDENT) + one_line(text))


def _value(label: str, value: Any) -> None:
    say(f"  {label}".ljust(_INDENT) + visible_json(value).replace("\n", "\n" + " " * _INDENT))
