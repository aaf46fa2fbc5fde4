"""What pycaffe has and Lockstep lacks, with what to use instead."""

from typing import NoReturn

_RANKS = "Start the script with mpirun, or call lockstep.launch."
_HOOKS = "Call forward or backward with start= and end=, or write a Python layer."
_REMEDIES = {
    "Detector": "Crop the windows, prepare them with io.Transformer, and call Net.forward_all.",
    "Timer": "Use time.perf_counter, or `trainer time` for each layer's time.",
    "apply_update": "Call step, with net.feed for the inputs, or change the weights in net.params.",
    "add_callback": "Call step(1) in a loop. The code that net.feed takes runs before each pass.",
    **dict.fromkeys(("NCCL", "set_multiprocess", "set_solver_count", "set_solver_rank"), _RANKS),
    **dict.fromkeys(
        ("before_forward", "after_forward", "before_backward", "after_backward"), _HOOKS
    ),
    **dict.fromkeys(
        ("draw_net", "draw_net_to_file", "get_pydot_graph"),
        "`trainer check --model F --dot net.dot` draws a net for Graphviz.",
    ),
}


def refuse(owner: str, name: str) -> NoReturn:
    """The body of a __getattr__."""
    raise AttributeError(f"{owner} has no attribute {name!r}. {_REMEDIES.get(name, '')}".strip())
