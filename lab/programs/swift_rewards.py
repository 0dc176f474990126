"""A plug-in for ms-swift, with a reward that a random model can earn: the share of even words."""

from swift.rewards import ORM, orms


class EvenWords(ORM):  # type: ignore[misc]
    def __call__(self, completions: list[str], **_: object) -> list[float]:
        words = [text.split() or ["w1"] for text in completions]
        return [sum(word[-1] in "02468" for word in each) / len(each) for each in words]


orms["even_words"] = EvenWords
