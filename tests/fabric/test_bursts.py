"""A backend that says much at once must not keep a worker from its other calls."""

import asyncio
import ssl
from collections import Counter

import trustme

from emcp_bus.fabric.inbox import Inbox
from emcp_bus.wire.json import encode
from tests.support.fabrics import streamed

NOTICES = 30_000


async def test_others_get_turns_during_a_burst_of_notifications(
    through, scripted, tmp_path, monkeypatch
):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(context)
    notice = b"data: %b\n\n" % encode({"method": "notifications/progress", "params": {}})
    turn, read_in_turn = 0, Counter()
    monkeypatch.setattr(Inbox, "receive", lambda *_: read_in_turn.update([turn]))

    def answer(request, message):
        return streamed(request, notice * NOTICES, {"id": message["id"], "result": {}})

    server = await scripted(answer, ssl_context=context)
    backend = through(url=server.url, ca_file=str(tmp_path / "ca.pem"))
    call = asyncio.create_task(backend.call("t"))
    while not call.done():
        turn += 1
        await asyncio.sleep(0)

    await call
    assert read_in_turn.total() == NOTICES
    assert max(read_in_turn.values()) < NOTICES / 10
