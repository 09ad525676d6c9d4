"""diffusers' own panorama pipeline, on the very network that a ComfyUI MODEL holds."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import comfy.model_base
import comfy.model_management
import diffusers
import torch
from diffusers.configuration_utils import FrozenDict
from torch import Tensor

from methods import Job

VIEWS_AT_ONCE = 16  # as many as the pack batches


class AsDiffusers(diffusers.ModelMixin):
    config = FrozenDict(in_channels=4, time_cond_proj_dim=None)

    def __init__(self, unet: torch.nn.Module) -> None:
        super().__init__()
        self.unet = unet

    def forward(self, x: Tensor, t: Tensor, encoder_hidden_states: Tensor, **_: Any) -> Any:
        # The pipeline interleaves the rows of x, but gives all of one view's negatives first.
        text = encoder_hidden_states.unflatten(0, (-1, 2, self.batch)).transpose(1, 2).flatten(0, 2)
        timesteps = t.expand(len(x)).float()
        return SimpleNamespace(sample=self.unet(x, timesteps, text, transformer_options={}))


def diffusers_panorama(job: Job, steps: int) -> dict[str, Tensor]:
    comfy.model_management.load_models_gpu([job.model], force_full_load=True)
    model = job.model.model
    predicts_v = model.model_type == comfy.model_base.ModelType.V_PREDICTION
    scheduler = diffusers.DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        clip_sample=False,
        steps_offset=1,
        prediction_type="v_prediction" if predicts_v else "epsilon",
    )
    unet = AsDiffusers(model.diffusion_model)
    unet.batch = job.batch
    diffusers.logging.set_verbosity_error()
    pipeline = diffusers.StableDiffusionPanoramaPipeline(
        None, None, None, unet, scheduler, None, None, requires_safety_checker=False
    )
    pipeline.set_progress_bar_config(disable=True)
    cells = job.native // 8
    pipeline.get_views = partial(pipeline.get_views, window_size=cells, stride=cells // 8)
    positive, negative = (
        prompt[0][0].expand(job.batch, -1, -1).to(unet.device, unet.dtype)
        for prompt in (job.positive, job.negative)
    )
    latents = pipeline(
        prompt_embeds=positive,
        negative_prompt_embeds=negative,
        width=job.scale * job.native,
        height=job.native,
        num_inference_steps=steps,
        guidance_scale=job.cfg,
        view_batch_size=max(1, VIEWS_AT_ONCE // job.batch),
        generator=torch.Generator().manual_seed(job.seed),
        output_type="latent",
    ).images
    return {"samples": model.process_latent_out(latents.float().cpu())}
