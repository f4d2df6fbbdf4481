"""`emcp journey run` and `emcp journey forget`."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from emcp_bus.agent_runtime import (
    ChannelAdapter,
    ChannelRegistry,
    ChatChannelAdapter,
    IdentityResolver,
    UnsupportedChannelError,
    WebhookChannelAdapter,
)
from emcp_bus.cli.agent_side import AgentSide, GatewayUrl, PlainHttp
from emcp_bus.cli.common import HERE, AsJson, Folder, counted, one_line, say
from emcp_bus.config.base import parse_duration
from emcp_bus.config.state import state_dir
from emcp_bus.orchestrator.cells import DecimalMark
from emcp_bus.orchestrator.settings import JourneySettings
from emcp_bus.orchestrator.subjects import read_subjects
from emcp_bus.profile_intelligence import Pseudonymizer, RuleBasedProfileProvider

app = typer.Typer(help="Run journeys over a file of subjects.")

Subjects = Annotated[Path, typer.Argument(metavar="SUBJECTS", help="A CSV or JSON Lines file.")]
RunName = Annotated[
    str | None,
    typer.Option(
        "--run",
        metavar="NAME",
        help="The same name resumes a run, a new one starts afresh. By default the file's name.",
    ),
]
Checkpoints = Annotated[
    str | None,
    typer.Option(
        envvar="EMCP_CHECKPOINTS",
        metavar="PLACE",
        help="A SQLite file or a postgresql:// URL. By default a file in the state folder.",
    ),
]


@app.command()
def run(
    file: Subjects,
    folder: Folder = HERE,
    url: GatewayUrl = None,
    name: RunName = None,
    channel: Annotated[str, typer.Option(help="chat, or a webhook of journey.yaml.")] = "chat",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the decisions, and dispatch nothing.")
    ] = False,
    concurrency: Annotated[int, typer.Option(min=1, max=256, help="Journeys at a time.")] = 16,
    checkpoints: Checkpoints = None,
    encoding: Annotated[str, typer.Option(help="Of the file.", show_default=False)] = "utf-8-sig",
    decimal_mark: Annotated[
        DecimalMark | None, typer.Option(help="Needed only if a number could be read two ways.")
    ] = None,
    allow_plain_http: PlainHttp = False,
    as_json: AsJson = False,
) -> None:
    """Decide the next best action for each subject, and dispatch it through the gateway.

    Run it again to resume after a crash or an approval: nothing is done twice.
    Exits 1 if a journey failed or has to be tried again.
    """
    side = AgentSide(folder)
    settings, name = side.settings, name or file.stem
    resolver = IdentityResolver(settings.identity)
    subjects = read_subjects(
        file, settings.profiles, resolver, encoding=encoding, decimal_mark=decimal_mark
    )
    # Only now, so that a mistake in a file is reported without waiting for LangGraph to load.
    from emcp_bus.cli.journey_summary import Summary
    from emcp_bus.orchestrator import JourneyOutcome, build_orchestrator, open_storage, run_journeys

    pseudonymizer = Pseudonymizer(side.pseudonym_key())
    profiles = RuleBasedProfileProvider(settings.profiles, subjects, pseudonymizer, file.name)
    dispatcher = side.dispatcher(url, allow_plain_http)
    channels = _channels(settings, channel, as_json)
    summary = Summary(name, list(subjects), settings.profiles.baseline, dry_run)
    with (
        open_storage(_place(checkpoints, folder)) as storage,
        _progress(len(subjects)) as advance,
    ):

        def note(outcome: JourneyOutcome) -> None:
            summary.add(outcome)
            advance()

        orchestrator = build_orchestrator(settings, profiles, dispatcher, storage, channels)
        asyncio.run(
            run_journeys(
                orchestrator,
                subjects,
                channel,
                name,
                note,
                concurrency=concurrency,
                dry_run=dry_run,
            )
        )
    summary.show(as_json)
    if summary.has_trouble:
        raise typer.Exit(1)


def _period(text: str) -> timedelta:
    try:
        return timedelta(seconds=parse_duration(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


@app.command()
def forget(
    folder: Folder = HERE,
    name: Annotated[str | None, typer.Option("--run", metavar="NAME", help="Of this run.")] = None,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Of this subject.")] = None,
    older_than: Annotated[
        timedelta | None,
        typer.Option(parser=_period, metavar="AGE", help="Untouched for this long, such as 30d."),
    ] = None,
    checkpoints: Checkpoints = None,
) -> None:
    """Erase the checkpoints of the journeys that meet all the options given.

    A journey that is forgotten starts afresh if its run is run again. Frequency caps stay.
    """
    if name is None and subject is None and older_than is None:
        raise typer.BadParameter("say which journeys, with --run, --subject or --older-than")
    from emcp_bus.orchestrator import forget_journeys

    count = forget_journeys(
        _place(checkpoints, folder), journey_id=name, subject_id=subject, older_than=older_than
    )
    say(f"Forgot {counted(count, 'journey')}.")


def _place(checkpoints: str | None, folder: Path) -> str | Path:
    return checkpoints or state_dir(folder) / "journeys.db"


def _channels(settings: JourneySettings, wanted: str, as_json: bool) -> ChannelRegistry:
    def show(subject_id: str, text: str) -> None:
        say(one_line(f"to {subject_id}: {text}"), err=as_json)

    # Only the chosen webhook's secret has to be at hand.
    adapters: dict[str, ChannelAdapter] = {"chat": ChatChannelAdapter(show)}
    webhooks = settings.journey.webhooks
    if wanted in webhooks:
        adapters[wanted] = WebhookChannelAdapter(webhooks[wanted])
    elif wanted != "chat":
        known = ", ".join(["chat", *webhooks])
        raise UnsupportedChannelError(
            f"there is no channel {wanted}", f"The channels are: {known}."
        )
    return ChannelRegistry(adapters)


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    ) as progress:
        task = progress.add_task("Journeys", total=total)
        yield lambda: progress.advance(task)
