"""Whatever has a place on the canvas follows its tile."""

import pytest
import torch
from comfy_extras.nodes_sag import SelfAttentionGuidance

from frecas.frecas_core import Size, Tiling
from frecas.nodes.host.stages import record_maps
from frecas.nodes.host.tiles import with_tiles
from harness.calls import call, empty, predict, run_node
from harness.networks import build_adapter, build_controlnet, random_prompt, tiny_model
from harness.spies import assert_near, distance, replace_network, watch

SIDE_BY_SIDE = Tiling(Size(8, 8), Size(0, 0), "paper")


def random(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def controlled(prompts, control, image, **more):
    given = dict(zip(("positive", "negative"), prompts, strict=True))
    return run_node("ControlNetApplyAdvanced", control_net=control, image=image, **given, **more)


def controlnet(model, prompts, part):
    return controlled(prompts, build_controlnet(model), part(random(1, 64, 192, 3), -2))


def a_hint_for_each_image(model, prompts, part):
    return controlled(prompts, build_controlnet(model), part(random(2, 64, 192, 3), -2))


def a_chain_with_an_adapter(model, prompts, part):
    prompts = controlled(
        controlnet(model, prompts, part), build_adapter(), part(random(1, 64, 192, 3, seed=1), -2)
    )
    return controlled(prompts, build_controlnet(model, 2), part(random(1, 128, 384, 3, seed=2), -2))


def a_masked_controlnet(model, prompts, part):
    control, mask = build_controlnet(model, masked=True), part(random(1, 1, 32, 96, seed=1), -1)
    return controlled(prompts, control, part(random(1, 64, 192, 3), -2), extra_concat=[mask])


def a_masked_prompt(model, prompts, part):
    mask = part(random(2, 8, 24) * (torch.arange(24) > 10), -1)
    masked = call(
        "ConditioningSetMask", conditioning=random_prompt(model, 3), mask=mask, strength=2
    )
    return prompts[0] + masked, prompts[1]


def three_prompts_for_two_images(model, prompts, part):
    text = torch.cat([random_prompt(model, seed)[0][0] for seed in range(3)])
    return [[text, prompts[0][0][1]]], prompts[1]


def an_inpainting_image(model, prompts, part):
    extra = {"concat_latent_image": part(random(1, 4, 8, 24), -1)}
    extra["concat_mask"] = part(random(1, 1, 8, 24, seed=1), -1)
    return [[[text, options | extra] for text, options in prompt] for prompt in prompts]


@pytest.mark.parametrize(
    ("family", "channels", "condition"),
    [
        ("SD1.5", 4, controlnet),
        ("SD1.5", 4, a_hint_for_each_image),
        ("SD1.5", 4, a_chain_with_an_adapter),
        ("SD2.1", 4, a_masked_controlnet),
        ("SD1.5", 4, a_masked_prompt),
        ("SD1.5", 4, three_prompts_for_two_images),
        ("SD1.5", 9, an_inpainting_image),
        ("SDXL", 4, controlnet),
    ],
)
def test_tiles_side_by_side_are_separate_stock_runs(family, channels, condition):
    model, x = tiny_model(family, in_channels=channels), random(2, 4, 8, 24) * 10
    plain = random_prompt(model, 1), random_prompt(model, 2)

    def run(model, part, prompts=None):
        positive, negative = prompts or condition(model, plain, part)
        guider = call("CFGGuider", model=model, positive=positive, negative=negative, cfg=3)
        return predict(guider, {"samples": part(x, -1)})

    tiles = with_tiles(model, SIDE_BY_SIDE)
    apart = torch.cat([run(model, lambda t, axis, i=i: t.chunk(3, axis)[i]) for i in range(3)], -1)
    assert_near(run(tiles, lambda t, _: t), apart)
    assert distance(run(tiles, lambda t, _: t, plain), apart) > 0.01


@pytest.mark.parametrize("wrap", ["none", "both"])
def test_a_hint_of_another_shape_lies_where_comfyui_puts_it_and_runs_on_tiles_only(wrap, job):
    """The ControlNet's network hands on its hint, and the model predicts what it is handed."""
    control, sizes = build_controlnet(job["model"]), set()

    def hand_on(x, hint, **_):
        sizes.add(tuple(hint.shape[2:]))
        return {"middle": [torch.nn.functional.avg_pool2d(hint, 8)[:, [0, 1, 2, 0]]]}

    control.control_model.forward = hand_on
    job["model"] = replace_network(
        job["model"], lambda x, _, c: c["control"]["middle"][0].expand_as(x)
    )
    prompts = controlled((job["positive"], job["negative"]), control, random(1, 333, 211, 3))
    job |= {"positive": prompts[0], "negative": prompts[1], "latent_image": empty(200, 136, 2)}
    result = call("MultiDiffusionTiledSampler", wrap=wrap, **job)["samples"]
    assert sizes == {(64, 64)}
    assert prompts[0][0][1]["control"].cond_hint is None
    assert_near(result, call("KSampler", **job)["samples"])


@pytest.mark.parametrize("wrap", ["none", "both"])
@pytest.mark.parametrize(
    "placing",
    [
        {"area": (9, 13, 3, 5), "strength": 2.0},
        {"area": ("percentage", 1, 0.9, 0, 0.05)},
        {"mask": (torch.arange(40) > 25).float().expand(1, 40, 40), "set_area_to_bounds": True},
        {"mask": torch.zeros(1, 8, 8)},
    ],
)
def test_areas_and_masks_count_what_they_count_untiled(placing, wrap, job):
    def by_prompt(x, _, c):
        return x.sin() + c["c_crossattn"][:, :1, :1, None]

    text, options = random_prompt(job["model"], 3)[0]
    job |= {"model": replace_network(job["model"], by_prompt), "latent_image": empty(200, 136, 2)}
    job |= {"positive": [*job["positive"], [text, options | placing]], "steps": 1}
    result = call("MultiDiffusionTiledSampler", wrap=wrap, **job)["samples"]
    assert_near(result, call("KSampler", **job)["samples"])


def test_an_area_is_seen_alone_and_costs_only_its_tile(job):
    area = [[job["positive"][0][0], {"area": (8, 16, 0, 32)}]]
    model = with_tiles(job["model"], Tiling(Size(8, 24), Size(0, 0), "paper"))
    calls = watch(model)
    predict(call("BasicGuider", model=model, conditioning=area), empty(384, 64))
    assert [tuple(c.x.shape) for c in calls] == [(1, 4, 8, 16)]


def test_what_cannot_follow_a_tile_is_named(job):
    def adapter(q, k, v, block):
        raise AssertionError("sampling started")

    adapter.kwargs = [{"mask": torch.ones(1, 8, 8)}]
    adapted = job["model"].clone()
    adapted.set_model_attn2_replace(adapter, "middle", 0)
    boxed = [[job["positive"][0][0], {"gligen": ("position", None, [])}]]
    for name, changes in {
        "GLIGEN": {"positive": boxed},
        "IPAdapter's attn_mask": {"model": adapted},
        "SelfAttentionGuidance": {"model": SelfAttentionGuidance.execute(job["model"], 0.5, 2)[0]},
    }.items():
        with pytest.raises(ValueError, match=f"{name}.* cannot follow tiles"):
            call("MultiDiffusionTiledSampler", **job | changes)


def test_tiles_get_copies_of_the_prompts_but_maps_keep_to_the_originals(model):
    positive, negative = random_prompt(model, 1), random_prompt(model, 1)
    tiled = with_tiles(model, SIDE_BY_SIDE)
    maps = record_maps(tiled, positive, negative, random(1, 4, 8, 24), 1.0)
    assert set(map(id, maps)) == {id(positive[0][0]), id(negative[0][0])}
