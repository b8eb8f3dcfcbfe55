"""A pretend CUDA device on the CPU. It is no GPU: it checks where tensors are, not what a GPU computes or how fast.

Tensors stay in host memory, and those whose storage is marked claim to be on `cuda:0`. An operation that mixes the two
kinds fails as it would on a GPU, and everything that would make the host wait for the device is counted.
"""

import weakref
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "nonzero", "bincount", "unique"}
# Bookkeeping, which may see tensors of both kinds.
UNCHECKED = {"_has_compatible_shallow_copy_type", "__deepcopy__", "__reduce_ex__", "untyped_storage", "data_ptr"}


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class SimulatedDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.storages, self.pinned = weakref.WeakSet(), weakref.WeakSet()
        self.waits = Counter()  # By the operation.
        self.bytes_to_host = 0
        self.largest_result = float("inf")  # In bytes. Anything larger is out of memory.
        self.free = 8 << 30

    def holds(self, tensor):
        return tensor.untyped_storage() in self.storages

    def _mark(self, result):
        for tensor in tree_leaves(result):
            if isinstance(tensor, Tensor) and not self.holds(tensor):
                if tensor.untyped_storage().nbytes() > self.largest_result:
                    raise torch.OutOfMemoryError("CUDA out of memory (simulated)")
                self.storages.add(tensor.untyped_storage())
        return result

    def _count_copy(self, source, to_device, non_blocking=False):
        if self.holds(source) and not to_device:
            self.waits["to host"] += 1
            self.bytes_to_host += source.nbytes
        elif to_device and not self.holds(source) and not (non_blocking and source.untyped_storage() in self.pinned):
            self.waits["to device"] += 1

    def _move(self, tensor, *args, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = (CUDA if self.holds(args[0]) else "cpu", args[0].dtype, *args[1:])
        copy = kwargs.pop("copy", False)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        to_device = self.holds(tensor) if device is None else _is_cuda(device)
        self._count_copy(tensor, to_device, non_blocking)
        copy = copy or to_device != self.holds(tensor)
        moved = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format)
        return self._mark(moved) if to_device else moved

    def _attribute(self, function, tensor):
        name, held = function.__self__.__name__, self.holds(tensor)
        if held and name in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        return self._mark(function(tensor)) if held else function(tensor)  # A gradient is where its tensor is.

    def _check_together(self, name, args, tensors):
        on_host = [one for one in tensors if not self.holds(one) and one.dim()]
        if name in ("copy_", "__setitem__") and isinstance(source := args[1 if name == "copy_" else 2], Tensor):
            self._count_copy(source, self.holds(args[0]))
            tensors = [one for one in tensors if one is not source]
            on_host = [one for one in on_host if one is not source]
        if name in ("__getitem__", "__setitem__") and self.holds(args[0]):
            self.waits["index"] += bool(on_host) or any(one.dtype == torch.bool for one in tensors[1:])
        elif on_host and any(map(self.holds, tensors)):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._move(*args, **kwargs) if name == "to" else self._move(args[0], name)
        if name == "pin_memory":
            self.pinned.add((pinned := args[0].clone()).untyped_storage())
            return pinned
        if name == "_parse_to" or function is torch.device or name == "__set__":
            return function(*args, **kwargs)
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        if kwargs.get("device") is not None:
            to_device, kwargs["device"] = _is_cuda(kwargs["device"]), "cpu"
            self.waits["to device"] += to_device and name in ("tensor", "as_tensor")
            return self._mark(function(*args, **kwargs)) if to_device else function(*args, **kwargs)
        if not any(map(self.holds, tensors)):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        self.waits[name] += name in READS
        if name not in UNCHECKED:
            self._check_together(name, args, tensors)
        result = function(*args, **kwargs)
        return result if name == "copy_" else self._mark(result)


@contextmanager
def simulated_device():
    device, generator = SimulatedDevice(), torch.Generator
    stand_ins = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "set_device": lambda _: None,
        "get_device_name": lambda _: "simulated device",
        "get_device_capability": lambda _: (9, 0),
        "get_device_properties": lambda _: SimpleNamespace(total_memory=8 << 30),
        "mem_get_info": lambda _: (device.free, 8 << 30),
        "memory_reserved": lambda _: 0,
        "memory_allocated": lambda _: 0,
        "reset_peak_memory_stats": lambda _: None,
        "max_memory_allocated": lambda _: 1_000_000_000,
        "is_current_stream_capturing": lambda: False,
    }
    group = torch.optim.Optimizer._group_tensors_by_device_and_dtype

    def grouped_by_device(*args, **kwargs):  # That is done in C++, which sees through the pretence.
        return {(found[0][0][0].device, dtype): found for (_, dtype), found in group(*args, **kwargs).items()}

    with pytest.MonkeyPatch.context() as patch, device:
        for name, stand_in in stand_ins.items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(torch, "Generator", lambda *_, **__: generator())
        patch.setattr(torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", staticmethod(grouped_by_device))
        yield device
