// What the three parts share: the data, the reader's choices, and small pieces of page.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent); // see PageWriter._data

/** The network's output; `start` adds its values, and then its boxes. */
const grid = { rows: data.shape[0], cols: data.shape[1], depth: data.shape[2] };
grid.numBoxes = (grid.depth - data.classes.length) / 5;

// The input spans `data.frame`, which is more than the photo if it was padded.
const origin = data.frame.slice(0, 2);
const extent = [data.frame[2] - origin[0], data.frame[3] - origin[1]];
const toPixels = (values) => values.map((value, i) => origin[i % 2] + value * extent[i % 2]);
const toInput = (values) => values.map((value, i) => (value - origin[i % 2]) / extent[i % 2]);
const photoBox = toInput([0, 0, ...data.size]);

const AS_RUN = { conf: data.conf, maxIou: data.iou, everyClass: false };
const state = {
  ...AS_RUN,
  part: "cell",
  cell: 0,
  pointed: null, // the cell under the mouse, which is shown in place of `cell`
  hint: null, // { text, draw } of the number under the mouse
  classMap: false,
  zoom: 1,
  truths: data.truths.map((truth) => ({ ...truth, box: toInput(truth.box) })),
  chosen: null, // one of the truths
  lambdaCoord: data.lambdaCoord,
  lambdaNoobj: data.lambdaNoobj,
  step: Infinity, // of NMS: 0 is before it, n keeps the nth box, and any more is its result
};
const shownCell = () => state.pointed ?? state.cell;
const thresholdOf = (label) => data.classConf[label] ?? state.conf;
const isWanted = (label) => !data.wanted || data.wanted.includes(label);

const [GREEN, RED, WHITE, YELLOW] = ["#4ade80", "#ff6b6b", "#ffffff", "#fde047"];
const slotColour = (slot) => ["#ffa733", "#4cd2f5", "#e59bff", "#f9a8b8"][slot % 4];
const classColour = (label) => `#${data.colours[label - 1]}`;
const className = (label) => data.classes[label - 1];
const fixed = (value, digits = 3) =>
  value
    .toFixed(digits)
    .replace(/^-(?=[0.]*$)/, "")
    .replace("-", "−");
const signed = (value) => fixed(value).replace(/−.*/, "($&)"); // as a term in a formula
const short = (value) => String(Number(value.toPrecision(3)));
const whole = (value) => Math.round(value).toLocaleString("en");
const count = (n, one, many = `${one}s`) => `${whole(n)} ${n === 1 ? one : many}`;
const caption = (found) => `${className(found.label)} ${fixed(found.score)}`;
const cellName = (cell) => `cell\xa0(${rowAndCol(grid, cell).join(",\xa0")})`;
const boxName = (found) => `box\xa0${found.slot + 1} of ${cellName(found.cell)}`;

/** `make("td.wide", { colSpan: 2 }, …children)`. A string is always text, never markup. */
function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const fill = (id, ...children) => byId(id).replaceChildren(...make("div", children).childNodes);
const items = (things, content) => things.map((thing) => make("li", content(thing)));
const phrase = (words, ...parts) => words.map((text, i) => [text, parts[i]]); // text and nodes
const bad = (text) => make("b.bad", text);
const link = (text, action) => make("a", { href: "#", onclick: () => (action(), false) }, text);
const chip = (text, colour) => make("span.chip", { style: `background: ${colour}` }, text);
const slotChip = (slot) => chip(`box ${slot + 1}`, slotColour(slot));
const classChip = (label) => chip(className(label), classColour(label));

function table(header, rows) {
  const line = (tag, cells) => make("tr", cells.map((cell) => make(tag, cell)));
  return make("div.scrolls", make("table", line("th", header), rows.map((row) => line("td", row))));
}

/** Pointing at `node`, or touching it, says `text` under the photo and calls `draw` on the photo. */
function explained(node, text, draw) {
  node.tabIndex = 0;
  node.onpointerenter = node.onfocus = () => showHint({ text, draw });
  node.onpointerleave = (event) => event.pointerType === "mouse" && showHint(null);
  node.onblur = node.onpointercancel = () => showHint(null);
  return node;
}

function number(value, text, draw, digits = 3) {
  return explained(make("span.number", fixed(value, digits)), text, draw);
}

/** A bar for each class. `explain(label, value)` gives its hint, and `marks` go after the values. */
function classBars(values, explain, marks = []) {
  const best = argmax(values);
  const bars = values.map((value, k) => {
    const style = `width: ${100 * clamp(value, 0, 1)}%; background: ${classColour(k + 1)}`;
    const parts = [make("bdi", className(k + 1)), make("i", make("i", { style }))];
    const bar = make(k === best ? "div.best" : "div", parts, make("span", fixed(value)), marks[k]);
    return explained(bar, ...explain(k + 1, value));
  });
  return make("div.bars", bars);
}
