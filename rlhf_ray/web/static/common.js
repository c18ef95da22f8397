// What every view needs: requests, storage and small DOM helpers.

export const $ = (id) => document.getElementById(id);
export const plural = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

const timer = new Worker("ui/timer.js");
export function sleep(ms) {
  const { port1, port2 } = new MessageChannel();
  timer.postMessage(ms, [port2]);
  return new Promise((wake) => {
    port1.onmessage = wake;
    setTimeout(wake, ms); // in case the worker never loaded
  }).finally(() => port1.close());
}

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

/** Keys go to the page, and not to a control that was last clicked, unless Tab has led there. */
export function keepKeysForThePage() {
  let tabbedTo = null;
  document.addEventListener("keyup", ({ key }) => key === "Tab" && (tabbedTo = document.activeElement));
  document.addEventListener("pointerdown", () => (tabbedTo = null));
  document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
  const release = ({ key, target }) => {
    const isControl = target.matches("select, input[type=range]");
    if (isControl && target !== tabbedTo && !["Tab", "Shift"].includes(key)) target.blur();
  };
  document.addEventListener("keydown", release, { capture: true });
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

/** GET, or POST with a body. A refusal throws an error that has `status` and `detail`. */
export async function request(path, body, options = {}) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "X-Browser": browserId, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(15_000),
    ...options,
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(path), { status: response.status, detail });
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
  Object.assign($("progress"), { max: planned || 1, value: done, hidden: !planned });
  const count = planned ? `${done} of ${plural(planned, "ranking")}` : plural(done, "ranking");
  setText("progress-text", planned || done ? `${count} done` : "");
}

const GONE_MS = 20_000;

/** Tells a dropped connection from a run that has ended unseen. */
export class Silence {
  #since = null;

  end() {
    this.#since = null;
  }

  /** Call it at each failed request. Time with this device offline doesn't count. */
  get isLong() {
    this.#since = navigator.onLine ? (this.#since ?? Date.now()) : null;
    return this.#since !== null && Date.now() - this.#since > GONE_MS;
  }
}
