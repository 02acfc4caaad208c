"""Dataset ids are public and stored, so the id of every kind of dataset is pinned."""

import pytest

from service.core.limits import Limits
from service.datasets import context
from service.datasets.context import ParseContext
from service.datasets.serializers import get_kind
from service.envs.catalog import get_catalog
from service.spec.job import parse_spec
from tests.support.log_files import compute_id
from tests.support.service import ROOT

TRANSITION = {"state": "a", "action": "go", "next_state": "end", "reward": 1.5, "terminal": True}
SPECS = [
    {"trajectories": [{"steps": [{"state": 1, "action": "go", "reward": -2}], "final_state": "b"}]},
    {"environment": {"id": "MDP", "transitions": [TRANSITION], "start": {"a": 1}}},
    {"environment": {"id": "MDP", "P": [[[0.5, 0.5], [0, 1]]], "R": [[1], [0]]}},
    {"environment": {"id": "Maze-v0", "layout": ["S.", "#G"]}, "trajectories": [[1, 2], [0]]},
    {"environment": {"id": "FrozenLake-v1", "desc": ["SG"]}, "policy": {"table": [[0, 2]]}},
]
RELEASED_IDS = {
    "log": "6e533da027702c32b421fdd41f3dc4a0",
    "transitions": "10dd70c959bb41172f99300c66f04c04",
    "start": "8c118f7887a313d5b13d2238c349727f",
    "P": "b24fe6795c16508adad923b84e031c13",
    "R": "c3a1a81552922b3e66be15d2da0aade9",
    "maze": "642d98899c790ddcf852956647e15af1",
    "routes": "432e95eec5f9d49a8203df926eb9e139",
    "lake": "b80201a7dfe86adee7bb0a629cff59ee",
    "policy": "88d4190707066695842c66baca446bdd",
}


def test_every_kind_of_dataset_keeps_its_id(monkeypatch):
    monkeypatch.setattr(context, "MAX_INLINE_BYTES", 0)
    parse_context = ParseContext(Limits(), lambda _: None)
    for spec in SPECS:
        parse_spec(spec | {"algorithm": "mc_prediction"}, get_catalog(()), parse_context, None)
    ids = {get_kind(bundle): dataset_id for dataset_id, bundle in parse_context.datasets.items()}
    assert ids == RELEASED_IDS


@pytest.mark.parametrize(
    ("content", "expected_id"),
    [
        ((ROOT / "examples/support-tickets.csv").read_text(), "7c9ef27b8d21c483e9a040948896a897"),
        (
            "Episode;State;Reward;t\nb;007;1,5;1\nb;NA;1.000,25;0\na;7;0;0\n",
            "d18ce0025c9cbb4bbafb145f328a2838",
        ),
        (
            "episode,state,action,reward,done\n10,3,1,-0,0\n9,-1,0,2,1\n",
            "2644ac3907140ca0f490f8a8aeb36ef9",
        ),
        (
            '{"episode":"x","state":"7","reward":1}\n{"episode":"x","state":8,"reward":2,"next_state":"end"}\n',
            "9428cb61f2f137176c384736fc10e6f8",
        ),
    ],
    ids=range(4),
)
def test_file_keeps_its_id(content, expected_id):
    assert compute_id(content) == expected_id
