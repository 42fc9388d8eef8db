"""What the user has said about installing a package for each import that the table does not know."""

from gpudoctor.model.record import Record
from gpudoctor.run.cache import Cache, digest, load_cached, save_cached


class _AnswersFile(Record):
    answers: dict[str, bool]


class Answers:
    """The answers for one program. In another, the same name may mean another module."""

    def __init__(self, cache: Cache, program: str) -> None:
        self.path = cache.answers / f"{digest(program)}.json"
        stored = load_cached(self.path, _AnswersFile)
        self.given = dict(stored.answers) if stored else {}
        self._saved = dict(self.given)

    @property
    def confirmed(self) -> list[str]:
        return [module for module, yes in self.given.items() if yes]

    def save(self) -> None:
        """Store the answers if there are new ones."""
        if self.given != self._saved:
            save_cached(self.path, _AnswersFile(self.given))
