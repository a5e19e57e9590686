"""Further searches for rows that G fits closely, where a still closer fit is likely to exist."""

import torch
from torch import Tensor

from ganprior.objectives.latent import LatentObjective, unpack
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import numbers_of
from ganprior.runtime.seeds import stream
from ganprior.search.bfgs import TEXTBOOK
from ganprior.search.minimise import Minimum, Schedule, minimise

# Shortfalls. Real images seldom fit better than NEAR, or than FAR with ample measurements.
EXACT, NEAR, FAR = 1e-4, 0.025, 0.055
FAR_ROUNDS = 2
STARTS = 16
SCHEDULE = Schedule(TEXTBOOK, 400, {30: 8, 60: 4, 100: 2, 160: 1})
KEPT, SCATTER = 0.35, 0.8
SAME_MINIMUM = 0.02
# A share of the value. Real faces stay below it.
ROUNDING = 0.02


def polish(objective: LatentObjective, rough: Minimum, schedule: Schedule) -> Minimum:
    """After a search in low precision, go on exactly wherever its rounding shows in the value."""
    (value,) = in_passes(
        lambda rows: (objective.take(rows)(rough.point[rows]),),
        len(rough.point),
        objective.problem.prior,
    )
    rows = numbers_of((value - rough.value).abs() > ROUNDING * objective.scale(value))
    if len(rows) == 0:
        return rough
    found = minimise(objective.take(rows), rough.point[rows, None], schedule)
    found = found._replace(steps=found.steps + rough.steps[rows])
    return _with_better(rough._replace(value=value), rows, found)


def hop(objective: LatentObjective, minimum: Minimum, rounds: int) -> Minimum:
    """Search again around each near miss until it is exact, unless it is confirmed at once."""
    problem, k = objective.problem, objective.problem.prior.latent_dim
    # With few more measurements than unknowns, a close fit means nothing.
    count = problem.measurement_count()
    rows, far = numbers_of(count >= 2 * k), torch.where(count >= 10 * k, FAR, NEAR)
    for turn in range(rounds):
        if len(rows):
            shortfall = _shortfall(objective.take(rows), minimum.point[rows])
            rows = rows[
                (shortfall > EXACT) & (shortfall < (far[rows] if turn < FAR_ROUNDS else NEAR))
            ]
        if len(rows) == 0:
            break
        starts = minimum.point[rows, None].repeat(1, STARTS, 1)
        draws = torch.randn(STARTS, k, generator=stream("hops", problem.seed, turn))
        starts[..., :k] = KEPT * starts[..., :k] + SCATTER * draws.to(starts.device)
        found = minimise(objective.take(rows), starts, SCHEDULE)
        improvement = minimum.value[rows] - found.value
        minimum = _with_better(minimum, rows, found)
        # Well-posed problems end in one minimum from nearly every start.
        rows = rows[(improvement.abs() > SAME_MINIMUM) | (turn > 0)]
    return minimum


def _with_better(minimum: Minimum, rows: Tensor, found: Minimum) -> Minimum:
    better = found.value < minimum.value[rows]
    fields = zip(minimum, found, strict=True)
    return Minimum(*(old.index_copy(0, rows[better], new[better]) for old, new in fields))


def _shortfall(objective: LatentObjective, point: Tensor) -> Tensor:
    def one_pass(rows: Tensor) -> tuple[Tensor]:
        _, x, _, known = unpack(objective.problem.take(rows), point[rows])
        return (known.shortfall(x),)

    return in_passes(one_pass, len(point), objective.problem.prior)[0]
