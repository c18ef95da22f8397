// The play view: sends the keys that are held, and shows the frames that come back.

import { $, isShortcut, make, plural, setText, warn } from "./common.js";

const TAKEN_OVER = 4000;
const SYMBOLS = { left: "←", right: "→", up: "↑", down: "↓", space: "Space" };

let socket, status, bindings;
let isTurnBased;
const held = new Map(); // each physical key or finger -> its keys, oldest first

export function start(hello) {
  document.title = `Play ${hello.env}`;
  setText("env", hello.env);
  bindings = hello.bindings;
  isTurnBased = hello.waits;
  showKeys();
  for (const id of ["start", "pause", "keep", "discard", "undo"]) $(id).onclick = () => command(id);
  $("speed").hidden = isTurnBased;
  $("speed").onchange = () => send({ do: "speed", speed: Number($("speed").value) });
  document.addEventListener("keydown", onKeyDown);
  document.addEventListener("keyup", (event) => release(event.code));
  addEventListener("blur", pause);
  document.addEventListener("visibilitychange", pause);
  connect();
}

function connect() {
  socket = new WebSocket(new URL("api/play", location.href).href.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";
  socket.onopen = () => warn("");
  let drawing = Promise.resolve();
  socket.onmessage = ({ data }) => {
    drawing = drawing.then(() => showFrame(new Uint8Array(data))).catch(console.error);
  };
  socket.onclose = ({ code }) => {
    if (code === TAKEN_OVER) return warn("The game has moved to another tab. Reload to play here.");
    warn("Recording has stopped, or the connection is down. Kept episodes are saved.");
    setTimeout(connect, 1000);
  };
}

function send(message) {
  if (socket.readyState !== WebSocket.OPEN) return;
  socket.send(typeof message === "string" ? message : JSON.stringify(message));
}

function command(name) {
  if (name === "start") sendKeys(); // the game forgot them at the pause
  send({ do: name });
}

async function showFrame(bytes) {
  send("seen");
  const split = bytes.indexOf(10);
  const picture = await createImageBitmap(new Blob([bytes.subarray(split + 1)]));
  const canvas = $("picture");
  if (canvas.width !== picture.width || canvas.height !== picture.height) {
    Object.assign(canvas, { width: picture.width, height: picture.height });
  }
  canvas.getContext("2d").drawImage(picture, 0, 0);
  picture.close();
  showStatus(JSON.parse(new TextDecoder().decode(bytes.subarray(0, split))));
}

function showStatus(latest) {
  const hasNewSpeed = latest.speed !== status?.speed;
  const { phase, notice, speed } = (status = latest);
  const titles = {
    ready: "Ready when you are.",
    countdown: "Get ready…",
    playing: isTurnBased ? "Recording: one key press is one step" : "Recording",
    paused: "Paused",
    review: `${status.timed_out ? "Time is up. " : status.is_whole ? "It's over. " : ""}Keep this episode?`,
  };
  Object.assign($("picture").dataset, { phase, action: status.action });
  setText("phase", [notice, titles[phase]].filter(Boolean).join(" "));
  setText("count", phase === "countdown" ? String(status.count) : "");
  setText("score", `${plural(status.steps, "step")} · score ${status.score.toFixed(1)}`);
  const minutes = status.minutes.toFixed(status.minutes < 1 ? 2 : 1);
  setText("recorded", `${plural(status.episodes, "episode")} · ${minutes} min recorded`);
  setText("start-text", phase === "paused" ? "Go on" : "Start");
  $("start").hidden = phase === "playing" || phase === "countdown";
  $("pause").hidden = !$("start").hidden;
  $("start").disabled = phase === "review";
  $("keep").disabled = $("discard").disabled = phase !== "review" && phase !== "paused";
  $("undo").disabled = phase !== "ready" || !status.can_undo;
  $("keep").classList.toggle("primary", phase === "review");
  $("keep-key").hidden = phase !== "review";
  if (hasNewSpeed) {
    const isListed = [...$("speed").options].some((option) => Number(option.value) === speed);
    if (!isListed) $("speed").add(new Option(`${speed}×`, speed), 0);
    $("speed").value = speed;
  }
}

/** In even rows, which fit a phone either way up. */
function showKeys() {
  const count = bindings.length;
  const rows = Math.ceil(count / (count > 12 ? 6 : 4));
  $("keys").style.setProperty("--columns", Math.ceil(count / rows));
  $("keys").classList.toggle("many", count > 12);
  $("keys").append(...bindings.map(makeKey));
}

/** A key on screen: it shows what the key does, and can be held with a finger. */
function makeKey({ keys, label }) {
  const caps = keys.map((key) => make("kbd", {}, SYMBOLS[key] ?? key.toUpperCase()));
  const button = make("button", { className: "key", tabIndex: -1, title: label }, ...caps, make("span", {}, label));
  button.onpointerdown = (event) => {
    button.setPointerCapture(event.pointerId);
    press(event.pointerId, keys);
  };
  button.onlostpointercapture = (event) => release(event.pointerId);
  button.oncontextmenu = (event) => event.preventDefault();
  return button;
}

function onKeyDown(event) {
  if (isShortcut(event) || !status || document.activeElement.matches("select")) return;
  const key = event.key === " " ? "space" : event.key.toLowerCase().replace("arrow", "");
  const button = {
    enter: !event.target.matches("button") && (status.phase === "review" ? "keep" : "start"),
    backspace: "discard",
    escape: "pause",
  }[key];
  if (!button && !bindings.some(({ keys }) => keys.includes(key))) return;
  event.preventDefault();
  if (event.repeat) return;
  if (button) command(button);
  else press(event.code, [key]);
}

function press(source, keys) {
  held.set(source, keys);
  sendKeys();
}

function release(source) {
  if (held.delete(source)) sendKeys();
}

/** A key that is let go while the page isn't looking would otherwise stay down. */
function pause() {
  held.clear();
  sendKeys();
  send({ do: "pause" });
}

function sendKeys() {
  const keys = [...new Set([...held.values()].flat())];
  send({ do: "keys", keys });
  bindings.forEach((binding, index) => {
    $("keys").children[index].ariaPressed = binding.keys.every((key) => keys.includes(key));
  });
}
