// Runs the model for page.js in a thread of its own, so that the page never freezes.

import { load } from "./detect.js";

const loading = load(undefined, { onProgress: (bytes, total) => postMessage({ bytes, total }) });
loading.then(
  ({ classes, conf }) => postMessage({ classes, conf }),
  (error) => postMessage({ error: error.message }),
);

let current; // aborts the picture in hand

// Each message cancels the one before it. One with no picture does only that.
onmessage = async ({ data: { picture, conf }, ports: [reply] }) => {
  current?.abort();
  if (!picture) return;
  const { signal } = (current = new AbortController());
  try {
    const detector = await loading;
    const start = performance.now();
    const found = await detector.detect(picture, { conf, signal });
    reply.postMessage({ found, seconds: (performance.now() - start) / 1000 });
  } catch (error) {
    reply.postMessage({ error: error.message ?? String(error) });
  }
  picture.close();
};
