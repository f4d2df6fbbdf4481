"""The gate that asks the backends: does each really have what is being published?"""

import asyncio
from collections.abc import Iterator

from emcp_bus.config.capabilities import Manifest
from emcp_bus.config.configuration import Configuration
from emcp_bus.config.problems import Problem, did_you_mean
from emcp_bus.enforcement.pinning import look_at
from emcp_bus.errors import BusError
from emcp_bus.fabric.fabric import Fabric
from emcp_bus.fabric.offers import open_fabric
from emcp_bus.registry.drift import Sighting, by_backend

PATIENCE_SECONDS = 10.0


def ask_backends(
    configuration: Configuration, manifests: list[Manifest]
) -> tuple[list[Sighting], dict[str, str]]:
    """What their backends offer, and for each backend that could not be asked, why not."""
    grouped = by_backend(configuration, manifests)
    answers = dict(zip(grouped, asyncio.run(_ask_all(configuration, grouped)), strict=True))
    sightings = [answer for answer in answers.values() if isinstance(answer, Sighting)]
    return sightings, {name: why for name, why in answers.items() if isinstance(why, str)}


async def _ask_all(
    configuration: Configuration, grouped: dict[str, list[Manifest]]
) -> list[Sighting | str]:
    backends = (configuration.backends[name] for name in grouped)
    async with open_fabric(backends, configuration.bus.limits) as fabric:
        return await asyncio.gather(*(_ask(fabric, *each) for each in grouped.items()))


async def _ask(fabric: Fabric, backend: str, manifests: list[Manifest]) -> Sighting | str:
    try:
        return await asyncio.wait_for(look_at(fabric, backend, manifests), PATIENCE_SECONDS)
    except TimeoutError:
        return f"no answer within {PATIENCE_SECONDS:.0f} s"
    except BusError as error:
        return error.with_advice


def backend_problems(configuration: Configuration, sighting: Sighting) -> Iterator[Problem]:
    for manifest, cause in sighting.obstacles(configuration):
        offered = sighting.offered.get(manifest.kind, {})
        yield Problem(
            f"{manifest.name}: {cause}",
            configuration.where("capabilities", manifest.name, "backend"),
            None if sighting.of(manifest) else did_you_mean(manifest.backend_name, offered),
        )
