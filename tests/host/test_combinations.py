"""Any mix of nodes gives a finite image of the right size. FRECAS_CASES=1000 runs that many."""

import os
from itertools import combinations, cycle

import pytest
from comfy.samplers import KSampler

from harness.calls import call
from harness.combinations import FACTORS, PLAIN, Workflow, cases, pairs_of

CASES = list(cases(int(os.environ.get("FRECAS_CASES", 30))))
NODES = cycle(["cascade", "tiles"])
SOLVERS = list(zip(KSampler.SAMPLERS, cycle(KSampler.SCHEDULERS), NODES, strict=False))


def check(node, regions, **settings):
    workflow = Workflow(**settings)
    image = workflow.run(node, regions)
    assert image.shape == (settings["batch"], *workflow.pixels, 3)
    assert image.isfinite().all()


def test_a_hundred_cases_hold_every_pair():
    wanted = sum(len(a) * len(b) for a, b in combinations(FACTORS.values(), 2))
    assert len(set().union(*map(pairs_of, cases(100)))) == wanted


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case.values())))
def test_a_mix(case):
    check(**case)


@pytest.mark.parametrize(("sampler", "scheduler", "node"), SOLVERS)
def test_every_stock_sampler_and_scheduler(sampler, scheduler, node):
    check(**PLAIN | {"node": node, "sampler": sampler, "scheduler": scheduler, "size": (12, 12)})


@pytest.mark.parametrize("gamma", [0, 1.5])
def test_apgs_momentum_does_not_cross_to_a_stage_of_another_size(gamma):
    workflow = Workflow("SD1.5", (32, 32), 1, False, False, "APG", "euler")
    recipe = call("FreCaSRecipe", gamma=gamma, late_steps="2", exit_sigmas="0.3")
    result = call("FreCaSSampler", vae=workflow.vae, recipe=recipe, **workflow.job)
    assert result["samples"].isfinite().all()
