"""The default cascade and panorama from `frecas_core` alone, on the networks that the nodes get."""

from functools import cache, partial
from itertools import count, product
from typing import Any

import torch
from comfy.k_diffusion.sampling import sample_dpmpp_2m
from comfy.ldm.modules.attention import optimized_attention
from comfy.model_management import load_models_gpu
from comfy.samplers import calculate_sigmas
from torch import Tensor

import frecas.frecas_core as core
from frecas.frecas_core import Size
from methods import Job

BLOCKS = list(product(("input", "middle", "output"), range(12)))


class Networks:
    def __init__(self, job: Job) -> None:
        load_models_gpu([job.model, job.vae.patcher], force_full_load=True)
        self.job, self.model, self.device = job, job.model.model, job.model.load_device
        self.sigmas = calculate_sigmas(self.model.model_sampling, "karras", 20).tolist()
        self.text = torch.cat([job.negative[0][0], job.positive[0][0]]).to(self.device)
        self.generator = torch.Generator(self.device).manual_seed(job.seed)
        vae, dtype, space = job.vae.first_stage_model, job.vae.vae_dtype, self.model.latent_format
        whole = core.Codec(
            encode=lambda images: space.process_in(vae.encode((images * 2 - 1).to(dtype)).float()),
            decode=lambda latents: vae.decode(space.process_out(latents).to(dtype)) / 2 + 0.5,
            cell=8,
        )
        self.codec = core.tiled_codec(whole, vae, exact=0)  # only SDXL's row encodes

    def noise(self, size: Size) -> Tensor:
        return torch.randn(1, 4, *size, generator=self.generator, device=self.device)

    def predict(self, x: Tensor, sigma: Tensor, **patches: Any) -> tuple[Tensor, ...]:
        """The clean predictions for the negative and the positive."""
        slots = {slot: dict.fromkeys(BLOCKS, patch) for slot, patch in patches.items()}
        extras = {"y": x.new_zeros(2 * len(x), self.model.adm_channels)}
        return self.model.apply_model(
            x.repeat(2, 1, 1, 1),
            sigma.expand(2 * len(x)),
            c_crossattn=self.text.repeat_interleave(len(x), 0),
            transformer_options={"patches_replace": slots},
            **extras if self.model.adm_channels else {},
        ).chunk(2)

    def image_of(self, latent: Tensor) -> Tensor:
        return self.codec.decode(latent).clamp(0, 1).cpu()


def cascade(job: Job) -> Tensor:
    networks, target = Networks(job), Size(job.native, job.native).times(job.scale / 8)
    plan = core.plan_cascade(target, core.Native("sdxl", job.native, 8), networks.sigmas)
    empty, sample = torch.zeros(1, 4, *target, device=networks.device), partial(stage_of, networks)
    latent = core.run_cascade(
        plan, empty, sample, networks.codec, lambda stage, _: networks.noise(stage.size)
    )
    return networks.image_of(latent)


def stage_of(networks: Networks, stage: core.Stage, start: core.Start) -> tuple[Tensor, Any]:
    recorder, steps_taken = None, count(1)
    fitted = cache(lambda grid, dtype: core.fit_maps(start.maps, grid).to(dtype))

    def in_windows(q: Tensor, k: Tensor, v: Tensor, block: dict[str, Any]) -> Tensor:
        grid = Size(*block["activations_shape"][2:])
        window = (stage.attention_window or stage.size.height) * grid.height // stage.size.height
        attend = partial(optimized_attention, heads=block["n_heads"])
        return core.windowed_attention(attend, q, k, v, grid, window)

    def with_maps(q: Tensor, k: Tensor, v: Tensor, block: dict[str, Any]) -> Tensor:
        grid, heads = Size(*block["activations_shape"][2:]), block["n_heads"]
        if recorder:
            recorder.add(q, k, heads, grid)
        attended = optimized_attention(q, k, v, heads)
        if start.maps is None:
            return attended
        return core.reuse_maps(attended, v, fitted(grid, q.dtype), stage.map_weight)

    def denoise(x: Tensor, sigma: Tensor) -> Tensor:
        nonlocal recorder
        if next(steps_taken) == stage.steps and stage.records_maps:
            recorder = core.MapRecorder()
        uncond, cond = networks.predict(x, sigma, attn1=in_windows, attn2=with_maps)
        cfg = networks.job.cfg
        return stage.guidance(cond, uncond, cfg) if stage.guidance else uncond.lerp(cond, cfg)

    sigmas = torch.tensor(stage.sigmas, device=networks.device)
    clean = sample_dpmpp_2m(denoise, start.clean + sigmas[0] * start.noise, sigmas, disable=True)
    return clean, recorder and recorder.average(stage.size)


def panorama(job: Job) -> Tensor:
    networks, tile, steps_taken = Networks(job), Size(job.native, job.native).times(1 / 8), count()
    canvas, tiling = Size(tile.height, round(tile.width * job.scale)), core.Tiling.of(tile)
    weight = tiling.weight(canvas, device=networks.device)

    def denoise(x: Tensor, sigma: Tensor) -> Tensor:
        windows = tiling.windows(canvas, job.seed, next(steps_taken))
        uncond, cond = networks.predict(torch.cat([core.crop(x, w) for w in windows]), sigma)
        tiles = uncond.lerp(cond, job.cfg).split(1)
        return core.fuse(canvas, ((w, t, weight) for w, t in zip(windows, tiles, strict=True)))

    sigmas = torch.tensor(networks.sigmas, device=networks.device)
    noisy = sigmas[0] * networks.noise(canvas)
    return networks.image_of(sample_dpmpp_2m(denoise, noisy, sigmas, disable=True))
