import threading
from concurrent.futures import ThreadPoolExecutor

from emcp_bus.control.apply import apply_at_start
from emcp_bus.control.watch import apply_on_change
from tests.support import wait_until
from tests.support.operating import Site
from tests.support.policies import capability


def test_a_save_between_the_start_and_the_watch_is_applied(tmp_path):
    site, stop = Site(tmp_path, None), threading.Event()
    apply_at_start(site.folder, site.store)
    site.write([capability("shop.early")])

    with site.store, ThreadPoolExecutor() as pool:
        watching = pool.submit(apply_on_change, site.folder, stop)
        try:
            wait_until(lambda: "shop.early" in site.snapshot().catalogue, "the save to be applied")
        finally:
            stop.set()
    watching.result()
