"""Lets submodules be imported under an alias, as after `sys.modules["caffe"] = lockstep`.

Python would otherwise load each a second time, which the extension module does not survive.
"""

import importlib.util
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


def _own_name(alias: str) -> str:
    return "lockstep." + alias.partition(".")[2]


class AliasImporter(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        is_alias = package != "lockstep" and sys.modules.get(package) is sys.modules.get("lockstep")
        if rest and is_alias and importlib.util.find_spec(_own_name(name)):
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_own_name(module.__name__))
