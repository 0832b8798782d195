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

const UPLOAD = "Upload all the files of one export again.";
const EMPTY_MODULE = Uint8Array.of(0, 0x61, 0x73, 0x6d, 1, 0, 0, 0); // compiling it shows that WebAssembly is allowed
const POLICY = "script-src 'self' blob: 'wasm-unsafe-eval'; worker-src 'self' blob:";

let runtime; // which all models share

/** `url` is model.json's, by default beside this file. `onProgress` gets the model's bytes so far, and in all. */
export async function load(url = new URL("model.json", import.meta.url), { onProgress } = {}) {
  const response = await get(url, { cache: "no-store" }); // it changes with each export
  const settings = await response.json().catch(() => null);
  checkSettings(settings, response.url);
  const beside = (name) => new URL(name, response.url);
  runtime ??= loadRuntime(beside(settings.runtime)).catch((error) => {
    runtime = null; // the next `load` tries again
    throw error;
  });
  const [ort, model] = await Promise.all([runtime, loadModel(beside(settings.model), settings.bytes, onProgress)]);
  const session = await ort.InferenceSession.create(model).catch((cause) => {
    const fault = /no available backend/.test(cause.message) ? "ONNX Runtime could not start" : "The model could not be opened";
    throw new Error(`${fault} on this device: ${cause.message ?? cause}`, { cause });
  });
  const classes = session.outputMetadata.find(({ name }) => name === "scores")?.shape.at(-1);
  if (classes !== settings.classes.length) {
    throw new Error(`model.json names ${settings.classes.length} classes, but the model has ${classes}. ${UPLOAD}`);
  }

  /** The detections in the part `view` of a photo, in the photo's pixels. */
  async function look(photo, view, thresholds, iou) {
    const { scaled, canvas, corner } = place([view[2] - view[0], view[3] - view[1]], settings.input);
    const values = resize(photo, view, scaled, canvas, corner);
    const images = new ort.Tensor("float32", values, [1, 3, canvas[1], canvas[0]]);
    const { boxes, scores } = await session.run({ images }, ["boxes", "scores"]);
    const toPhoto = (value, side) => {
      const i = side % 2;
      const share = (value * canvas[i] - corner[i]) / scaled[i];
      return view[i] + clamp(share, 1) * (view[i + 2] - view[i]);
    };
    return nms(candidates(boxes.data, scores.data, settings.classes, thresholds), iou)
      .map((found) => ({ ...found, box: found.box.map(toPhoto) }))
      .filter(({ box }) => area(box) > 0); // not wholly in the padding
  }

  /** `source` is a File or Blob, an <img>, <video> or <canvas>, ImageData or an ImageBitmap. Best first. */
  async function detect(source, { conf = settings.conf, iou = settings.iou, signal } = {}) {
    const thresholds = thresholdsOf(conf, settings);
    if (!isFraction(iou)) throw new RangeError(`iou must be a number from 0 to 1, not ${JSON.stringify(iou)}.`);
    const bitmap = await bitmapOf(source);
    const photo = rgbaOf(bitmap, "white"); // as in training
    bitmap.close();
    signal?.throwIfAborted();
    if (!settings.tile || Math.max(photo.width, photo.height) <= settings.tile) {
      return look(photo, [0, 0, photo.width, photo.height], thresholds, iou);
    }
    const { tileWindows, mergeViews } = await import("./tiles.js");
    const windows = tileWindows(photo.width, photo.height, settings.tile);
    const weakest = thresholds.map(() => Math.min(WEAKEST, ...thresholds));
    const views = [];
    for (const view of windows) {
      if (signal) await new Promise((resolve) => setTimeout(resolve)); // lets the event that aborts it arrive
      signal?.throwIfAborted();
      views.push(await look(photo, view, weakest, iou));
    }
    return nms(mergeViews(views, windows), iou).filter(({ id, score }) => score > thresholds[id - 1]);
  }

  return { classes: settings.classes, conf: settings.conf, detect };
}

const isFraction = (value) => typeof value === "number" && value >= 0 && value <= 1;

function checkSettings(settings, url) {
  const { model, runtime, classes, input, conf, iou } = settings ?? {};
  const isText = (value) => typeof value === "string";
  const checks = { model: isText(model), runtime: isText(runtime), classes: Array.isArray(classes) };
  Object.assign(checks, { input: input?.size > 0 && input?.stride > 0, conf: isFraction(conf), iou: isFraction(iou) });
  const wrong = Object.keys(checks).find((key) => !checks[key]);
  if (wrong) throw new Error(`${url} ${settings ? `has no valid "${wrong}"` : "is not valid JSON"}. Correct it, or export again.`);
}

/** Each class's threshold. As in Python, `conf` is a number, or by name or id: { person: 0.5, "*": 0.3 }. */
function thresholdsOf(conf, { classes, conf: own }) {
  const given = conf instanceof Map ? Object.fromEntries(conf) : typeof conf === "object" ? (conf ?? {}) : { "*": conf };
  const thresholds = classes.map(() => given["*"] ?? own);
  for (const [name, value] of Object.entries(given)) {
    if (!isFraction(value)) throw new RangeError(`conf must be a number from 0 to 1, not ${JSON.stringify(value)}.`);
    if (name === "*") continue;
    const index = classes.includes(name) ? classes.indexOf(name) : Number(name) - 1;
    if (!(index in classes)) throw new RangeError(`conf: the model knows no "${name}", only ${classes.join(", ")}.`);
    thresholds[index] = value;
  }
  return thresholds;
}

async function get(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (response?.ok) return response;
  throw new Error(`${withoutQuery(url)} could not be loaded${response ? ` (status ${response.status})` : ""}.`);
}

const withoutQuery = (url) => String(url).split("?")[0];

/** The model's bytes, if they have the hash in its address. A second try bypasses the browser's cache. */
async function loadModel(url, total, onProgress) {
  let fault;
  for (const cache of ["default", "reload"]) {
    const reader = (await get(url, { cache })).body.getReader();
    const chunks = [];
    let [bytes, isCut] = [0, false];
    for (let part; (part = await reader.read().catch(() => void (isCut = true)))?.value; ) {
      chunks.push(part.value);
      bytes += part.value.length;
      onProgress?.(bytes, total);
    }
    const model = await new Blob(chunks).arrayBuffer();
    if (isCut) fault = `stopped after ${bytes} of ${total} bytes. Check the connection, and reload the page.`;
    else if (await isExported(model, total, url.searchParams.get("sha256"))) return model;
    else fault = `${bytes < total ? "is cut short, or " : ""}is not the file that model.json describes. ${UPLOAD}`;
  }
  throw new Error(`${withoutQuery(url)} ${fault}`);
}

/** An earlier release's model.json has no hash, and a page on http:// can't compute one. */
async function isExported(model, length, sha256) {
  if (!sha256 || !crypto.subtle) return model.byteLength === length;
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", model));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("") === sha256;
}

/** `import` takes no hash, so the script is fetched with one, and imported from memory. */
async function loadRuntime(folder) {
  const files = Object.entries(RUNTIME).map(([name, integrity]) => get(new URL(name, folder), { integrity }));
  const [script, wasm] = await Promise.all(files).catch((cause) => {
    const cure = `Check the connection, and that a Content Security Policy's connect-src allows that address.
      Or point "runtime" in model.json at a copy of onnxruntime-web ${VERSION}'s dist/.`;
    throw new Error(`ONNX Runtime could not be loaded from ${folder}, or is another version. ${cure}`, { cause });
  });
  const binary = await wasm.arrayBuffer();
  const address = URL.createObjectURL(new Blob([await script.text()], { type: "text/javascript" }));
  try {
    await WebAssembly.compile(EMPTY_MODULE);
    const ort = await import(address);
    ort.env.wasm.wasmBinary = binary;
    return ort;
  } catch (cause) {
    const cure = `It needs WebAssembly, and a Content Security Policy must allow: ${POLICY}`;
    throw new Error(`ONNX Runtime could not start. ${cure} (The browser says: ${cause.message})`, { cause });
  }
}

/** An upright ImageBitmap, with no colour profile applied. It refuses what predict.py would read differently. */
export async function bitmapOf(source) {
  const header = source instanceof Blob ? await lettersOf(source.slice(0, 25)) : "";
  const options = { colorSpaceConversion: "none" };
  if (/^RIFF....WEBP/s.test(header)) {
    const [plain, orientation] = await withoutExif(source);
    return turned(await createImageBitmap(plain, options), orientation);
  }
  const bitmap = await createImageBitmap(source, options);
  if (header.startsWith("\x89PNG") && header[24] === "\x10" && spread(rgbaOf(bitmap)) <= 64) {
    throw new RangeError(`This 16-bit PNG uses under a quarter of its range. predict.py stretches such values, but a
      browser reads only their top 8 bits. Stretch its contrast, and save it with 8 bits.`);
  }
  return bitmap;
}

const lettersOf = async (blob) => String.fromCharCode(...new Uint8Array(await blob.arrayBuffer()));

/** The difference between the highest and the lowest value of the opaque pixels. */
function spread({ data }) {
  let [low, high] = [255, 0];
  for (let i = 0; i < data.length; i++) {
    if (i % 4 < 3 && data[i | 3] === 255) [low, high] = [Math.min(low, data[i]), Math.max(high, data[i])];
  }
  return high - low;
}

/** A WebP with its EXIF chunk renamed, and that chunk's orientation. Only some browsers would apply it. */
async function withoutExif(webp) {
  const file = new DataView(await webp.arrayBuffer());
  for (let at = 12; at + 8 <= file.byteLength; at += 8 + 2 * Math.ceil(file.getUint32(at + 4, true) / 2)) {
    if (file.getUint32(at) !== 0x45584946) continue; // "EXIF"
    const plain = new Blob([webp.slice(0, at), "JUNK", webp.slice(at + 4)]);
    try {
      const tiff = at + (file.getUint32(at + 8) === 0x45786966 ? 14 : 8); // some writers put "Exif\0\0" first
      const isLittle = file.getUint8(tiff) === 0x49;
      const tags = tiff + file.getUint32(tiff + 4, isLittle);
      for (let n = 0, tag = tags + 2; n < file.getUint16(tags, isLittle); n++, tag += 12) {
        if (file.getUint16(tag, isLittle) === 0x0112) return [plain, file.getUint16(tag + 8, isLittle)];
      }
    } catch {} // damaged EXIF does not spoil the pixels
    return [plain, 1];
  }
  return [webp, 1];
}

/** EXIF's orientations 5 to 8 swap the axes; then some mirror x, and some y. */
function turned(bitmap, orientation) {
  if (orientation < 2 || orientation > 8) return bitmap;
  const [width, height] = orientation > 4 ? [bitmap.height, bitmap.width] : [bitmap.width, bitmap.height];
  const [x, y] = [[2, 3, 6, 7], [3, 4, 7, 8]].map((mirrored) => (mirrored.includes(orientation) ? -1 : 1));
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.setTransform(...(orientation > 4 ? [0, y, x, 0] : [x, 0, 0, y]), x < 0 ? width : 0, y < 0 ? height : 0);
  context.drawImage(bitmap, 0, 0);
  return context.canvas.transferToImageBitmap();
}

/** A bitmap's RGBA, on the colour `behind`. */
function rgbaOf(bitmap, behind = "transparent") {
  const { width, height } = bitmap;
  const data = new Uint8Array(4 * width * height);
  const context = new OffscreenCanvas(width, STRIP).getContext("2d", { willReadFrequently: true });
  context.fillStyle = behind;
  for (let y = 0; y < height; y += STRIP) {
    context.clearRect(0, 0, width, STRIP);
    context.fillRect(0, 0, width, STRIP);
    context.drawImage(bitmap, 0, -y);
    data.set(context.getImageData(0, 0, width, Math.min(STRIP, height - y)).data, 4 * width * y);
  }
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

/** The input [3, height, width] in 0..1. It matches OpenCV exactly, as a difference of one level can lose a box. */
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
      taps.push([pixel, Math.fround((Math.min(pixel + 1, high) - Math.max(pixel, low)) / scale)]);
    }
    return taps;
  },
  mix(values, rows, columns) {
    let total = 0; // summed in float32 and in OpenCV's order, so that a half rounds the same way
    for (const row of rows) {
      let line = 0;
      for (const { at, weight } of columns) line = Math.fround(line + Math.fround(weight * values[row.at + at]));
      total = Math.fround(total + Math.fround(row.weight * line));
    }
    return round(total);
  },
};

/** Boxes [N, 4] and scores [N, classes] → each box with its best class, if that is over its threshold. */
function candidates(boxes, scores, classes, thresholds) {
  const found = [];
  for (let n = 0; n < boxes.length / 4; n++) {
    const row = scores.subarray(n * classes.length, (n + 1) * classes.length);
    const score = row.reduce((a, b) => Math.max(a, b));
    const best = row.indexOf(score);
    if (score > thresholds[best]) {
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
