// Finds things in the workflow around a node.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

/** The node and all that it leads to, nearest first. */
function reach(node, neighbours) {
  const found = new Set([node]);
  for (const each of found) neighbours(each).forEach((next) => next && found.add(next));
  return [...found];
}

const sourceOf = (node, name) => {
  const slot = node.findInputSlot(name);
  return slot < 0 ? null : node.getInputNode(slot);
};

const downstream = (node) =>
  reach(node, (each) => each.outputs?.flatMap((_, slot) => each.getOutputNodes(slot) ?? []) ?? []);

/** Follows only the links of these types. */
export const upstream = (node, ...types) =>
  reach(node, (each) =>
    (each.inputs ?? []).map(({ type, link }, slot) => {
      return link != null && ["*", ...types].includes(type) && each.getInputNode(slot);
    }),
  );

/** Those in subgraphs too. */
export function allNodes() {
  const graphs = [app.rootGraph, ...app.rootGraph.subgraphs.values()];
  return graphs.flatMap((graph) => graph.nodes);
}

/** The server names a node in a subgraph by its path, as in "12:3". */
export function nodeAt(path) {
  const inside = (parent, id) => (parent ? parent.subgraph : app.rootGraph)?.getNodeById(id) ?? {};
  const node = path.split(":").reduce(inside, null);
  return node.graph ? node : null;
}

/** The size that the first sampler after `node` is set to, and its last result or its source. */
export function imageAfter(node) {
  const later = downstream(node);
  const start = later.map((n) => sourceOf(n, "latent_image") ?? sourceOf(n, "image")).find(Boolean);
  const sources = start ? upstream(start, "LATENT", "IMAGE") : [];
  const results = later.flatMap(imagesOf);
  const image =
    results.find(({ type }) => type === "output") ?? results[0] ?? sources.flatMap(imagesOf)[0];
  return {
    size: sources.map(sizeOf).find(Boolean),
    url: image && api.apiURL(`/view?${new URLSearchParams(image)}`),
  };
}

function imagesOf(node) {
  const key = node.graph === app.rootGraph ? node.id : `${node.graph.id}:${node.id}`;
  return app.nodeOutputs[key]?.images ?? [];
}

/** A linked side has no value until the workflow runs. */
function sizeOf(node) {
  const [width, height] = ["width", "height"].map(
    (side) => !sourceOf(node, side) && node.widgets?.find(({ name }) => name === side)?.value,
  );
  return width > 0 && height > 0 ? { width, height } : undefined;
}
