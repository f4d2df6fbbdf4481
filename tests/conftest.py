"""Fixtures for all tests, and the rule that nothing is skipped in CI."""

import os
import signal

import pytest

from emcp_bus.demo.running_bus import forget_other_buses

IN_CI = os.environ.get("CI", "").lower() == "true"


def pytest_configure():
    forget_other_buses()
    # A script's background job ignores Ctrl+C, and so would the programs that tests stop with it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if "keycloak" in item.fixturenames:  # The first to need it fetches, builds and starts it.
            item.add_marker(pytest.mark.timeout(900))


def _fail_if_skipped_in_ci(report):
    if IN_CI and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped when CI=true. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import Postgres

    with Postgres(durable=False) as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


def _running_company(folder):
    from emcp_bus.demo.company import Company

    with Company(folder / "company") as running:
        yield running


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    """The example company behind a real bus, shared by the tests of a module."""
    yield from _running_company(tmp_path_factory.mktemp("company"))


@pytest.fixture
def fresh_company(tmp_path):
    """The same, for one test alone. It takes a few seconds to start."""
    yield from _running_company(tmp_path)


@pytest.fixture(scope="session")
def keycloak():
    from tests.support.keycloak import running_keycloak

    with running_keycloak() as server:
        yield server
