// Draws a plan. Every figure comes from the server; only the drawing's scale is worked out here.

import { div, element, place } from "./dom.js";

const level = (sigma) => Number(sigma.toPrecision(2 + (sigma >= 10)));
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

export function drawPlan({ stages, direct_steps, relative_cost }) {
  const largest = stages.at(-1);
  const cost = element("b", {}, `${relative_cost.toFixed(2)}×`);
  return [
    div("frecas-stages", ...stages.map((stage) => drawStage(stage, largest))),
    div("frecas-cost", "About ", cost, ` the cost of ${count(direct_steps, "direct step")}`),
  ];
}

function drawStage(stage, largest) {
  const { width, height, steps, sigmas, tiles } = stage;
  const shape = div("frecas-shape", ...tiles.map((tile) => place(div("frecas-tile"), tile)));
  shape.style.setProperty("--shape", width / height);
  shape.style.setProperty("--scale", Math.max(width / largest.width, 0.1));
  const tiling = stage.tile && `${count(stage.tile.count, "tile")} of ${sides(stage.tile)}`;
  return div(
    "frecas-stage",
    div("frecas-frame", shape),
    element("b", {}, sides(stage)),
    element("span", {}, count(steps, "step")),
    element("span", {}, `σ ${level(sigmas[0])} → ${level(sigmas.at(-1))}`),
    element("span", {}, tiling || ""),
  );
}

const sides = ({ width, height }) => `${width}×${height}`;
