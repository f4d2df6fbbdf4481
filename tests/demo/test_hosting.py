import socket

from emcp_bus.demo.hosting import LOOPBACK, free_port, is_listening


def test_a_free_port_goes_to_nobody_else_until_and_after_its_server_has_it():
    ports = {free_port() for _ in range(50)}
    for port in ports:
        assert not is_listening(port)
        with socket.create_server((LOOPBACK, port)):
            assert is_listening(port)

    for _ in range(5000):
        with socket.create_server((LOOPBACK, 0)) as stranger:
            assert stranger.getsockname()[1] not in ports
