// Finds objects with a model from `yolov1 export --web`, in a page or in a worker.
//
//   import { load } from "./detect.js";
//   const detector = await load();
//   const found = await detector.detect(photo); // [{ label, id, score, box: [x1, y1, x2, y2] }]

// ONNX Runtime Web (MIT), from model.json's `runtime`. The browser refuses any other bytes.
const VERSION = "1.30.0";
const RUNTIME = {
  "ort.wasm.bundle.min.mjs": "sha384-PLWz+nHEVHpjwBsO0YVdvQj6n5814Iv8E3b8FG0Rp/uIAtjFMCKOpP66iPzedrIG",
  "ort-wasm-simd-threaded.wasm": "sha384-vjBJ1z7qrhkTyYsNqKeF6c7N+nOJSU94czEo+tvZcu8G75JparGq9kB+kTnEUNVM",
};
const GREY = 114; // the padding
const WEAKEST = 0.01; // detections from here up to `conf` help in merging tiles
const STRIP = 512; // rows that are read at once, since phones limit a canvas's area

let runtime; // which all models share

/** `url` is model.json's, by default beside this file. `onProgress` gets the model's bytes so far, and in all. */
export async function load(url = new URL("model.json", import.meta.url), { onProgress } = {}) {
  const response = await get(url);
  const settings = await response.json();
  const beside = (name) => new URL(name, response.url);
  const [ort, model] = await Promise.all([
    (runtime ??= loadRuntime(beside(settings.runtime))),
    download(beside(settings.model), (bytes) => onProgress?.(bytes, settings.bytes)),
  ]);
  const session = await ort.InferenceSession.create(model).catch((cause) => {
    throw new Error(`${settings.model} is damaged, or too large for this device.`, { cause });
  });

  /** The detections in the part `view` of a photo, in the photo's pixels. */
  async function look(photo, view, conf, iou) {
    const { scaled, canvas, corner } = place([view[2] - view[0], view[3] - view[1]], settings.input);
    const values = resize(photo, view, scaled, canvas, corner);
    const images = new ort.Tensor("float32", values, [1, 3, canvas[1], canvas[0]]);
    const { boxes, scores } = await session.run({ images }, ["boxes", "scores"]);
    const toPhoto = (value, side) => {
      const i = side % 2;
      const share = (value * canvas[i] - corner[i]) / scaled[i];
      return view[i] + clamp(share, 1) * (view[i + 2] - view[i]);
    };
    return nms(candidates(boxes.data, scores.data, settings.classes, conf), iou)
      .map((found) => ({ ...found, box: found.box.map(toPhoto) }))
      .filter(({ box }) => area(box) > 0); // not wholly in the padding
  }

  /** `source` is a File or Blob, an <img>, <video> or <canvas>, ImageData or an ImageBitmap. Best first. */
  async function detect(source, { conf = settings.conf, iou = settings.iou } = {}) {
    const photo = await pixelsOf(source);
    if (!settings.tile || Math.max(photo.width, photo.height) <= settings.tile) {
      return look(photo, [0, 0, photo.width, photo.height], conf, iou);
    }
    const { tileWindows, mergeViews } = await import("./tiles.js");
    const windows = tileWindows(photo.width, photo.height, settings.tile);
    const views = [];
    for (const view of windows) views.push(await look(photo, view, Math.min(conf, WEAKEST), iou));
    return nms(mergeViews(views, windows), iou).filter(({ score }) => score > conf);
  }

  return { classes: settings.classes, conf: settings.conf, detect };
}

async function get(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (response?.ok) return response;
  throw new Error(`${url} could not be loaded${response ? ` (status ${response.status})` : ""}.`);
}

async function download(url, onProgress) {
  const reader = (await get(url)).body.getReader();
  const chunks = [];
  for (let bytes = 0, part; !(part = await reader.read()).done; ) {
    chunks.push(part.value);
    onProgress((bytes += part.value.length));
  }
  return new Blob(chunks).arrayBuffer();
}

/** `import` takes no hash, so the script is fetched with one, and imported from memory. */
async function loadRuntime(folder) {
  const files = Object.entries(RUNTIME).map(([name, integrity]) => get(new URL(name, folder), { integrity }));
  const [script, wasm] = await Promise.all(files).catch((cause) => {
    runtime = null; // the next `load` tries again
    const cure = `Check the connection, or point "runtime" in model.json at a copy of onnxruntime-web ${VERSION}'s dist/.`;
    throw new Error(`ONNX Runtime could not be loaded from ${folder}, or is another version. ${cure}`, { cause });
  });
  const ort = await import(URL.createObjectURL(new Blob([await script.text()], { type: "text/javascript" })));
  ort.env.wasm.wasmBinary = await wasm.arrayBuffer();
  return ort;
}

/** Upright RGBA, read as in training: on white, and with no colour profile applied. */
async function pixelsOf(source) {
  const bitmap = await createImageBitmap(source, { colorSpaceConversion: "none" });
  const { width, height } = bitmap;
  const data = new Uint8Array(4 * width * height);
  const context = new OffscreenCanvas(width, STRIP).getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  for (let y = 0; y < height; y += STRIP) {
    context.fillRect(0, 0, width, STRIP);
    context.drawImage(bitmap, 0, -y);
    data.set(context.getImageData(0, 0, width, Math.min(STRIP, height - y)).data, 4 * width * y);
  }
  bitmap.close();
  return { data, width, height };
}

const clamp = (value, most) => Math.min(Math.max(value, 0), most);

/** Halves go to the even number, as in NumPy. */
export const round = (value) => (value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value));

/** A photo's [width, height] → the same once resized, the input's, and the photo's corner in that. */
function place(sides, { size, stride, resize, enlarge, shortest, multiple }) {
  let scale = Math.min(size / Math.max(...sides), enlarge ? Infinity : 1);
  if (shortest) scale = Math.min(scale, shortest / Math.min(...sides));
  const scaled = sides.map((side) => (resize === "stretch" ? size : Math.max(1, round(side * scale))));
  const step = ["rectangle", "shortest"].includes(resize) ? multiple || stride : size;
  const canvas = scaled.map((side) => Math.ceil(side / step) * step);
  return { scaled, canvas, corner: canvas.map((side, i) => Math.floor((side - scaled[i]) / 2)) };
}

/** The input [3, height, width] in 0..1. It has OpenCV's pixels, since one level more or less can lose a box. */
function resize({ data, width }, view, scaled, canvas, corner) {
  const shrinksMuch = area(view) > 4 * scaled[0] * scaled[1]; // bilinear sampling would skip pixels
  const { taps, mix } = shrinksMuch ? BY_AREA : BILINEAR;
  const along = (i, step) =>
    Array.from({ length: scaled[i] }, (_, n) => {
      const length = view[i + 2] - view[i];
      const inBytes = ([pixel, weight]) => ({ at: step * (view[i] + clamp(pixel, length - 1)), weight });
      return taps(n, length / scaled[i]).map(inBytes);
    });
  const [columns, rows] = [along(0, 4), along(1, 4 * width)];
  const input = new Float32Array(3 * canvas[0] * canvas[1]).fill(GREY / 255);
  for (let channel = 0; channel < 3; channel++) {
    const values = data.subarray(channel);
    rows.forEach((row, y) => {
      let to = (channel * canvas[1] + corner[1] + y) * canvas[0] + corner[0];
      for (const column of columns) input[to++] = mix(values, row, column) / 255;
    });
  }
  return input;
}

// `taps` gives the old pixels along an axis that the nth new one takes, and their weights. `mix` adds them up.
const BILINEAR = {
  taps(n, scale) {
    const centre = Math.fround((n + 0.5) * scale - 0.5);
    const first = Math.floor(centre);
    const weight = round(2048 * (centre - first)); // in OpenCV's fixed point
    return [[first, 2048 - weight], [first + 1, weight]];
  },
  mix(values, rows, [left, right]) {
    let total = 2;
    for (const { at, weight } of rows) {
      total += (weight * ((left.weight * values[at + left.at] + right.weight * values[at + right.at]) >> 4)) >> 16;
    }
    return total >> 2;
  },
};
const BY_AREA = {
  taps(n, scale) {
    const [low, high, taps] = [n * scale, (n + 1) * scale, []];
    for (let pixel = Math.floor(low); pixel < high; pixel++) {
      taps.push([pixel, (Math.min(pixel + 1, high) - Math.max(pixel, low)) / scale]);
    }
    return taps;
  },
  mix(values, rows, columns) {
    let total = 0;
    for (const row of rows) for (const { at, weight } of columns) total += row.weight * weight * values[row.at + at];
    return round(total);
  },
};

/** Boxes [N, 4] and scores [N, classes] → each box with its best class, if that is over `conf`. */
function candidates(boxes, scores, classes, conf) {
  const found = [];
  for (let n = 0; n < boxes.length / 4; n++) {
    const row = scores.subarray(n * classes.length, (n + 1) * classes.length);
    const score = row.reduce((a, b) => Math.max(a, b));
    if (score > conf) {
      const best = row.indexOf(score);
      found.push({ label: classes[best], id: best + 1, score, box: [...boxes.subarray(4 * n, 4 * n + 4)] });
    }
  }
  return found;
}

/** Non-maximum suppression within each class. Best first. */
function nms(found, iou) {
  const kept = [];
  for (const next of found.sort((a, b) => b.score - a.score)) {
    if (!kept.some(({ id, box }) => id === next.id && overlap(box, next.box) > iou)) kept.push(next);
  }
  return kept;
}

export const area = (box) => Math.max(0, box[2] - box[0]) * Math.max(0, box[3] - box[1]);
export const intersection = (a, b) => a.map((value, side) => (side < 2 ? Math.max : Math.min)(value, b[side]));

/** Intersection over union. */
export function overlap(a, b) {
  const shared = area(intersection(a, b));
  return shared / Math.max(area(a) + area(b) - shared, 1e-12);
}
