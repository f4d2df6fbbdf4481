"""Values that version 0.1.0 stored. Each later version must compute or open them unchanged."""

from emcp_bus.audit.chain import link
from emcp_bus.store.keyring import Keyring

KEYRING = Keyring("k" * 32)


def test_a_key_keeps_its_id():
    assert KEYRING.current.id == "dce803445a5c"


def test_an_approval_keeps_its_binding():
    binding = KEYRING.digest("approval", b"call")
    assert binding == "a8f4f399dd2319d733c60f14c17e0a3a4629f5ae84f8b572893b89d8e7d953d6"


def test_an_audit_event_keeps_its_link():
    mac = link(KEYRING.current, "chain", 2, b"previous", b"{}")
    assert mac.hex() == "7f872e9005d3ea6550b6118dfd4f23d98bbd1a199dc008848752ce5ba9dda3c6"


def test_a_sealed_result_opens():
    sealed = bytes.fromhex("2ea9408e33c91d53264784974ddf8eb4dc66169df82bed0d1234a0d43ea511942b3a")
    assert KEYRING.unseal("stored result", sealed, b"id") == b"result"
