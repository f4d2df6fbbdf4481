"""Streams of changes: `subscriptions/listen`, and what the legacy GET stream is made of."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from emcp_bus.config.capabilities import Kind
from emcp_bus.enforcement.enforcer import Enforcer
from emcp_bus.enforcement.result_filters import redactor_for
from emcp_bus.fabric.changes import ACKNOWLEDGED, RESOURCE_UPDATED
from emcp_bus.fabric.messages import as_object
from emcp_bus.gateway.authentication import Authentication
from emcp_bus.gateway.denials import denial_error
from emcp_bus.gateway.exchange import refusal
from emcp_bus.gateway.feeds import Feed
from emcp_bus.gateway.lists import Lists
from emcp_bus.gateway.params import uri_in
from emcp_bus.gateway.reach import count_request, record_access, route_to
from emcp_bus.gateway.reply import Reply
from emcp_bus.gateway.request import Request, invalid_params
from emcp_bus.gateway.results import neutral_notice, result_of
from emcp_bus.gateway.streams import Streams
from emcp_bus.identity.caller import Caller
from emcp_bus.pdp.decision import Decision, Outcome
from emcp_bus.wire.json import Result
from emcp_bus.wire.revisions import META_SUBSCRIPTION_ID

MAX_URIS = 100
ALL_KINDS: tuple[Kind, ...] = ("tool", "prompt", "resource")

_BACKEND_PATIENCE = 3.0


class Listener:
    def __init__(
        self,
        enforcer: Enforcer,
        lists: Lists,
        caller: Caller,
        client_capabilities: dict[str, Any],
        reply: Reply,
        kinds: Iterable[Kind],
    ) -> None:
        self.meta: dict[str, Any] = {}
        """Goes into each notification."""
        self._enforcer = enforcer
        self._lists = lists
        self._caller = caller
        self._client_capabilities = client_capabilities
        self._reply = reply
        self._menu = enforcer.snapshot.menu_for(caller)
        self._seen = {kind: lists.contents(caller, kind) for kind in kinds}
        self._uris: list[str] = []
        self._feeds: dict[str, Feed] = {}
        self._is_open = asyncio.Event()
        self._is_closed = False

    async def subscribe_to(self, uris: Iterable[str]) -> list[str]:
        """From now on, to these resources alone. Returns those that are honoured."""
        self._uris = list(uris)
        self._arrange_feeds()
        with suppress(TimeoutError):
            async with asyncio.timeout(_BACKEND_PATIENCE):
                for feed in list(self._feeds.values()):
                    await feed.has_asked.wait()
        return [
            spelling
            for feed in self._feeds.values()
            for uri, spelling in feed.uris.items()
            if uri not in feed.refused
        ]

    async def review(self) -> None:
        self._is_open.set()
        menu = self._enforcer.snapshot.menu_for(self._caller)
        if menu is self._menu:
            return
        self._menu = menu
        self._arrange_feeds()
        for kind, seen in self._seen.items():
            self._seen[kind] = self._lists.contents(self._caller, kind)
            if self._seen[kind] != seen:
                await self.notify(f"notifications/{kind}s/list_changed", {})

    async def notify(self, method: str, params: dict[str, Any]) -> None:
        if meta := as_object(params.get("_meta")) | self.meta:
            params = {**params, "_meta": meta}
        await self._reply.send({"method": method, "params": params})

    def close(self) -> None:
        self._is_closed = True
        self._arrange_feeds()

    def _arrange_feeds(self) -> None:
        wanted: dict[str, dict[str, str]] = {}
        menu = self._enforcer.snapshot.menu_for(self._caller)
        for spelling in () if self._is_closed else self._uris:
            if (located := menu.locate(spelling)) is not None:
                backend = menu.by_name[located.name].capability.backend
                wanted.setdefault(backend, {})[located.uri] = spelling
        for backend in self._feeds.keys() - wanted:
            self._feeds.pop(backend).close()
        for backend, uris in wanted.items():
            feed = self._feeds.get(backend)
            if feed is None or feed.uris != uris:
                route = partial(
                    route_to, self._enforcer, backend, self._caller, self._client_capabilities
                )
                self._feeds[backend] = Feed(
                    uris, route, partial(self._pass_on, backend, uris), feed
                )

    async def _pass_on(self, backend: str, uris: dict[str, str], update: dict[str, Any]) -> None:
        """An update may name a part of the resource, which the caller need not be entitled to."""
        await self._is_open.wait()
        snapshot = self._enforcer.snapshot
        menu, registration = snapshot.menu_for(self._caller), snapshot.registration(self._caller)
        located = menu.locate(update["uri"])
        if located is None or registration is None or not located.uri.startswith(tuple(uris)):
            return
        manifest = menu.by_name[located.name].capability.manifest
        if manifest.backend.service == backend:
            shown = neutral_notice(update, redactor_for(registration[1], manifest))
            if located.uri in uris:
                shown["uri"] = uris[located.uri]
            await self.notify(RESOURCE_UPDATED, shown)


class Subscriptions:
    def __init__(
        self, enforcer: Enforcer, authentication: Authentication, lists: Lists, streams: Streams
    ) -> None:
        self._enforcer = enforcer
        self._authentication = authentication
        self._lists = lists
        self._streams = streams

    async def listen(self, request: Request) -> Result:
        wanted = request.object_param("notifications")
        uris = wanted.get("resourceSubscriptions") or []
        if type(uris) is not list or len(uris) > MAX_URIS:
            raise invalid_params(f"resourceSubscriptions must list at most {MAX_URIS} URIs")
        kinds = [kind for kind in ALL_KINDS if wanted.get(f"{kind}sListChanged") is True]
        await count_request(self._enforcer, request.caller)
        entitled = [uri for uri in map(uri_in, uris) if self.may_subscribe(request, uri)]
        honoured: dict[str, Any] = {f"{kind}sListChanged": True for kind in kinds}
        caller, reply = request.caller, request.reply
        with self.listener(caller, request.capabilities, reply, kinds) as listener:
            listener.meta = {META_SUBSCRIPTION_ID: request.id}
            with request.interruption:
                if subscribed := await listener.subscribe_to(entitled):
                    honoured["resourceSubscriptions"] = subscribed
                await listener.notify(ACKNOWLEDGED, {"notifications": honoured})
                await self._streams.watch(caller, reply, listener.review)
        return result_of(_meta=listener.meta)

    def may_subscribe(self, request: Request, uri: str) -> bool:
        menu = self._enforcer.snapshot.menu_for(request.caller)
        located = menu.locate(uri)
        found = None if located is None else menu.by_name[located.name].capability
        record_access(self._enforcer, request, "subscription_requested", uri, found)
        return found is not None

    @contextmanager
    def listener(
        self,
        caller: Caller,
        client_capabilities: dict[str, Any],
        reply: Reply,
        kinds: Iterable[Kind],
    ) -> Iterator[Listener]:
        if not reply.can_stream:
            raise refusal(406, "Accept must allow text/event-stream")
        if reason := self._authentication.bar_on(caller):
            raise denial_error(Decision(Outcome.DENY, reason), status=403)
        limits = self._enforcer.snapshot.configuration.bus.limits
        with self._streams.room_to_listen(caller, limits.in_flight):
            listener = Listener(
                self._enforcer, self._lists, caller, client_capabilities, reply, kinds
            )
            try:
                yield listener
            finally:
                listener.close()
