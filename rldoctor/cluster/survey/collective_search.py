"""Find the node or link that spoils a collective, in a number of rounds that grows with the logarithm of the nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

Group = tuple[str, ...]
Pair = tuple[str, str]
# Runs disjoint groups side by side. For each: True if it was sound, False if not, None if that could not be told.
Round = Callable[[Sequence[Group]], Sequence[bool | None]]
_PAIR_ROUNDS = 3


@dataclass
class Culprits:
    nodes: list[str] = field(default_factory=list)
    links: list[Pair] = field(default_factory=list)
    # Pairs that failed where neither node was seen to work with another.
    unexplained: list[Pair] = field(default_factory=list)
    rounds: int = 0


def isolate(nodes: Sequence[str], run: Round) -> Culprits:
    """Find the nodes or links to blame, among `nodes` that have failed as one group.

    A bad node shows with any partner; a bad link has to be searched for.
    """
    if len(nodes) == 2:
        return Culprits(unexplained=[(nodes[0], nodes[1])])
    trials: dict[Pair, bool] = {}
    culprits = Culprits()
    for turn in range(_PAIR_ROUNDS):
        pairs = _pairing(nodes, turn)
        trials.update((pair, sound) for pair, sound in zip(pairs, run(pairs), strict=True) if sound is not None)
        culprits = _blame(trials)
        culprits.rounds = turn + 1
        if culprits.nodes and not (culprits.links or culprits.unexplained):
            break
    if trials and all(trials.values()) and len(nodes) > _PAIR_ROUNDS + 1:
        _search_link(nodes, run, culprits)
    return culprits


def _pairing(nodes: Sequence[str], turn: int) -> list[Pair]:
    """One round of a round-robin tournament, so nobody meets the same partner twice."""
    fixed, *circle = [*nodes, None] if len(nodes) % 2 else nodes
    seats = [fixed, *circle[turn:], *circle[:turn]]
    facing = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
    return [(one, other) for one, other in facing if one is not None and other is not None]


def _blame(trials: dict[Pair, bool]) -> Culprits:
    sound = {node for pair, passed in trials.items() if passed for node in pair}
    failed = [pair for pair, passed in trials.items() if not passed]
    strikes = [node for pair in failed for node in pair if node not in sound and sound.intersection(pair)]
    nodes = [node for node in dict.fromkeys(strikes) if sum(node in pair for pair in failed) > 1]
    left = [pair for pair in failed if not set(pair).intersection(nodes)]
    links = [pair for pair in left if sound.issuperset(pair)]
    return Culprits(nodes, links, [pair for pair in left if pair not in links])


def _search_link(nodes: Sequence[str], run: Round, culprits: Culprits) -> None:
    """The shortest run of nodes that fails ends at one end of a bad link; a second search finds the other."""

    def sound(group: Sequence[str]) -> bool | None:
        if len(group) < 2:
            return True
        culprits.rounds += 1
        return run([tuple(group)])[0]

    ends: list[str] = []
    for _ in range(2):
        passes, fails = 0, len(nodes)
        while fails - passes > 1:
            middle = (passes + fails) // 2
            verdict = sound([*nodes[:middle], *ends])
            if verdict is None:
                return
            passes, fails = (middle, fails) if verdict else (passes, middle)
        if not nodes:
            return
        ends.insert(0, nodes[fails - 1])
        nodes = nodes[: fails - 1]
    if sound(ends) is False:
        culprits.links.append((ends[0], ends[1]))
