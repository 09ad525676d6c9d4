"""How cost, the largest call and memory grow from 4096 to 16384 px."""

import weakref
from argparse import Namespace
from typing import Any

from comfy.patcher_extension import WrapperExecutor, WrappersMP
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import methods
import report
from harness.cards import on_card
from harness.counting import counted
from harness.loader import NARROW
from harness.networks import TINY, TINY_VAE, build_model, build_vae, random_prompt
from methods import Job

SCALES = (4, 8, 16)
CARDS = {"large": 4, "small": 2.25}  # the largest call, in native sides
REDUCED_NATIVE = 96


def main(_: Namespace) -> None:
    report.heading("Reduced SDXL, small card", "Peak, MB", "One call, MB", "The rest, in canvases")
    for scale in SCALES:
        peak, call = peaks(scale)
        canvas = 4 * 4 * (scale * REDUCED_NATIVE // 8) ** 2
        cells = f"{peak / 2**20:.2f}", f"{call / 2**20:.2f}", f"{(peak - call) / canvas:.1f}"
        report.row(f"{scale} native sides", *cells)
    report.heading("SDXL", "TFLOP", "For its area", "Largest network call", "Largest VAE call")
    for card, sides in CARDS.items():
        per_area = []
        for scale in SCALES:
            model, vae, bill = counted("SDXL", 1024)
            on_card(model, vae, sides * 128)
            job = Job(model, vae, random_prompt(model, 1), random_prompt(model, 2), 1024, scale)
            job.decode(methods.cascade(job), ours=True)
            per_area.append(bill.total / scale**2)
            pixels = [[side * 8 for side in shape[-2:]] for shape in bill.network_shapes]
            encoded = [shape[-2:] for shape in bill.vae_shapes if shape[1] == 3]
            largest = (max(sides, key=lambda s: s[0] * s[1]) for sides in (pixels, encoded))
            cells = f"{bill.total:,.0f}", f"{per_area[-1] / per_area[0]:.2f}"
            report.row(f"{scale * 1024}, {card} card", *cells, *(f"{w}x{h}" for h, w in largest))


def peaks(scale: int) -> tuple[int, int]:
    """The most bytes in use while sampling, and the most that one network call adds."""
    model = build_model("SDXL", REDUCED_NATIVE, **TINY | NARROW)
    vae, tracker, calls = build_vae(**TINY_VAE), LiveBytes(), [0]
    on_card(model, vae, CARDS["small"] * REDUCED_NATIVE / 8)
    tracker.seen |= {weight.untyped_storage() for weight in model.model.parameters()}

    def sampling(executor: WrapperExecutor, *args: Any, **kwargs: Any) -> Tensor:
        with tracker:
            return executor(*args, **kwargs)

    def network(executor: WrapperExecutor, *args: Any, **kwargs: Any) -> Tensor:
        before, tracker.recent = tracker.live, 0
        result = executor(*args, **kwargs)
        calls.append(tracker.recent - before)
        return result

    model.add_wrapper(WrappersMP.OUTER_SAMPLE, sampling)
    model.add_wrapper(WrappersMP.APPLY_MODEL, network)
    prompts = random_prompt(model, 1), random_prompt(model, 2)
    methods.cascade(Job(model, vae, *prompts, REDUCED_NATIVE, scale))
    return tracker.peak, max(calls)


class LiveBytes(TorchDispatchMode):
    """Counts every tensor that is touched while it is on, as a device would hold it."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: weakref.WeakSet[Any] = weakref.WeakSet()
        self.live = self.peak = self.recent = 0

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        for tensor in tree_leaves((args, result)):
            if (
                isinstance(tensor, Tensor)
                and (storage := tensor.untyped_storage()) not in self.seen
            ):
                self.seen.add(storage)
                self.add(storage.nbytes())
                weakref.finalize(storage, self.add, -storage.nbytes())
        return result

    def add(self, size: int) -> None:
        self.live += size
        self.peak, self.recent = max(self.peak, self.live), max(self.recent, self.live)
