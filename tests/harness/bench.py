"""One transformer family's tiny model and VAE, with short ways to run the nodes on them."""

import pytest
import torch

from frecas.frecas_core import Recipe

from .calls import call, predict
from .flow_networks import (
    FAMILIES,
    SPECS,
    flow_latent,
    flow_prompt,
    tiny_transformer,
    tiny_vae_for,
)
from .spies import assert_near

every_family = pytest.mark.parametrize("family", FAMILIES)
SHORT = Recipe(late_steps=(2,), map_weight=0.5)


class Bench:
    """Sizes are in cells, of which the native side has 8."""

    def __init__(self, family):
        self.family, self.cell = family, SPECS[family].cell
        self.model, self.vae = tiny_transformer(family), tiny_vae_for(family)
        self.job = {
            "model": self.model,
            "positive": flow_prompt(1),
            "negative": flow_prompt(2),
            "latent_image": self.latent(16, 16),
            "seed": 7,
            "steps": 3,
            "cfg": 3.0,
            "sampler_name": "euler",
            "scheduler": "simple",
        }

    def latent(self, *shape, **given):
        return flow_latent(self.family, *shape, **given)

    def image(self, height, width, batch=1):
        shape = (batch, height * self.cell, width * self.cell, 3)
        return torch.rand(shape, generator=torch.Generator().manual_seed(0))

    def sample(self, node_id, **changes):
        return call(node_id, **self.job | changes)["samples"]

    def cascade(self, **changes):
        return self.sample("FreCaSSampler", **{"vae": self.vae, "recipe": SHORT} | changes)

    def tiled(self, model=None):
        """Flat tiles that barely overlap: on 8 by 15 cells, at columns 0 and 7."""
        given = {"overlap": self.cell, "mode": "paper"}
        return call("MultiDiffusionTiles", model=model or self.model, **given)

    def with_left_region(self, prompt, **given):
        mask = torch.zeros(1, 16, 16)
        mask[..., :8] = 1
        regions = call("MultiDiffusionRegion", conditioning=prompt, mask=mask)
        given = {"model": self.model, "regions": regions, "vae": self.vae} | given
        return call("MultiDiffusionApplyRegions", **given)

    def predict(self, latent, **changes):
        job = self.job | changes
        guider = call("CFGGuider", **{k: job[k] for k in ("model", "positive", "negative", "cfg")})
        return predict(guider, {"samples": latent}, 0.6)

    def check_tiles(self, inputs_for):
        """Outside their overlap, tiles are separate runs. `inputs_for` takes a slice of columns."""
        latent = self.latent(8, 15, batch=2, seed=3)["samples"]
        whole = inputs_for(slice(0, 15))
        fused = self.predict(latent, **whole | {"model": self.tiled(whole.get("model"))})
        for tile, own in ((slice(0, 8), slice(0, 7)), (slice(7, 15), slice(1, 8))):
            alone = self.predict(latent[..., tile], **inputs_for(tile))
            assert_near(fused[..., tile][..., own], alone[..., own], 1e-3)
        return fused
