"""Reaches a transformer's attention calls, tells them apart by their lengths, and windows them."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from comfy.ldm.flux.layers import EmbedND
from comfy.model_base import BaseModel
from comfy.patcher_extension import WrapperExecutor
from torch import Tensor
from torch.nn.functional import pad

from ...frecas_core import Size, Tokens, Window, attend_in_parts, joint_parts
from ...frecas_core.joint import Part
from .families import Transformer
from .hooks import WINDOWS, Wrapper

SLOT = "optimized_attention_override"


class Call(NamedTuple):
    """An attention call, with its tensors as (batch, heads, tokens, width)."""

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    kernel: Callable[..., Tensor]
    keywords: dict[str, Any]

    def run(self) -> Tensor:
        """As (batch, tokens, heads * width)."""
        q, k, v, mask, kernel, keywords = self
        return kernel(q, k, v, q.shape[1], mask=mask, skip_reshape=True, **keywords)

    def among(self, queries: Tensor | slice, keys: Tensor | slice) -> Tensor | None:
        """The mask for some of the tokens. It may have a single row for all queries."""
        if self.mask is None:
            return None
        return (self.mask[..., queries, :] if self.mask.shape[-2] > 1 else self.mask)[..., keys]


class Reading(NamedTuple):
    """Where the image and the text are in one call. The text's keys come first."""

    rows: slice  # of the queries
    block: Window  # the part of the grid that those are
    text: int


class Layout(NamedTuple):
    """The tokens of one pass through the network."""

    family: Transformer
    grid: Size
    references: tuple[Size, ...]
    prompt: int

    @classmethod
    def of(cls, family: Transformer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Layout":
        """From the arguments of an APPLY_MODEL call."""
        x, _, _, context, *_ = args
        grid, *references = (
            Size(*(math.ceil(side / family.patch) for side in Size.of(latent)))
            for latent in (x, *kwargs.get("ref_latents", ()))
        )
        return cls(family, grid, tuple(references), context.shape[1])

    def tokens(self, call: Call) -> Tokens | None:
        """None unless the image attends to itself in this call, with the text or without."""
        length, multiple = call.q.shape[2], self.family.multiple
        sizes = (self.grid, *self.references)
        lengths = [math.ceil(size.area / multiple) * multiple for size in sizes]
        text = length - sum(lengths)  # patches and padding can make it longer than the prompt
        if length != call.k.shape[2] or not (text == 0 or text >= self.prompt):
            return None
        if self.references and not self.family.references_last:
            return None
        planes = (text + sum(lengths[:i]) for i, size in enumerate(sizes) if size == self.grid)
        return Tokens(length, text, self.grid, tuple(planes), self.family.centred)

    def reading(self, call: Call) -> Reading | None:
        """None unless the image attends to the text in this call."""
        whole, lengths = Window(0, 0, *self.grid), (call.q.shape[2], call.k.shape[2])
        if WINDOWS in call.keywords.get("transformer_options", {}):
            return call.keywords["transformer_options"][WINDOWS]
        if tokens := self.tokens(call):
            rows = slice(tokens.text, tokens.text + self.grid.area)
            return Reading(rows, whole, tokens.text) if tokens.text else None
        if lengths == (self.grid.area, self.prompt):  # Wan's cross-attention
            return Reading(slice(None), whole, self.prompt)
        return None


def call_overridden(
    executor: WrapperExecutor,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    around: Callable[[Call], Tensor],
) -> Tensor:
    """Go on with an APPLY_MODEL call. Any override that is there already becomes the kernel."""
    *inputs, options = args
    occupant = options.get(SLOT)

    def override(
        kernel: Callable[..., Tensor],
        q: Tensor,
        k: Tensor,
        v: Tensor,
        heads: int,
        mask: Tensor | None = None,
        skip_reshape: bool = False,
        **keywords: Any,
    ) -> Tensor:
        if not skip_reshape:
            q, k, v = (x.flatten(2).unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
        kernel = partial(occupant, kernel) if occupant else kernel
        call = Call(q, k, v, mask, kernel, keywords)
        return call.run() if keywords.get("skip_output_reshape") else around(call)

    return executor(*inputs, {**options, SLOT: override}, **kwargs)


def windowed_transformer(family: Transformer, model: BaseModel, side: int) -> Wrapper:
    """An APPLY_MODEL wrapper for one run, with windows of `side` latent cells."""
    window = max(2, side // family.patch)
    rope = partial(_rotations, getattr(model.diffusion_model, family.rope)) if family.rope else None
    parts = cache(partial(joint_parts, window=window, rope=rope))

    def apply_model(executor: WrapperExecutor, *args: Any, **kwargs: Any) -> Tensor:
        layout = Layout.of(family, args, kwargs)
        if max(layout.grid) <= window:
            return executor(*args, **kwargs)

        def around(call: Call) -> Tensor:
            if (tokens := layout.tokens(call)) is None:
                return call.run()
            attend = partial(_attend, call, tokens.text)
            return attend_in_parts(attend, *call[:3], parts(tokens, device=call.q.device))

        return call_overridden(executor, args, kwargs, around)

    return apply_model


def _attend(call: Call, text: int, q: Tensor, k: Tensor, v: Tensor, part: Part) -> Tensor:
    block = part.block
    reading = Reading(slice(block.size.area), block, text) if block and text else None
    options = {**call.keywords["transformer_options"], WINDOWS: reading}
    keywords = call.keywords | {"transformer_options": options}
    return Call(q, k, v, call.among(part.queries, part.keys), call.kernel, keywords).run()


def _rotations(embedder: EmbedND, positions: Tensor) -> Tensor:
    """Flux 2 has a fourth axis, along its text."""
    return embedder(pad(positions, (0, len(embedder.axes_dim) - 3))[None])[0, 0]
