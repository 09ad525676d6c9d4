"""A cancel or an error, in any phase, leaves nothing behind. Nor does a run that ends well."""

import gc
import threading
import weakref

import comfy.model_management
import comfy.samplers
import pytest
import torch
from comfy.patcher_extension import WrappersMP

from frecas.nodes.host.control import beside_the_model
from frecas.nodes.host.vae import check_vae
from harness.calls import call
from harness.cards import on_card
from harness.combinations import Workflow
from harness.networks import tiny_model
from harness.spies import assert_near

CANCEL = comfy.model_management.InterruptProcessingException


def busy_workflow(family="SD1.5"):
    """With a LoRA, a mask and a ControlNet, and large enough for tiles in the VAE too."""
    workflow = Workflow(family, (18, 20), 1, True, True, "LoRA", "dpmpp_2m")
    on_card(workflow.job["model"], workflow.vae)
    return workflow


def state_of(workflow):
    model, job = workflow.job["model"], workflow.job
    control = job["positive"][0][1]["control"]
    layers = [*model.model.modules(), *workflow.vae.first_stage_model.modules()]
    return {
        "options": repr(model.model_options),
        "patches": (list(model.patches), list(model.object_patches), repr(model.wrappers)),
        "attachments": dict(model.attachments),
        "hooks": sum(len(layer._forward_pre_hooks) + len(layer._forward_hooks) for layer in layers),
        "modes": torch.overrides._get_current_function_mode_stack(),
        "hint": (control.cond_hint, control.timestep_range),
        "conds": repr([job["positive"], job["negative"]]),
        "latent": {key: value.tolist() for key, value in job["latent_image"].items()},
    }


def layer_of(workflow, part):
    if part == "network":
        return workflow.job["model"].model.diffusion_model.middle_block[1].norm
    if part == "ControlNet":
        return workflow.job["positive"][0][1]["control"].control_model
    return getattr(workflow.vae.first_stage_model, part).norm_out


@pytest.mark.parametrize("node", ["tiled cascade", "upscale", "wrapped tiles"])
def test_a_fault_in_any_phase_leaves_no_trace(node, monkeypatch):
    monkeypatch.setattr("frecas.nodes.host.memory.VAE_TILES", (128,))
    workflow, seen = busy_workflow(), []
    with torch.inference_mode():
        check_vae(workflow.vae, workflow.job["model"])  # its encode is made once only
    for part in ("network", "ControlNet", "encoder", "decoder"):
        layer_of(workflow, part).register_forward_hook(lambda layer, *_: seen.append(layer))
    before = state_of(workflow)
    image = workflow.run(node, regions=True)
    order = seen.copy()
    assert state_of(workflow) == before
    vae_calls = [at for at, layer in enumerate(order) if isinstance(layer, torch.nn.GroupNorm)]
    assert len(set(order)) == 4
    # The first and last call of each part, and one from the middle of the VAE's work.
    places = {order.index(layer) for layer in order} | {vae_calls[len(vae_calls) // 2]}
    places |= {len(order) - 1 - order[::-1].index(layer) for layer in order}
    for place, fault in zip(sorted(places), [CANCEL, RuntimeError] * 5, strict=False):

        def fail(*_, place=place, fault=fault):
            if len(seen) == place + 1:
                raise fault

        seen.clear()
        with order[place].register_forward_hook(fail), pytest.raises(fault):
            workflow.run(node, regions=True)
        assert state_of(workflow) == before
    assert torch.equal(workflow.run(node, regions=True), image)


@pytest.mark.parametrize("family", ["SD1.5", "Flux"])
def test_an_unloaded_model_is_freed_though_its_result_is_kept(family):
    workflow = Workflow(family, (16, 16), 1, False, False, None, "euler")
    recipe = call("FreCaSRecipe", tile_size=80, late_steps="2")
    result = call("FreCaSSampler", vae=workflow.vae, recipe=recipe, **workflow.job)
    network = weakref.ref(workflow.job["model"].model.diffusion_model)
    del workflow
    comfy.model_management.unload_all_models()
    gc.collect()
    assert network() is None
    assert result["samples"].isfinite().all()


def test_runs_leave_no_tensors():
    def tensors_after_a_round():
        for node in ("tiled cascade", "upscale", "tiles"):
            workflow.run(node, regions=True)
        gc.collect()
        return sum(type(one) is torch.Tensor for one in gc.get_objects())

    workflow = Workflow("SD1.5", (12, 12), 1, False, True, None, "euler")
    assert tensors_after_a_round() == tensors_after_a_round()


@pytest.mark.parametrize("family", ["SD1.5", "Flux"])
def test_streamed_weights_give_the_same_image(family, monkeypatch):
    """What --lowvram and --novram do on a GPU, since on a CPU ComfyUI ignores those flags."""
    monkeypatch.setattr("frecas.nodes.host.memory.VAE_TILES", (128,))
    expected = busy_workflow(family).run("tiled cascade", regions=True)
    comfy.model_management.unload_all_models()
    loaded = comfy.model_management.LoadedModel
    load = loaded.model_load
    monkeypatch.setattr(loaded, "model_load", lambda self, _=0, **given: load(self, 0.1, **given))
    workflow = busy_workflow(family)
    image = workflow.run("tiled cascade", regions=True)
    assert workflow.job["model"].model.model_lowvram
    assert_near(image, expected, 1e-3)


def test_a_hint_is_encoded_though_another_node_has_leaked_a_network():
    patcher = tiny_model()
    comfy.model_management.load_models_gpu([patcher])
    leaked = patcher.model
    del patcher
    gc.collect()
    assert None in comfy.model_management.loaded_models(only_currently_used=True)
    assert beside_the_model(lambda: leaked) is leaked


def on_two_threads(model, control):
    """ComfyUI's own scheduler and thread pool, with two names for one device."""
    from comfy.multigpu import MultiGPUThreadPool

    devices = [torch.device(model.load_device.type, index) for index in (None, 0)]
    clone = control.deepclone_multigpu(devices[1], autoregister=True)
    clone.control_model.to(model.load_device)

    def share_out(executor, *args, **kwargs):
        guider = executor.class_obj
        guider.model_options["multigpu_clones"] = dict.fromkeys(devices, guider.model_patcher)
        guider.model_options["multigpu_thread_pool"] = MultiGPUThreadPool(devices)
        return executor(*args, **kwargs)

    model.add_wrapper(WrappersMP.OUTER_SAMPLE, share_out)
    return clone


if hasattr(comfy.samplers, "_calc_cond_batch_multigpu"):

    @pytest.mark.parametrize("family", ["SD1.5", "Flux"])
    @pytest.mark.parametrize("node", ["cascade", "tiled cascade"])
    def test_multi_gpu_threads_give_the_same_image(node, family):
        workflow, threads = busy_workflow(family), set()
        expected, model = workflow.run(node, regions=True), workflow.job["model"]
        clone = on_two_threads(model, workflow.job["positive"][0][1]["control"])
        network, cloned_calls = model.model.diffusion_model, []
        clone.control_model.register_forward_hook(lambda *_: cloned_calls.append(1))
        network.register_forward_hook(lambda *_: threads.add(threading.current_thread()))
        assert_near(workflow.run(node, regions=True), expected, 1e-3)
        assert len(threads - {threading.main_thread()}) >= 2
        assert cloned_calls
