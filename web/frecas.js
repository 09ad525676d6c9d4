// Registers the pack's two widgets with ComfyUI's editor.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { element, replaceStaleWidgets } from "./dom.js";
import { addPlanWidget, listenForPlans, restorePlans } from "./plan-widget.js";
import { addRegionWidget, refreshImages } from "./region-widget.js";

app.registerExtension({
  name: "FreCaS",

  init() {
    const href = new URL("frecas.css", import.meta.url);
    document.head.append(element("link", { rel: "stylesheet", href }));
  },

  setup() {
    listenForPlans();
    api.addEventListener("graphChanged", refreshImages);
    api.addEventListener("execution_success", refreshImages);
  },

  afterConfigureGraph() {
    replaceStaleWidgets();
    restorePlans();
    setTimeout(refreshImages); // a tab's results are put back just after this hook
  },

  getCustomWidgets: () => ({ FRECAS_BOXES: addRegionWidget }),
  nodeCreated: addPlanWidget,
});
