// What every view needs: requests, storage and small DOM helpers.

export const $ = (id) => document.getElementById(id);
export const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));
export const plural = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

/** An element. Strings become text nodes, so nobody's words are ever read as HTML. */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Only on a change, so that screen readers don't repeat themselves. */
export function setText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

export const isShortcut = (event) => event.ctrlKey || event.metaKey || event.altKey;

/** After a click or tap, Enter and Space should go to the page and not to that button again. */
export function releaseFocusAfterClicks() {
  document.addEventListener("click", (event) => {
    if (event.detail) event.target.closest("button")?.blur();
  });
}

/** localStorage, with memory to fall back on where the browser blocks it. */
const memory = new Map();
export const storage = {
  get(key) {
    try {
      return memory.get(key) ?? JSON.parse(localStorage.getItem(key));
    } catch {
      return null;
    }
  },
  set(key, value) {
    try {
      localStorage.setItem(key, JSON.stringify(value));
    } catch {
      memory.set(key, value);
    }
  },
  remove(key) {
    memory.delete(key);
    try {
      localStorage.removeItem(key);
    } catch {}
  },
  keys(prefix) {
    const keys = [...memory.keys()];
    try {
      keys.push(...Object.keys(localStorage));
    } catch {}
    return keys.filter((key) => key.startsWith(prefix));
  },
};

/** Tells apart the people who use the shared link. */
const browserId =
  storage.get("rlhf-ray:browser") ??
  [...crypto.getRandomValues(new Uint8Array(16))]
    .map((byte) => byte.toString(16).padStart(2, "0"))
    .join("");
storage.set("rlhf-ray:browser", browserId);

/** GET, or POST with a body. A refusal throws an error that has `status`. */
export async function request(path, body, options = {}) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "X-Browser": browserId, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(15_000),
    ...options,
  });
  if (!response.ok) throw Object.assign(new Error(path), { status: response.status });
  return response;
}

export const ask = async (path, body) => (await request(path, body)).json();

/** A file, wholly loaded, so that it seeks at once and plays on without the server. */
export async function download(path) {
  const response = await request(path, undefined, { signal: AbortSignal.timeout(120_000) });
  return URL.createObjectURL(await response.blob());
}

export const REVOKED = "This link is no longer valid. Ask whoever sent it for a new one.";

export function warn(text) {
  setText("warning", text);
  $("warning").hidden = !text;
}

export function showProgress({ done, planned }) {
  Object.assign($("progress"), { max: planned || 1, value: done });
  setText("progress-text", planned ? `${done} of ${plural(planned, "query", "queries")} done` : "");
  $("progress").hidden = !planned;
}
