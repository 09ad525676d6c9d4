// Puts the region editor on its node, and keeps its canvas in step with the workflow.

import { app } from "../../scripts/app.js";
import { allNodes, imageAfter } from "./graph.js";
import { RegionEditor } from "./region-editor.js";

const editors = new WeakMap();

export function addRegionWidget(node, name, [, spec]) {
  const editor = new RegionEditor((text) => {
    widget.value = text;
    if (!document.activeElement.matches("textarea, input")) endUndoStep();
  });
  editor.root.addEventListener("change", endUndoStep); // all that was typed in a field is one step
  editor.setText(spec.default);
  editors.set(node, editor);
  const widget = node.addDOMWidget(name, "frecas-editor", editor.root, {
    getValue: () => editor.text,
    setValue: (value) => editor.setText(typeof value === "string" ? value : JSON.stringify(value)),
    getMinHeight: () => 280,
    hideOnZoom: false,
    hideInPanel: true,
    socketless: true,
  });
  return { widget, minWidth: 400, minHeight: 500 };
}

/** ComfyUI keeps the undo history, but sees no key or button inside a widget. */
function endUndoStep() {
  app.canvas.emitBeforeChange();
  app.canvas.emitAfterChange();
}

export function refreshImages() {
  for (const node of allNodes().filter((each) => editors.has(each))) {
    const { size, url } = imageAfter(node);
    editors.get(node).showImage(size, url);
  }
}
