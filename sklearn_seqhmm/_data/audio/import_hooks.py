"""Register with an optional library when the user imports it, and not before."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


@dataclass(frozen=True)
class PostImportHook:
    """A finder for `sys.meta_path` that calls back once one module is executed."""

    module_name: str
    callback: Callable[[ModuleType], None]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the module's default spec, with `callback` after its loader."""
        if name != self.module_name:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.loader:
            execute_module = spec.loader.exec_module

            def execute_and_call_back(module: ModuleType) -> None:
                execute_module(module)
                self.callback(module)

            spec.loader.exec_module = execute_and_call_back  # type: ignore[method-assign]
        return spec


def call_after_import(module_name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call `callback` with a module: now if it is loaded, or else when it is."""
    if module := sys.modules.get(module_name):
        callback(module)
    else:
        sys.meta_path.insert(0, PostImportHook(module_name, callback))
