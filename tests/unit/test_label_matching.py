"""Vector states are matched across jobs and logs component by component."""

import numpy as np
import pytest

from service.core.space import Space
from service.datasets.log_union import merge_labels
from service.spec.algorithms import ALGORITHMS
from service.spec.warm_start import SourceJob

STATES = [(0, 0), (0, 1), (1, 0), (1, 1)]


@pytest.mark.parametrize(
    ("state_axes", "expected"),
    [(["a", "b"], [0, 1, 10, 11]), (["b", "a"], [0, 10, 1, 11]), (["x", "y"], [0, 1, 10, 11])],
)
def test_source_job_components_are_matched_by_name(state_axes, expected):
    values = np.array([10.0 * a + b for a, b in STATES])
    space = Space.from_labels(STATES, ["wait"], ["a", "b"])
    job = SourceJob("job", ALGORITHMS["td_prediction"], {}, space, ["values"], lambda _: values)
    aligned = job.align_states(Space.from_labels(STATES, ["wait"], state_axes), False)
    assert aligned.get_array("values").tolist() == expected


def test_union_distinguishes_components_that_contain_commas():
    labels, _ = merge_labels([[("a,b", "c"), ("d", 7)], [("a", "b,c"), ("d", "7")]])
    assert set(labels) == {("a,b", "c"), ("a", "b,c"), ("d", 7)}
