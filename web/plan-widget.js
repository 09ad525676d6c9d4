// Puts each run's plan on the node that it belongs to.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { div, passWheelToGraph } from "./dom.js";
import { nodeAt, upstream } from "./graph.js";
import { drawPlan } from "./plan-picture.js";

const HEIGHT = 190;
const PLANNERS = new Set([
  "FreCaSSampler",
  "FreCaSSamplerCustom",
  "FreCaSUpscale",
  "MultiDiffusionTiles",
  "MultiDiffusionTiledSampler",
  "MultiDiffusionRegionSampler",
]);

const pictures = new WeakMap();
// Undo and a change of tab make every node anew, so plans are kept apart from the nodes.
const plans = new Map();

export function addPlanWidget(node) {
  if (!PLANNERS.has(node.comfyClass)) return;
  const picture = div("frecas-plan", div("frecas-hint", "The plan appears here when a run starts"));
  pictures.set(node, picture);
  passWheelToGraph(picture);
  // It has no value to save. As the last widget, it cannot shift those that have.
  const widget = node.addDOMWidget("plan", "frecas-plan", picture, {
    serialize: false,
    hideOnZoom: false,
    hideInPanel: true,
    getMinHeight: () => HEIGHT,
    getMaxHeight: () => HEIGHT,
  });
  widget.serialize = false;
  node.setSize([Math.max(node.size[0], 340), node.computeSize()[1]]);
}

export function listenForPlans() {
  api.addEventListener("frecas.plan", ({ detail: plan }) => {
    plans.set(`${plan.workflow_id} ${plan.node}`, plan);
    show(plan);
  });
}

export const restorePlans = () => plans.forEach(show);

/** Another pack's sampler has no picture, so its plan goes to the node that tiled its model. */
function show(plan) {
  const sampler = plan.workflow_id === app.rootGraph.id && nodeAt(plan.node);
  if (!sampler) return;
  const picture = upstream(sampler, "MODEL", "GUIDER").map((n) => pictures.get(n)).find(Boolean);
  if (!picture) return;
  picture.title = plan.text;
  picture.replaceChildren(...drawPlan(plan));
}
