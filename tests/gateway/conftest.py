import pytest

from tests.gateway.rig import Legacy, Modern, puppet_bus
from tests.support.clocks import WallClock


@pytest.fixture(scope="package")
def bus(tmp_path_factory):
    settings = {"allowed_origins": ["https://app.example.com"]}
    clock = WallClock(tmp_path_factory.mktemp("clock"))
    with puppet_bus(tmp_path_factory.mktemp("bus"), settings, workers=2, env=clock.env) as running:
        running.clock = clock
        yield running


@pytest.fixture
def modern(bus):
    return Modern(bus)


@pytest.fixture
def legacy(bus):
    return Legacy(bus)


@pytest.fixture(params=[Modern, Legacy])
def era(request):
    return request.param


@pytest.fixture
def either(bus, era):
    return era(bus)
