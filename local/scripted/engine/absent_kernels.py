"""Importing this lets SGLang be imported without its GPU kernels, which nothing here calls."""

import sys
from importlib.machinery import ModuleSpec
from typing import Any
from unittest.mock import MagicMock


class _Finder:
    def find_spec(self: Any, name: str, *_: object) -> ModuleSpec | None:
        absent = name.split(".")[0] == "sgl_kernel"
        return ModuleSpec(name, self, is_package=True) if absent else None

    def create_module(self, spec: ModuleSpec) -> MagicMock:
        return MagicMock(__path__=[], __spec__=spec, __version__="0.0.0")

    def exec_module(self, module: object) -> None:
        pass


sys.modules["torchvision._meta_registrations"] = MagicMock()  # needs a CUDA build of torch
sys.meta_path.append(_Finder())
