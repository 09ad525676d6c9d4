// The region editor. Its text is the value, and is rewritten only when the user changes a box.

import { BoxCanvas, colourOf } from "./box-canvas.js";
import { DEFAULTS, clamp, format, moved, newBox, parse } from "./boxes.js";
import { div, element, passWheelToGraph } from "./dom.js";

const MIDDLE = { x: 0.3, y: 0.3, width: 0.4, height: 0.4 };
const NUMBERS = {
  weight: { max: 10, step: 0.1, title: "Its say where boxes overlap. 0 switches the box off." },
  feather: { max: 0.5, step: 0.01, title: "How wide its edges fade, as a fraction of the canvas." },
};

export class RegionEditor {
  text = "";
  boxes = [];
  selected = null;
  fault = "";
  showsText = false;

  /** `commit` is given the text after each change, and is to hand it back to `setText`. */
  constructor(commit) {
    this.commit = commit;
    this.view = new BoxCanvas(this);
    passWheelToGraph(this.view.root);
    this.buttons = {
      add: button("Add box", "Or drag on the canvas; hold Shift over a box.", () => this.add()),
      remove: button("Delete", "Deletes the selected box.", () => this.remove()),
      text: button("JSON", "Shows the boxes as text, to copy or edit.", () => this.toggleText()),
    };
    this.size = element("span");
    this.message = element("div", { className: "frecas-fault", role: "alert" });
    this.source = textArea("Boxes as JSON", commit);
    this.prompt = textArea("Prompt", (prompt) => this.change({ prompt }));
    this.prompt.addEventListener("keydown", (event) => this.leavePrompt(event));
    this.numbers = Object.keys(NUMBERS).map((name) => this.numberInput(name));
    const labels = this.numbers.map((input) => element("label", {}, input.name, input));
    this.fields = div("frecas-fields", this.prompt, ...labels);
    const { add, remove, text } = this.buttons;
    const bar = div("frecas-bar", add, remove, this.size, text);
    this.root = div("frecas-editor", bar, this.view.root, this.fields, this.source, this.message);
  }

  setText(text) {
    this.text = text;
    try {
      [this.boxes, this.fault] = [parse(text), ""];
    } catch (error) {
      [this.boxes, this.fault, this.showsText] = [[], error.message, true];
    }
    this.select(this.boxes[this.selected] ? this.selected : null);
  }

  showImage(size, url) {
    this.size.textContent = size ? `${size.width} × ${size.height}` : "";
    this.view.showImage(size, url);
  }

  select(index) {
    this.selected = index;
    this.draw();
  }

  put(index, box) {
    this.selected = index;
    this.commit(format(this.boxes.toSpliced(index, 1, box)));
  }

  change(values) {
    this.put(this.selected, { ...this.boxes[this.selected], ...values });
  }

  add() {
    const offset = 0.04 * (this.boxes.length % 8);
    this.put(this.boxes.length, moved(newBox(MIDDLE), { x: offset, y: offset }));
    this.view.canvas.focus({ preventScroll: true });
  }

  remove() {
    if (this.selected === null) return;
    const rest = this.boxes.toSpliced(this.selected, 1);
    this.selected = null;
    this.commit(format(rest));
    this.view.canvas.focus({ preventScroll: true });
  }

  toggleText() {
    this.showsText = !this.showsText;
    this.draw();
  }

  typePrompt() {
    this.prompt.focus({ preventScroll: true });
    this.prompt.selectionStart = this.prompt.value.length;
  }

  leavePrompt(event) {
    if (event.key !== "Escape" || event.isComposing) return;
    event.stopPropagation();
    this.view.canvas.focus({ preventScroll: true });
  }

  numberInput(name) {
    const input = element("input", { type: "number", name, min: 0, ...NUMBERS[name] });
    input.oninput = () => {
      if (input.value) this.change({ [name]: clamp(input.valueAsNumber, 0, NUMBERS[name].max) });
    };
    input.onblur = () => this.drawFields();
    return input;
  }

  draw() {
    const { add, remove, text } = this.buttons;
    this.view.root.hidden = this.fields.hidden = add.disabled = this.showsText;
    this.source.hidden = !this.showsText;
    remove.disabled = this.showsText || this.selected === null;
    Object.assign(text, { ariaPressed: this.showsText, disabled: Boolean(this.fault) });
    Object.assign(this.message, { textContent: this.fault, hidden: !this.fault });
    this.source.value = this.text;
    this.drawFields();
    this.view.draw();
  }

  drawFields() {
    const box = this.boxes[this.selected];
    this.fields.style.setProperty("--colour", box ? colourOf(this.selected) : "transparent");
    Object.assign(this.prompt, {
      disabled: !box,
      value: box?.prompt ?? "",
      placeholder: box ? `What is in box ${this.selected + 1}?` : "Select a box to edit its prompt",
    });
    for (const input of this.numbers) {
      input.disabled = !box;
      // Half-typed numbers such as "0." are left as they are.
      if (input === document.activeElement) continue;
      input.value = box ? (box[input.name] ?? DEFAULTS[input.name]) : "";
    }
  }
}

const button = (text, title, onclick) => element("button", { title, onclick }, text);

function textArea(ariaLabel, onInput) {
  const area = element("textarea", { ariaLabel, dir: "auto", spellcheck: false });
  area.oninput = () => onInput(area.value);
  return area;
}
