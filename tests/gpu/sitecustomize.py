"""Puts a Python that `run` has started on the emulated device, once it imports torch."""

import os
import sys


class EmulatedDevice:
    """An import hook. It comes first, and so wins over an editable install's."""

    def __init__(self, folder):
        self.folder = folder

    def find_spec(self, name, path=None, target=None):
        if name == "khop._C":
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, f"{self.folder}/_C.so")
        if name != "torch":
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        if spec := next(filter(None, others), None):
            spec.loader.exec_module = self.around(spec.loader.exec_module)
        return spec

    def around(self, import_torch):
        def exec_module(torch):
            import ctypes

            ctypes.CDLL(f"{self.folder}/libcuda.so.1", ctypes.RTLD_GLOBAL)
            import_torch(torch)
            ctypes.CDLL(f"{self.folder}/libemulated_aten.so").emulated_replace_operators()
            torch.backends.cudnn.enabled = False

        return exec_module


if folder := os.environ.get("KHOP_EMULATED"):
    sys.meta_path.insert(0, EmulatedDevice(folder))
