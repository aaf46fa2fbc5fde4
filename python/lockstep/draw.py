"""Scripts may import pycaffe's `draw`. Its functions raise an error that names the alternative."""

from typing import NoReturn

from ._unsupported import refuse


def __getattr__(name: str) -> NoReturn:
    refuse(__name__, name)
