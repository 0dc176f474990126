import itertools
import math

import pytest

from rldoctor.cluster.survey.collective_search import isolate
from rldoctor.cluster.survey.reach import peers_of
from rldoctor.cluster.survey.reach_findings import blame


def names(count):
    return [f"n{number}" for number in range(count)]


def search(count, bad_nodes=(), bad_link=()):
    def run(groups):
        members = [node for group in groups for node in group]
        assert len(members) == len(set(members))
        return [not (set(bad_nodes) & set(group) or (bad_link and set(bad_link) <= set(group))) for group in groups]

    return isolate(names(count), run)


@pytest.mark.parametrize("count", range(3, 12))
def test_any_one_bad_node_is_named(count):
    for node in names(count):
        found = search(count, [node])
        assert (found.nodes, found.links, found.unexplained) == ([node], [], [])


@pytest.mark.parametrize("count", range(3, 12))
def test_any_one_bad_link_is_named(count):
    for link in itertools.combinations(names(count), 2):
        found = search(count, bad_link=link)
        assert (found.nodes, [set(one) for one in found.links]) == ([], [set(link)])


def test_rounds_grow_with_the_logarithm():
    assert search(1024, ["n700", "n3"]).rounds == 2
    assert sorted(search(1024, ["n700", "n3"]).nodes) == ["n3", "n700"]
    found = search(1024, bad_link=("n5", "n900"))
    assert found.links == [("n5", "n900")]
    assert found.rounds <= 2 * math.log2(1024) + 4


def test_nobody_is_blamed_where_all_fail_or_none_does():
    for found in (search(6, names(6)), search(6), search(2, ["n0"])):
        assert (found.nodes, found.links) == ([], [])


def test_in_a_large_cluster_each_node_calls_few_peers_and_is_called_by_as_many():
    all_names = names(100)
    called = [peer for name in all_names for peer in peers_of(name, all_names)]
    assert {called.count(name) for name in all_names} == {7}


def test_a_node_that_cannot_call_is_told_from_one_that_cannot_be_called():
    edges = list(itertools.permutations(names(4), 2))
    found = blame({(caller, peer): caller != "n1" and peer != "n2" for caller, peer in edges})
    assert (list(found.mute), list(found.deaf), found.links) == (["n1"], ["n2"], [])
