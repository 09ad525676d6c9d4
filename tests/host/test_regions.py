import logging

import comfy.hooks
import comfy.samplers
import pytest
import torch

from frecas.frecas_core import Size, Tiling
from frecas.nodes.host.tiles import with_tiles
from harness.calls import call, empty, predict, run_node
from harness.networks import build_controlnet, random_prompt
from harness.spies import assert_near, distance, replace_network, sizes_in, watch

EARLY, LATE = 10.0, 1.0  # sigmas inside and outside bootstrapping


def columns(start, stop, width=8, value=1.0):
    mask = torch.zeros(1, 8, width)
    mask[..., start:stop] = value
    return mask


def chain(*links):
    regions = None
    for link in links:
        regions = call("MultiDiffusionRegion", regions=regions, **link)
    return regions


def saying(value):
    return [[torch.full((1, 77, 16), float(value)), {}]]


@pytest.fixture
def guided(job, tiny_vae):
    """One guided prediction on a fixed latent, with regions if there are any."""

    def run(*links, sigma=LATE, width=8, options=None, **changes):
        given = {name: job[name] for name in ("model", "positive", "negative", "cfg")} | changes
        if links:
            inputs = {"model": given["model"], "regions": chain(*links), "vae": tiny_vae}
            given["model"] = call("MultiDiffusionApplyRegions", **inputs, **options or {})
        x = 5 * torch.randn(2, 4, 8, width, generator=torch.Generator().manual_seed(0))
        return predict(call("CFGGuider", **given), {"samples": x}, sigma)

    return run


@pytest.fixture
def echo(job):
    """A model that predicts its prompt's value, which is 0 for the negative."""
    model = replace_network(job["model"], lambda x, _, c: c["c_crossattn"][:, :1, :1, None] + 0 * x)
    return {"model": model, "positive": saying(1), "negative": saying(0), "cfg": 2}


def row(prediction, image=0):
    return pytest.approx((prediction[image, 0, 0] * 0.18215).tolist(), abs=1e-4)


def test_weights_overlaps_negatives_and_the_background(guided, echo):
    result = guided(
        {"conditioning": saying(10), "mask": columns(1, 4)},
        {"conditioning": saying(20), "mask": columns(3, 5), "weight": 3},
        {"conditioning": saying(30), "mask": columns(5, 6, value=0.5)},
        {"conditioning": saying(40), "mask": columns(6, 7), "negative": saying(5)},
        **echo,
    )
    assert row(result) == [2, 20, 20, 35, 40, 31, 75, 2]


@pytest.mark.parametrize("sigma", [EARLY, LATE])
def test_masks_of_any_size_and_one_for_each_image(sigma, guided, echo):
    masks = torch.cat([columns(0, 50, 100), columns(50, 100, 100)])
    result = guided({"conditioning": saying(10), "mask": masks}, sigma=sigma, **echo)
    assert row(result, 0) == [20] * 4 + [2] * 4
    assert row(result, 1) == [2] * 4 + [20] * 4


def test_the_background_fills_in_while_a_regions_prompt_is_off(guided, echo):
    early_only = call("ConditioningSetTimestepRange", conditioning=saying(10), start=0, end=0.3)
    link = {"conditioning": early_only, "mask": columns(0, 4)}
    assert row(guided(link, sigma=EARLY, **echo)) == [20] * 4 + [2] * 4
    assert row(guided(link, sigma=LATE, **echo)) == [2] * 8


def test_the_background_fills_in_where_a_regions_prompt_has_a_smaller_mask(guided, echo):
    narrow = call("ConditioningSetMask", conditioning=saying(10), mask=columns(0, 2))
    assert (
        row(guided({"conditioning": narrow, "mask": columns(0, 4)}, **echo)) == [20] * 2 + [2] * 6
    )


def test_regions_applied_twice_add_up(guided, echo, tiny_vae):
    first = chain({"conditioning": saying(10), "mask": columns(0, 2)})
    model = call("MultiDiffusionApplyRegions", model=echo["model"], regions=first, vae=tiny_vae)
    result = guided({"conditioning": saying(20), "mask": columns(6, 8)}, **echo | {"model": model})
    assert row(result) == [20] * 2 + [2] * 4 + [40] * 2


def test_a_combined_prompt_counts_once(guided, echo):
    link = {"conditioning": saying(10) + saying(30), "mask": columns(0, 8, value=0.5)}
    assert row(guided(link, **echo)) == [21] * 8


@pytest.mark.parametrize(("sigma", "passes"), [(LATE, 3 + 2), (EARLY, 2 * 3 + 2)])
def test_regions_share_the_negatives_pass_outside_bootstrapping(sigma, passes, guided, job):
    calls = watch(job["model"])
    links = [{"conditioning": saying(i), "mask": columns(2 * i, 2 * i + 2)} for i in range(3)]
    guided(*links, sigma=sigma)
    assert sum(len(c.x) for c in calls) == 2 * passes


@pytest.mark.parametrize(("sigma", "passes"), [(LATE, 4 * 2 + 1), (EARLY, 4 * 2 + 2)])
@pytest.mark.parametrize("tiles_first", [True, False])
def test_a_region_costs_only_the_tiles_it_touches(sigma, passes, tiles_first, job, tiny_vae):
    regions = chain({"conditioning": saying(10), "mask": columns(9, 13, 32)})
    patches = [
        lambda m: with_tiles(m, Tiling(Size(8, 8), Size(0, 0), "paper")),
        lambda m: call("MultiDiffusionApplyRegions", model=m, regions=regions, vae=tiny_vae),
    ]
    model = patches[tiles_first](patches[not tiles_first](job["model"]))
    calls = watch(model)
    guider = call("CFGGuider", model=model, positive=job["positive"], negative=job["negative"])
    predict(guider, empty(256, 64), sigma)
    assert sizes_in(calls) == [(8, 8)]
    assert sum(len(c.x) for c in calls) == passes


@pytest.mark.parametrize("backdrop", ["grey", "random colours"])
def test_bootstrapping_shows_a_region_a_noised_flat_colour_outside_its_mask(backdrop, guided, job):
    calls = watch(job["model"])
    link = {"conditioning": saying(10), "mask": columns(0, 8, 64)}
    guided(link, sigma=EARLY, width=64, options={"backdrop": backdrop, "centre": False})
    background, region = (c.x for c in calls)
    assert torch.equal(region[..., :8], background[..., :8])
    assert float(region[..., 8:].std()) == pytest.approx(EARLY, rel=0.05)
    calls.clear()
    guided(link, sigma=EARLY, width=64, options={"bootstrap": 0})
    assert len(calls) == 1


@pytest.mark.parametrize(("tile_width", "middle"), [(512, slice(30, 34)), (64, slice(2, 6))])
def test_bootstrapping_shows_a_region_in_the_middle_with_its_hint(tile_width, middle, guided, job):
    control, hints = build_controlnet(job["model"]), []
    control.control_model.forward = lambda x, hint, **_: hints.append(hint) or {}
    image = columns(1, 5, 64)[..., None].expand(-1, -1, -1, 3)
    own = call("ControlNetApply", conditioning=saying(10), control_net=control, image=image)
    model = call("MultiDiffusionTiles", model=job["model"], tile_width=tile_width)
    calls = watch(model)
    guided({"conditioning": own, "mask": columns(1, 5, 64)}, sigma=EARLY, width=64, model=model)
    assert torch.equal(calls[-1].x[:2, ..., middle], calls[0].x[:2, ..., 1:5])
    (hint,) = hints
    assert hint[..., ::8][..., middle].sum() == hint[..., ::8].sum() > 0


def test_a_regions_lora_acts_there_alone_and_is_gone_afterwards(guided, job):
    name = "diffusion_model.input_blocks.1.1.transformer_blocks.0.attn2.to_v"
    lora = {
        f"{name}.lora_up.weight": torch.ones(32, 1),
        f"{name}.lora_down.weight": torch.ones(1, 16),
    }
    hooks = comfy.hooks.create_hook_lora(lora, 1, 0)
    positive, negative = (
        comfy.hooks.set_hooks_for_conditioning(job[side], hooks)
        for side in ("positive", "negative")
    )
    plain, everywhere = guided(), guided(positive=positive, negative=negative)
    result = guided({"conditioning": positive, "mask": columns(0, 4)})
    assert distance(plain, everywhere) > 0.01
    assert_near(result, torch.cat([everywhere[..., :4], plain[..., 4:]], -1))
    assert torch.equal(guided(), plain)
    inverse = guided(
        {"conditioning": job["positive"], "negative": job["negative"], "mask": columns(4, 8)},
        positive=positive,
        negative=negative,
    )
    assert_near(inverse, result)


@pytest.mark.parametrize("tiled", [False, True])
def test_a_regions_controlnet_acts_there_and_the_samplers_everywhere(tiled, guided, job):
    def apply(seed, positive, negative):
        image = torch.rand(1, 64, 128, 3, generator=torch.Generator().manual_seed(seed))
        control = build_controlnet(job["model"], seed)
        given = {"control_net": control, "image": image, "positive": positive, "negative": negative}
        return dict(
            zip(("positive", "negative"), run_node("ControlNetApplyAdvanced", **given), strict=True)
        )

    model = call("MultiDiffusionTiles", model=job["model"]) if tiled else job["model"]
    own = random_prompt(model, 3)
    common = {"model": model, "width": 16}
    whole = apply(0, job["positive"], job["negative"])
    inherited = apply(0, own, job["negative"])
    result = guided(
        {"conditioning": own, "mask": columns(0, 4, 16)},
        {"conditioning": apply(1, own, own)["positive"], "mask": columns(4, 8, 16)},
        **whole | common,
    )
    parts = [guided(**prompts | common) for prompts in (inherited, apply(1, **inherited), whole)]
    assert distance(parts[0], parts[1]) > 0.01
    assert_near(result, torch.cat([parts[0][..., :4], parts[1][..., 4:8], parts[2][..., 8:]], -1))


def test_regions_are_laid_out_in_the_first_stage_of_a_cascade_and_kept(job, tiny_vae):
    regions = chain({"conditioning": saying(10), "mask": columns(0, 4)})
    model = call("MultiDiffusionApplyRegions", model=job["model"], regions=regions, vae=tiny_vae)
    calls = watch(model)
    call("FreCaSSampler", vae=tiny_vae, **job | {"model": model, "latent_image": empty(256, 256)})
    bootstrapping = [c for c in calls if len(c.x) == 2]
    assert sizes_in(bootstrapping) == [(8, 8)]
    assert sizes_in(c for c in calls if len(c.x) == 3) == [(8, 8), (16, 16), (32, 32)]


@pytest.mark.parametrize("sampler_name", comfy.samplers.KSampler.SAMPLERS)
def test_every_sampler_ends_on_each_regions_own_prediction(sampler_name, job, echo, tiny_vae):
    regions = chain({"conditioning": saying(10), "mask": columns(0, 9, 16)})
    job |= echo | {"sampler_name": sampler_name, "regions": regions, "vae": tiny_vae, "cfg": 1}
    result = call("MultiDiffusionRegionSampler", **job)["samples"] * 0.18215
    assert result[0].mean((0, 1)).tolist() == pytest.approx([10] * 9 + [1] * 7, abs=0.1)


def test_the_region_sampler_is_its_parts(job, tiny_vae):
    given = {"regions": chain({"conditioning": saying(1), "mask": columns(0, 3)}), "vae": tiny_vae}
    model = call("MultiDiffusionApplyRegions", model=job["model"], **given)
    parts = call("KSampler", **job | {"model": call("MultiDiffusionTiles", model=model)})
    assert torch.equal(
        call("MultiDiffusionRegionSampler", **job, **given)["samples"], parts["samples"]
    )


def test_an_empty_mask_costs_nothing_and_is_reported(guided, job, caplog):
    calls = watch(job["model"])
    with caplog.at_level(logging.WARNING):
        result = guided({"conditioning": saying(10), "mask": torch.zeros(1, 64, 64)}, sigma=EARLY)
    assert "empty mask" in caplog.text
    assert [len(c.x) for c in calls] == [4]
    assert torch.equal(result, guided(sigma=EARLY))


@pytest.mark.parametrize("mask", [None, torch.zeros(0, 8, 8), torch.full((1, 8, 8), torch.nan)])
def test_no_mask(mask):
    with pytest.raises(ValueError, match="mask is missing"):
        chain({"conditioning": saying(1), "mask": mask})


def test_no_regions(model, tiny_vae):
    with pytest.raises(ValueError, match="regions is missing"):
        call("MultiDiffusionApplyRegions", model=model, regions=None, vae=tiny_vae)
