// Draws a plan. Every figure comes from the server; only the drawing's scale is worked out here.

import { div, element, place } from "./dom.js";

const level = (sigma) => Number(sigma.toPrecision(2 + (sigma >= 10)));
const sides = ({ width, height }) => `${width}×${height}`;
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

export function drawPlan({ stages, direct_steps, relative_cost }) {
  const largest = stages.at(-1);
  const cost = element("b", {}, `${Number(relative_cost.toPrecision(2))}×`);
  return [
    div("frecas-stages", ...stages.map((stage) => drawStage(stage, largest))),
    div("frecas-cost", "About ", cost, ` the cost of ${count(direct_steps, "direct step")}`),
  ];
}

function drawStage(stage, largest) {
  const { width, height, steps, sigmas, tiles } = stage;
  const grid = (tiles?.boxes ?? []).flatMap(wrapped).map((box) => place(div("frecas-tile"), box));
  const shape = div("frecas-shape", ...grid);
  shape.style.setProperty("--shape", width / height);
  shape.style.setProperty("--scale", Math.max(width / largest.width, 0.1));
  return div(
    "frecas-stage",
    div("frecas-frame", shape),
    element("b", {}, sides(stage)),
    element("span", {}, count(steps, "step")),
    element("span", {}, `σ ${level(sigmas[0])} → ${level(sigmas.at(-1))}`),
    element("span", {}, tiles ? `${count(tiles.boxes.length, "tile")} of ` : "no tiles"),
    element("span", {}, tiles ? sides(tiles) : ""),
  );
}

/** A tile that runs past an edge is drawn again at the opposite one. */
function wrapped(box) {
  const starts = (start, length) => (start + length > 1.0001 ? [start, start - 1] : [start]);
  const [across, down] = [starts(box.x, box.width), starts(box.y, box.height)];
  return across.flatMap((x) => down.map((y) => ({ ...box, x, y })));
}
