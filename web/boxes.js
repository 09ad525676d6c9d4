// The boxes' JSON text and their geometry, in fractions of the canvas. The server checks the rest.

const VERSION = 1;
const SIDES = ["x", "y", "width", "height"];
const AXES = [
  { start: "x", length: "width", low: "w", high: "e" },
  { start: "y", length: "height", low: "n", high: "s" },
];

export const SMALLEST = 0.02;
export const DEFAULTS = { weight: 1, feather: 0 };

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const round = (value) => Math.round(value * 1000) / 1000;

/** Throws unless the text can be drawn and written back with nothing lost. */
export function parse(text) {
  if (!text.trim()) return [];
  const { version = VERSION, boxes, ...others } = JSON.parse(text.trim()) ?? {};
  if (version !== VERSION) throw new Error(`This release reads version ${VERSION} only.`);
  if (!Array.isArray(boxes) || Object.keys(others).length) {
    throw new Error(`The form is {"version": ${VERSION}, "boxes": [...]}.`);
  }
  boxes.forEach((box, index) => {
    const fault = SIDES.find((side) => typeof box?.[side] !== "number" || box[side] > 1);
    if (fault) throw new Error(`Box ${index + 1} needs a number from 0 to 1 for ${fault}.`);
    if (typeof box.prompt !== "string") throw new Error(`Box ${index + 1} needs a prompt.`);
  });
  return boxes;
}

/** One box to a line. */
export function format(boxes) {
  const spaced = (box) => JSON.stringify(box, null, 1).replace(/,\n */g, ", ").replace(/\n */g, "");
  const lines = boxes.map((box) => `\n  ${spaced(box)}`).join(",");
  return `{"version": ${VERSION}, "boxes": [${lines}${lines && "\n"}]}`;
}

export const newBox = (sides) => ({ prompt: "", ...sides, ...DEFAULTS });

export function between(from, to) {
  const sides = { x: 0, y: 0, width: 0, height: 0 };
  for (const { start, length } of AXES) {
    const ends = [from, to].map((point) => round(clamp(point[start], 0, 1)));
    sides[start] = Math.min(...ends);
    sides[length] = round(Math.abs(ends[1] - ends[0]));
  }
  return sides;
}

export function moved(box, shift) {
  const result = { ...box };
  for (const { start, length } of AXES) {
    result[start] = round(clamp(box[start] + shift[start], 0, 1 - box[length]));
  }
  return result;
}

/** `edges` holds the compass letters of those that move, such as "nw". */
export function resized(box, edges, shift) {
  const result = { ...box };
  for (const { start, length, low, high } of AXES) {
    let [first, last] = [box[start], box[start] + box[length]];
    if (edges.includes(low)) first = Math.max(Math.min(first + shift[start], last - SMALLEST), 0);
    if (edges.includes(high)) last = clamp(last + shift[start], first + SMALLEST, 1);
    result[start] = round(first);
    result[length] = round(last - result[start]);
  }
  return result;
}
