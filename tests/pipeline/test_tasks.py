import pytest
import yaml

from ganprior import SOLVERS, InputError
from ganprior.simulation import PROBLEMS
from lightning_modules.cli.parsing import bundled_configs
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.tasks import parse_tasks


def test_no_pair_of_a_config_is_lost():
    problems = [
        {"name": "sensing", "m": [50, 100], "noise": "1e-3"},
        {"name": "sensing", "noise": 0.001, "rotated": [False, True], "solvers": ["tv"]},
    ]
    assert {str(task): task.solvers for task in parse_tasks(problems, ["map"])} == {
        "sensing m=50 noise=0.001": ("map",),
        "sensing m=100 noise=0.001": ("map", "tv"),
        "sensing m=100 noise=0.001 rotated": ("tv",),
    }


def test_each_size_of_an_unknown_kernel_is_a_task():
    tasks = parse_tasks([{"name": "blind-deblur", "kernel_size": [5, 9]}], ["map"])
    assert [task.simulation.kernel_size for task in tasks] == [5, 9]


def test_a_list_serves_for_a_tuple_and_a_fraction_for_a_whole_default(prior):
    solvers = [{"name": "ilo", "layer_steps": [[10, 10]]}, {"name": "tv", "accuracy": 2.5}]
    experiment = Experiment(prior, parse_tasks(["sensing"], solvers), "fast", 0)
    assert list(experiment.solver("ilo").layer_steps) == [10, 10]
    assert experiment.solver("tv").accuracy == 2.5


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        ({"m": 3}, "no name"),
        ({"name": "denoise", "noise_kind": "poisson", "noise": [0.1, 0.2]}, "peak sets"),
        ({"name": "sensing", "m": []}, "empty list"),
        ({"name": "separate", "rotated": True}, "rotated"),
        ({"name": "separate", "recipe": "mnist-fc"}, "recipe"),
        ({"name": "sensing", "recipe": None}, "recipe has no value"),
    ],
)
def test_a_bad_problem_is_named(problem, message):
    with pytest.raises(InputError, match=message):
        parse_tasks([problem], ["map"])


def test_the_bundled_experiments_cover_every_problem_and_solver():
    paths = bundled_configs("evaluate")
    names = "mnist-lectures", "celeba-lectures", "mnist-outlook", "mnist-methods", "photo"
    configs = [yaml.safe_load(paths[name].read_text()) for name in names]
    tasks = [task for c in configs for task in parse_tasks(c["problems"], c["solvers"])]
    assert {task.problem for task in tasks} == set(PROBLEMS)
    assert {solver for task in tasks for solver in task.solvers} == set(SOLVERS)
