// Builds elements. Strings become text nodes, so nothing that a user types is read as markup.

import { app } from "../../scripts/app.js";

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const div = (className, ...children) => element("div", { className }, ...children);

/** Lays an element over its parent, by fractions of the parent's sides. */
export function place(target, { x, y, width, height }) {
  const sides = Object.entries({ left: x, top: y, width, height });
  for (const [name, share] of sides) target.style[name] = `${100 * share}%`;
  return target;
}

/** The classic canvas lies under a widget's element, and would not see the wheel turn. */
export function passWheelToGraph(target) {
  target.addEventListener("wheel", (event) => {
    event.stopPropagation();
    app.canvas.processMouseWheel(event);
  });
}

/** In frontend 1.32's Nodes 2.0, a node that undo has made anew still shows its old elements. */
export function replaceStaleWidgets() {
  for (const { id, widgets = [] } of app.canvas.graph.nodes) {
    for (const widget of widgets.filter(({ type }) => type?.startsWith("frecas-"))) {
      const shown = document.querySelector(`[data-node-id="${id}"] .${widget.type}`);
      if (shown !== widget.element) shown?.replaceWith(widget.element);
    }
  }
}
