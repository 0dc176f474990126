"""How to tell whether the SkyRL that will run makes one of its assertions."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from rldoctor.plugin import Evidence
from rldoctor.plugin.readers import Behaviour, Release
from rldoctor.plugin.rules import Inapplicable, Subject

from ..keys import SKYRL_TRAIN

GENERATOR = "generators/skyrl_gym_generator.py"
# What shows that the job's own code takes the place of each file.
_REPLACED_BY = {"trainer.py": r"def build_models\(", GENERATOR: r"def get_generator\("}


@dataclass(frozen=True)
class Assertion(Behaviour):
    """`since` and `before` are releases of `skyrl`. `skyrl_train` was numbered apart, and has `older`."""

    older: str | None = ""

    def find(self, release: Release, own_code: Sequence[str] = ()) -> Evidence | bool:
        if release.name == SKYRL_TRAIN.title and not release.source:
            return self.older is not None and release.version in SpecifierSet(self.older)
        return super().find(release, own_code)


def asserts(
    statement: str, since: str = "0", before: str | None = None, *, older: str | None = "", file: str = "utils/utils.py"
) -> Assertion:
    """Describe one in a file of the trainer's folder. `older` is as pip writes releases; None stands for none."""
    replaced_by = _REPLACED_BY.get(file)
    return Assertion((f"train/{file}", file), statement, since, before, replaced_by=replaced_by, older=older)


def only_in_training(skyrl: Subject) -> None:
    if skyrl.settings.program != "train":
        raise Inapplicable
