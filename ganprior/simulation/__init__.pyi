from .damages import Damage, find_damage
from .restoration import restore
from .simulation import Simulation, find_simulation, simulate
from .table import PROBLEMS, NamedProblem, Option

__all__ = [
    "PROBLEMS",
    "Damage",
    "NamedProblem",
    "Option",
    "Simulation",
    "find_damage",
    "find_simulation",
    "restore",
    "simulate",
]
