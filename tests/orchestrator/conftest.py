import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    is_file = request.param == "sqlite"
    return tmp_path / "journeys.db" if is_file else request.getfixturevalue("postgres_url")
