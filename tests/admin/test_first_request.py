"""The admin port's server starts with its first connection, perhaps many revisions later."""

import json

import pytest

from emcp_bus.demo.running_bus import RunningBus
from tests.gateway.rig import write_folder
from tests.support import NOWHERE


@pytest.mark.parametrize(("host", "status"), [("new.example", 200), ("old.example", 403)])
def test_the_first_request_is_judged_by_the_admin_url_in_force(tmp_path, host, status):
    settings = write_folder(tmp_path, NOWHERE, {"admin_url": "https://old.example"}) / "bus.yaml"
    with RunningBus(tmp_path) as bus:
        moved = json.loads(settings.read_text()) | {"admin_url": "https://new.example"}
        settings.write_text(json.dumps(moved))
        bus.emcp("apply")

        reply = bus.http.get(f"{bus.admin_url}/metrics", headers={"Host": host})

    assert reply.status_code == status
