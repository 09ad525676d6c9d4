"""ComfyUI checks what is typed into a widget, but not what arrives through a link."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..frecas_core.checks import check_range


def check_input(socket: io.Input, value: Any) -> None:
    """Refuses numbers that the widget would, and tensors that are not finite."""
    if isinstance(socket, io.Int.Input | io.Float.Input):
        limits = (limit for limit in (socket.min, socket.max) if limit is not None)
        check_range(socket.id, value, *limits)
    elif isinstance(socket, io.Sigmas.Input):
        for level in value.tolist():
            check_range(f"A level of {socket.id}", level, 0)
    elif isinstance(socket, io.Latent.Input):
        for part in ("samples", "noise_mask"):
            if isinstance(tensor := value.get(part), Tensor) and not tensor.isfinite().all():
                raise ValueError(
                    f"{socket.id} has NaN or infinite values in its {part}. Mend the node that "
                    "made it; a VAE in fp16 is the usual cause."
                )
