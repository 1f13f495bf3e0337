"""Whatever a program's habits, it gets plain PyTorch's results once its model is converted."""

import os

import habits
import hypothesis
import pytest
import torch
from support import Cluster

EXAMPLES = int(os.environ.get("CORF_TEST_EXAMPLES", "40"))

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*lr_scheduler.step"),
    pytest.mark.filterwarnings("ignore:Sparse invariant checks"),
]


def check(drawn, mode):
    expected = habits.Program(drawn, habits.PyTorch()).run()
    cluster = Cluster()
    try:
        with cluster.communicator(mode, batches_per_step=1) as comm:
            found = habits.Program(drawn, habits.Corf(comm)).run()
    finally:
        cluster.close()
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", habits.CHOICES)
def test_each_habit_alone(name):
    for choice in habits.CHOICES[name][1:]:
        check(habits.Habits(**{"optimizer": "adagrad", name: choice}), "async")


@pytest.mark.parametrize("mode", ["sync", "half_async", "async"])
@hypothesis.settings(
    max_examples=EXAMPLES,
    deadline=None,
    database=None,
    derandomize="CORF_TEST_EXAMPLES" not in os.environ,
    suppress_health_check=list(hypothesis.HealthCheck),
    phases=[hypothesis.Phase.generate],
)
@hypothesis.given(drawn=habits.ANY_HABITS)
def test_habits_together(mode, drawn):
    check(drawn, mode)
