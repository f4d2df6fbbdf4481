"""A configuration on its way in: the parts that could be read, and a record of the gaps."""

from collections.abc import Collection
from dataclasses import dataclass, field

from emcp_bus.config.configuration import Configuration, KeyPath
from emcp_bus.config.problems import Problem, did_you_mean

_MAX_SUGGESTIONS = 50


@dataclass
class Draft:
    configuration: Configuration
    problems: list[Problem] = field(default_factory=list)
    broken: dict[str, set[str]] = field(default_factory=dict)
    """By section, the names of objects that have problems of their own."""
    unreadable: set[str] = field(default_factory=set)
    """The sections in which not even all names are known."""

    def report(self, path: KeyPath, message: str, advice: str | None = None) -> None:
        self.problems.append(Problem(message, self.configuration.where(*path), advice))

    def lacks(self, section: str, name: str, known: Collection[str]) -> bool:
        """Whether it is surely absent, so that one mistake is not reported again at each use."""
        excused = section in self.unreadable or name in self.broken.get(section, ())
        return name not in known and not excused

    def suggestion(self, name: str, known: Collection[str]) -> str | None:
        """Each search reads all names, so a flood of problems goes without."""
        return did_you_mean(name, known) if len(self.problems) < _MAX_SUGGESTIONS else None
