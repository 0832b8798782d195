// For a model that was trained on tiles; detect.js loads it for no other.
// It follows yolov1's data/tiling.py and engine/predict/tiles.py, which give the reasons.

import { area, intersection, overlap, round } from "./detect.js";

const OVERLAP = 0.5; // of a tile, at least
const SAME = 0.5; // the IoU from which two views show one object
const EDGE = 0.03; // of a tile: a side this near its edge was probably cut off there
const SEEN_WELL = 1 / 7; // of a view's side: a smaller object is easily missed
const FAINT = 0.01; // a weaker detection may join an object, but does not start one

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

/** Boxes in whole pixels: first the whole photo, then its tiles in reading order. */
export function tileWindows(width, height, tile) {
  const [lefts, tops] = [width, height].map((length) => {
    const room = Math.max(0, length - tile);
    const steps = Math.ceil(room / (tile * (1 - OVERLAP)));
    return Array.from({ length: steps + 1 }, (_, n) => n && round(n * (room / steps)));
  });
  const whole = [0, 0, width, height];
  return [whole, ...tops.flatMap((y) => lefts.map((x) => intersection([x, y, x + tile, y + tile], whole)))];
}

/** `views[i]` is what was found in `windows[i]`. Whole boxes go first, and take in their fragments. */
export function mergeViews(views, windows) {
  const parts = windows.flatMap((own, view) => {
    const isCut = (value, side) =>
      own[side] !== windows[0][side] && Math.abs(value - own[side]) < EDGE * (own[(side % 2) + 2] - own[side % 2]);
    return views[view].map((found) => ({ ...found, view, cut: found.box.map(isCut) }));
  });
  const rank = ({ score, cut }) => (cut.includes(true) ? score / 2 : score);
  const free = new Set(parts);
  const objects = [];
  for (const first of parts.sort((a, b) => rank(b) - rank(a))) {
    if (first.score > FAINT && free.delete(first)) objects.push(gather(first, free, windows));
  }
  return [...objects, ...free].map(({ label, id, score, box }) => ({ label, id, score, box }));
}

/** One object. A box that was cut off grows with each match, and may then reach further tiles. */
function gather(first, free, windows) {
  const members = [first];
  let object = first;
  for (let more; (more = matches(object, members, free, windows)).length; ) {
    members.push(...more);
    more.forEach((part) => free.delete(part));
    object = { ...first, ...combine(members, object.box, windows) };
  }
  const votes = sum(members, ({ view, score }) => score * vote(object.box, windows[view]));
  return { ...object, score: votes / sum(windows, (own) => vote(object.box, own)) };
}

/** The best match from each view that has none yet. */
function matches({ id, box, cut }, members, free, windows) {
  const known = box.map((value, side) => (cut[side] ? value : windows[0][side]));
  const best = new Map();
  for (const part of free) {
    if (part.id !== id || members.some(({ view }) => view === part.view)) continue;
    const agreement = overlap(intersection(box, windows[part.view]), intersection(part.box, known));
    const fit = agreement * part.score;
    if (agreement > SAME && fit > (best.get(part.view)?.fit ?? 0)) best.set(part.view, { part, fit });
  }
  return [...best.values()].map(({ part }) => part);
}

/** The members' box, each side from those that did not cut it off, and the sides that all did. */
function combine(members, before, windows) {
  const trust = ({ score, view }) => score * vote(before, windows[view]);
  const seeing = before.map((_, side) => members.filter(({ cut }) => !cut[side]));
  const box = seeing.map((seers, side) =>
    seers.length
      ? sum(seers, (part) => trust(part) * part.box[side]) / sum(seers, trust)
      : (side < 2 ? Math.min : Math.max)(...members.map((part) => part.box[side])),
  );
  return { box, cut: seeing.map((seers) => !seers.length) };
}

/** A view's say on an object: little if it holds only part of it, or shows it tiny. */
function vote(box, own) {
  const size = Math.max(area(box), 1e-6);
  return (area(intersection(box, own)) / size) ** 2 * Math.min(1, size / area(own) / SEEN_WELL ** 2) + 1e-12;
}
