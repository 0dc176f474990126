"""With this folder on PYTHONPATH, vLLM's NCCL communicator moves its data over gloo, in servers and trainers alike.

Only the transport is swapped: routes, payload validation, rendezvous, packing and weight loading stay the real ones.
Each module is patched as it is imported, so a process that never imports vLLM pays nothing.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

PATCHES = {
    "vllm.distributed.device_communicators.pynccl": "swap_communicator",
    "vllm.distributed.weight_transfer.base": "do_without_streams",
    "vllm.distributed.weight_transfer.packed_tensor": "pack_on_cpu",
    "trl.generation.vllm_client": "accept_cpu_trainer",
    "swift.utils.torch_utils": "count_one_device",
}


class PatchingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        patches = importlib.import_module("gloo_for_nccl")
        super().exec_module(module)
        getattr(patches, PATCHES[self.name])(module)


class PatchOnImport:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in PATCHES else None
        if spec and spec.origin:
            spec.loader = PatchingLoader(name, spec.origin)
        return spec


sys.meta_path.insert(0, PatchOnImport)
