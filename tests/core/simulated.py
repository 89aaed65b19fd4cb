"""An accelerator without the hardware: torch's meta device, with its values kept on the host."""

from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

META = torch.device("meta")
# As on CUDA, these copy between the devices, or take their indices from the host.
_COPIES = ("copy_", "_to_copy")
_INDEXED = ("index", "index_put", "index_put_", "_index_put_impl_")


class Simulated(TorchDispatchMode):
    """Within it, the zoo takes its ways for an accelerator, and tensors of two devices cannot mix.

    Views of a meta tensor share its storage, so that is where its values hang.
    """

    def __enter__(self):
        # The zoo turns autocast off in places, and torch has none for this device.
        autocast = torch.autocast
        self.patch = mock.patch("torch.autocast", lambda _, **options: autocast("cpu", **options))
        self.patch.start()
        return super().__enter__()

    def __exit__(self, *error):
        self.patch.stop()
        return super().__exit__(*error)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        device = kwargs.get("device") or (META if any(x.is_meta for x in tensors) else None)
        on_host = device != META and not any(each.is_meta for each in tensors)
        if on_host or func.is_view or name.startswith("_sparse_coo"):
            return func(*args, **kwargs)
        strays = [each for each in tensors if each.is_cpu and each.ndim]
        if name in _INDEXED and args[0].is_meta:
            strays = [each for each in strays if not any(each is index for index in args[1])]
        assert name in _COPIES or not strays, f"{func} got tensors of two devices"
        given, options = tree_map_only(Tensor, _values, (args, kwargs))
        result = func(*given, **options | ({"device": "cpu"} if "device" in options else {}))
        if torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if func._schema.is_mutable and func._schema.returns and func._schema.returns[0].alias_info:
            return kwargs.get("out", args[0])
        return tree_map_only(Tensor, _on_device, result) if device == META else result


def _over(storage, like):
    tensor = torch.empty(0, dtype=like.dtype, device=storage.device)
    return tensor.set_(storage, like.storage_offset(), like.shape, like.stride())


def _values(tensor):
    if not tensor.is_meta:
        return tensor
    if tensor.is_sparse:
        parts = _values(tensor._indices()), _values(tensor._values())
        return torch.sparse_coo_tensor(*parts, tensor.shape, check_invariants=False)
    values = _over(tensor.untyped_storage().values, tensor)
    return values.conj() if tensor.is_conj() else values


def _on_device(values):
    storage = torch.UntypedStorage(values.untyped_storage().nbytes(), device=META)
    storage.values = values.untyped_storage()
    return _over(storage, values)
