"""Imports torch-geometric, which is an extra."""

import importlib

import torch


def _import_pyg() -> None:
    # torch 2.16 has no torch.jit.script, which PyG 2.8 applies to two dataclasses as it loads.
    # They work uncompiled, so an identity stands in for the length of the import.
    lent = not hasattr(torch.jit, "script")
    if lent:
        vars(torch.jit)["script"] = lambda definition: definition
    try:
        importlib.import_module("torch_geometric")
    except ImportError as error:
        kind = ModuleNotFoundError if isinstance(error, ModuleNotFoundError) else ImportError
        raise kind(
            f"khop.pyg needs torch-geometric ({error}); install it with `pip install 'khop[pyg]'`"
        ) from error
    finally:
        if lent:
            del vars(torch.jit)["script"]


_import_pyg()
