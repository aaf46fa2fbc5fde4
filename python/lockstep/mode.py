"""pycaffe's global settings. A net or a solver reads the device and the seed when it is made."""

import operator
import random
from dataclasses import dataclass, field

from ._core import Error, set_log_level

TRAIN = 0
TEST = 1


@dataclass
class Mode:
    uses_gpu: bool | None = None
    gpu: int | None = None
    seed: int | None = None
    net_seeds: random.Random = field(default_factory=random.Random)


current = Mode()


def set_mode_cpu() -> None:
    current.uses_gpu = False


def set_mode_gpu() -> None:
    current.uses_gpu = True


def set_device(gpu: int) -> None:
    """Chooses this process's GPU. Under mpirun, ranks that choose none take one each."""
    if gpu < 0:
        raise Error(f"there is no GPU {gpu}. For the CPU, call set_mode_cpu().")
    current.gpu = operator.index(gpu)


def set_random_seed(seed: int) -> None:
    """Seeds nets, and solvers whose file has no random_seed."""
    if not 0 <= seed < 2**63:
        raise Error(f"a seed is from 0 to 2**63 - 1, not {seed}.")
    current.seed = operator.index(seed)
    current.net_seeds.seed(current.seed)


def init_log(level: int | None = None, stderr: bool = True) -> None:
    """Sets the lowest level that is logged to stderr: 1 for warnings, 2 for errors."""
    if level is not None:
        set_log_level(level)
