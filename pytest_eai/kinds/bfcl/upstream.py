"""Imports BFCL's code from memory. For the sandbox's child process only."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace


class _SourceImporter(MetaPathFinder, Loader):
    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        for file, is_package in ((f"{stem}.py", False), (f"{stem}/__init__.py", True)):
            if file in self._sources:
                return ModuleSpec(name, self, origin=file, is_package=is_package)
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        file = str(module.__spec__.origin)
        exec(compile(self._sources[file], file, "exec"), vars(module))


def install(sources: Mapping[str, str]) -> None:
    sys.meta_path.insert(0, _SourceImporter(sources))
    # The real module imports every provider's SDK. All that the checker asks of it is whether
    # the dots in a function's name were sent as underscores.
    models = ModuleType("bfcl_eval.constants.model_config")
    vars(models)["MODEL_CONFIG_MAPPING"] = defaultdict(
        lambda: SimpleNamespace(underscore_to_dot=True)
    )
    sys.modules[models.__name__] = models
