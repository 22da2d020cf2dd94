"""A second device for machines that have none, as a plugin: `pytest -p standin`.

Its tensors keep their values on the CPU, but like CUDA's they cannot be mixed with the host's or
read by NumPy. A process can register only one such device, and never undo that.
"""

import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

NAME, aten = "standin", torch.ops.aten
MAY_MIX = {"copy_", "_to_copy", "index", "index_put", "index_put_", "_index_put_impl_"}
fetched = []  # the size of each tensor that the host has waited for


class Backend(backend_registration._DummyBackendModule):
    state = torch.zeros(1, dtype=torch.uint8)

    def get_rng_state(self, device=None):
        return self.state

    def set_rng_state(self, state, device=None):
        self.state = state

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend(NAME, Backend())
DEVICE = torch.device(NAME, 0)


class OffHost(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        made = cls._make_wrapper_subclass(
            cls, values.shape, **layout, dtype=values.dtype, device=DEVICE
        )
        made.on_cpu = values
        return made

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        tensors = list(filter(torch.is_tensor, tree_leaves([args, kwargs])))
        may_mix = name == "copy_" or (name in MAY_MIX and isinstance(args[0], cls))
        if not may_mix and any(each.is_cpu and each.ndim for each in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}.")
        goes_home = args[0].is_cpu if name == "copy_" else kwargs.get("device") == CPU
        if goes_home or name in ("_local_scalar_dense", "equal", "nonzero"):
            fetched.append(tensors[0].numel())
        args, kwargs = tree_map_only(cls, lambda each: each.on_cpu, (args, kwargs))
        operator = aten._conj_physical.default if name == "_conj" else operator
        result = operator(*args, **kwargs | {"device": CPU} if "device" in kwargs else kwargs)
        if goes_home:
            return result
        written = {id(x.on_cpu): x for x in tensors if isinstance(x, cls)}
        written = written if operator._schema.is_mutable else {}
        return tree_map_only(
            torch.Tensor, lambda x: written[id(x)] if id(x) in written else cls(x), result
        )


CPU = torch.device("cpu")
kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
kernels.impl(
    "empty.memory_format",
    lambda size, dtype=None, memory_format=None, **_: OffHost(
        torch.empty(size, dtype=dtype, memory_format=memory_format, device=CPU)
    ),
)
kernels.impl(
    "empty_strided",
    lambda size, stride, dtype=None, **_: OffHost(
        torch.empty_strided(size, stride, dtype=dtype, device=CPU)
    ),
)
kernels.impl("_copy_from", lambda source, into, *_: OffHost(into.on_cpu.copy_(source)))


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        assert device == DEVICE


def trainer_options():
    strategy = SingleDeviceStrategy(DEVICE, Accelerator())
    return {"strategy": strategy, "accelerator": "auto", "inference_mode": False}
