"""`torch.compile` wraps a module, and so changes the names of its weights."""

from typing import Any

from torch import nn

_WRAPPER = "_orig_mod."


def is_wrapped(module: object) -> bool:
    return isinstance(module, nn.Module) and hasattr(module, _WRAPPER.rstrip("."))


def match_weight_names(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A hook for loading, so that weights pass between a compiled model and a plain one."""
    own = {key.replace(_WRAPPER, ""): key for key in module.state_dict(prefix=prefix)}
    for key in list(state):
        if (name := own.get(key.replace(_WRAPPER, ""), key)) != key:
            state[name] = state.pop(key)
