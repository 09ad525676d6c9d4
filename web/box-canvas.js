// The canvas of the region editor: draws boxes, and turns the pointer and keys into changes.

import { SMALLEST, between, moved, newBox, resized } from "./boxes.js";
import { div, element, place } from "./dom.js";

const COLOURS = ["#4da3ff", "#ff7a59", "#46c98b", "#f2c744", "#c58cff", "#ff7ab8", "#4fd6dd"];
const HANDLES = ["n", "e", "s", "w", "nw", "ne", "se", "sw"];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const NUDGE = 0.01;
const CLICK_PIXELS = 3; // a pointer that moves less than this has clicked, not dragged

export const colourOf = (index) => COLOURS[index % COLOURS.length];

export class BoxCanvas {
  /** `editor` owns the boxes and the selection. */
  constructor(editor) {
    this.editor = editor;
    this.backdrop = element("img", { alt: "", draggable: false, hidden: true });
    this.backdrop.onload = this.backdrop.onerror = ({ type }) => {
      this.backdrop.hidden = type === "error";
      this.fitShape();
    };
    this.layer = div("frecas-boxes");
    this.canvas = div("frecas-canvas", this.backdrop, this.layer);
    Object.assign(this.canvas, { tabIndex: 0, role: "application", ariaLabel: "Region boxes" });
    this.canvas.addEventListener("pointerdown", (event) => this.press(event));
    this.canvas.addEventListener("keydown", (event) => this.key(event));
    this.root = div("frecas-frame", this.canvas);
  }

  /** `size` and `url` may each be missing. Without a size, the picture gives the shape. */
  showImage(size, url) {
    this.size = size;
    if (!url) {
      this.backdrop.hidden = true;
      this.backdrop.removeAttribute("src");
    } else if (url !== this.backdrop.getAttribute("src")) {
      this.backdrop.src = url;
    }
    this.fitShape();
  }

  fitShape() {
    const { naturalWidth, naturalHeight } = this.backdrop;
    const { width, height } = this.size ?? { width: naturalWidth, height: naturalHeight };
    this.root.style.setProperty("--shape", width / height || 1);
  }

  draw(boxes = this.editor.boxes, selected = this.editor.selected) {
    // Small boxes lie on top, so that each can be reached.
    const area = (index) => boxes[index].width * boxes[index].height;
    const order = [...boxes.keys()].sort((a, b) => area(b) - area(a));
    this.layer.replaceChildren(
      ...order.map((index) => drawBox(boxes[index], index, index === selected)),
    );
    if (!boxes.length) this.layer.append(div("frecas-hint", "Drag to draw a box"));
  }

  pointAt({ clientX, clientY }) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    return { x: (clientX - left) / width, y: (clientY - top) / height };
  }

  press(event) {
    if (event.button !== 0) return;
    event.stopPropagation();
    const { boxes } = this.editor;
    const hit = !event.shiftKey && event.target.closest(".frecas-box");
    const index = hit ? Number(hit.dataset.index) : boxes.length;
    const { edges } = event.target.dataset;
    const from = this.pointAt(event);
    this.editor.select(hit ? index : null);
    this.drag(event, index, (to) => {
      const shift = { x: to.x - from.x, y: to.y - from.y };
      if (!hit) return newBox(between(from, to));
      return edges ? resized(boxes[index], edges, shift) : moved(boxes[index], shift);
    });
  }

  /** Nothing changes until the pointer is released, so a drag is one step to undo. */
  drag(start, index, boxAt) {
    const listening = new AbortController();
    const on = (type, act) => this.canvas.addEventListener(type, act, { signal: listening.signal });
    const stop = () => {
      listening.abort();
      this.cancelDrag = null;
      this.draw();
    };
    let box;
    on("pointermove", (event) => {
      const distance = Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY);
      if (!box && distance < CLICK_PIXELS) return;
      box = boxAt(this.pointAt(event));
      this.draw(this.editor.boxes.toSpliced(index, 1, box), index);
    });
    on("pointerup", () => {
      const isNew = index === this.editor.boxes.length;
      if (box && !(isNew && Math.min(box.width, box.height) < SMALLEST)) this.editor.put(index, box);
      stop();
    });
    on("pointercancel", stop);
    this.cancelDrag = stop;
    this.canvas.setPointerCapture(start.pointerId);
    this.canvas.focus({ preventScroll: true });
  }

  /** Keys that act on a box are kept from ComfyUI, where Delete would remove the whole node. */
  key(event) {
    const { editor } = this;
    const { key, shiftKey } = event;
    const box = editor.boxes[editor.selected];
    if (this.cancelDrag) {
      event.stopPropagation(); // any other key would change the boxes under the drag
      return key === "Escape" && this.cancelDrag();
    }
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (box && key.length === 1 && key !== " ") {
      event.stopPropagation();
      return editor.typePrompt(); // the character then lands in the prompt
    }
    if (key === "Tab") {
      const next = (editor.selected ?? -1) + (shiftKey ? -1 : 1);
      if (!editor.boxes[next]) return;
      editor.select(next);
    } else if (key === "Delete" || key === "Backspace") {
      editor.remove();
    } else if (box && key in ARROWS) {
      const [x, y] = ARROWS[key].map((sign) => sign * NUDGE);
      editor.put(editor.selected, shiftKey ? resized(box, "se", { x, y }) : moved(box, { x, y }));
    } else if (box && key === "Enter") {
      editor.typePrompt();
    } else if (box && key === "Escape") {
      editor.select(null);
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  }
}

function drawBox(box, index, selected) {
  const label = div("frecas-label", element("b", {}, index + 1), " ");
  label.append(box.prompt.trim() ? element("bdi", {}, box.prompt) : element("i", {}, "no prompt"));
  const drawn = place(div("frecas-box", label), box);
  drawn.dataset.index = index;
  drawn.style.setProperty("--colour", colourOf(index));
  drawn.style.setProperty("--feather", box.feather ?? 0);
  drawn.classList.toggle("feathered", box.feather > 0);
  drawn.classList.toggle("off", box.weight === 0);
  drawn.classList.toggle("selected", selected);
  for (const edges of selected ? HANDLES : []) {
    drawn.appendChild(div("frecas-handle")).dataset.edges = edges;
  }
  return drawn;
}
