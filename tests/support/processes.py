"""The processes of a running bus, and of what stands around it."""

import signal
from contextlib import contextmanager, suppress

import psutil

from tests.support import wait_until


def workers_of(bus):
    """Its children that have the agents' port open."""

    def listens(child):
        try:
            return any(each.laddr.port == bus.port for each in child.net_connections("tcp"))
        except psutil.NoSuchProcess:
            return False

    return list(filter(listens, psutil.Process(bus.process.pid).children()))


@contextmanager
def frozen(pid):
    """Its sockets stay open and take data, but nothing answers."""
    parent = psutil.Process(pid)
    parent.suspend()  # First, so that it starts no more children.
    # Until one of its threads has taken the signal, the others run on.
    wait_until(lambda: parent.status() == psutil.STATUS_STOPPED, "a process to stop")
    family = [parent, *parent.children(recursive=True)]
    try:
        _signal(family, signal.SIGSTOP)
        yield
    finally:
        _signal(family, signal.SIGCONT)


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
