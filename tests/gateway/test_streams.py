"""Streams of changes, and when they end."""

from tests.gateway.rig import Legacy, Modern, verdict
from tests.support import wait_until

SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"
CHATTY = {"before": [{"progress": 1}], "wait": ""}


def listen(caller, **wanted):
    stream = caller.request("subscriptions/listen", {"notifications": wanted})
    acknowledged = stream.next()
    assert acknowledged["method"] == "notifications/subscriptions/acknowledged"
    assert acknowledged["params"]["_meta"] == {SUBSCRIPTION_ID: 1}
    return stream, acknowledged["params"]["notifications"]


def streams_of(bus, client, **token):
    """One of each kind: modern, legacy, and that of a call. Each worker has one or more."""
    modern, legacy = Modern(bus, client, **token), Legacy(bus, client, **token)
    call = legacy.call("shop.read", CHATTY, worker=0, _meta={"progressToken": 1})
    call.next()
    return listen(modern, toolsListChanged=True)[0], legacy.listen(worker=1), call


def assert_all_end(bus, streams, reason):
    modern, legacy, call = streams
    assert modern.last()["result"]["_meta"][SUBSCRIPTION_ID] == 1
    assert legacy.all() == []
    assert call.last()["error"]["data"]["reason_code"] == reason
    wait_until(lambda: bus.puppet.waiting == 0, "the backend's call to end")


def test_only_those_whose_menu_changes_are_told(bus, modern, legacy):
    tools, _ = listen(modern, toolsListChanged=True, promptsListChanged=True)
    old = legacy.listen()
    prompts, _ = listen(Modern(bus, subject="unaffected"), promptsListChanged=True)
    narrow, _ = listen(Modern(bus, "narrow", subject="unaffected"), toolsListChanged=True)

    bus.emcp("revoke", "tool", "shop.spare")

    assert tools.next() == {
        "jsonrpc": "2.0",
        "method": "notifications/tools/list_changed",
        "params": {"_meta": {SUBSCRIPTION_ID: 1}},
    }
    assert old.next()["method"] == "notifications/tools/list_changed"
    bus.emcp("revoke", "subject", "unaffected")
    assert [verdict(message) for message in prompts.all() + narrow.all()] == ["OK", "OK"]
    tools.drop()
    old.drop()


def test_streams_end_when_their_client_is_revoked(bus):
    streams = streams_of(bus, "doomed")
    bus.emcp("revoke", "client", "doomed")
    assert_all_end(bus, streams, "CLIENT_REVOKED")
    assert Legacy(bus, "doomed").listen().status == 403


def test_streams_end_when_their_token_expires(bus):
    with bus.clock.stopped() as short_lived:
        streams = streams_of(bus, "agent", claims=short_lived)
    assert_all_end(bus, streams, "UNAUTHENTICATED")


def test_a_subscription_is_honoured_only_for_what_is_on_the_menu(bus, modern, legacy):
    uris = ["shop://pages/%31", "shop://pages/secret", "other://thing"]
    stream, honoured = listen(modern, resourceSubscriptions=uris)
    assert honoured == {"resourceSubscriptions": uris[:1]}
    stream.drop()
    wait_until(lambda: bus.puppet.waiting == 0, "the backend's stream to end")

    replies = [legacy.request("resources/subscribe", {"uri": uri}).last() for uri in uris]
    assert ["result" in reply for reply in replies] == [True, False, False]


def test_a_subscriber_is_told_to_read_again_after_a_gap_in_the_backends_stream(bus, modern):
    bus.puppet.ends_next_stream = True
    stream, _ = listen(modern, resourceSubscriptions=["shop://pages/%31"])
    assert stream.next()["params"] == {"uri": "shop://pages/%31", "_meta": {SUBSCRIPTION_ID: 1}}
    stream.drop()
    wait_until(lambda: bus.puppet.waiting == 0, "the backend's stream to end")


def test_a_second_stream_of_a_session_replaces_the_first(legacy):
    first = legacy.listen(worker=0)
    second = legacy.listen(worker=1)
    assert first.all() == []
    second.drop()
