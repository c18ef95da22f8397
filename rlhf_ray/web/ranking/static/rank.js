// The ranking view: which query is on screen, what to say when there is none, and the keys.

import { Ballot, PAIR } from "./ballot.js";
import { $, Silence, isShortcut, plural, setText, showProgress, warn } from "./common.js";
import { Connection } from "./connection.js";
import { explanation, gone, revoked } from "./messages.js";
import { Viewer } from "./viewer.js";

// After this long without a touch or a key, the query may go to someone else and the clock stops.
const IDLE_MS = 180_000;
const CLOCK_MS = 100;
const USUAL_INSTRUCTIONS = "Each clip is one try by a program that is learning. Rank them from best to worst.";
const RECEIPTS = {
  counted: "Saved ✓",
  replaced: "Answer replaced ✓",
  repeat: "Already saved ✓",
  refused: "The server refused that answer.",
};

let viewer, ballot, connection;
let news = null;
let wanted = null; // the query that is on screen, or loading to be
const silence = new Silence();
let lastInput = performance.now();

const isAttentive = () => !document.hidden && performance.now() - lastInput < IDLE_MS;

export function start(hello) {
  setText("name", hello.name);
  const prefix = `rlhf-ray:${hello.storage}`;
  viewer = new Viewer((clip) => ballot.pick(clip));
  ballot = new Ballot(prefix, viewer);
  connection = new Connection(prefix, { isAttentive, onNews, onReceipt, onTrouble });

  $("submit").onclick = submit;
  $("back").onclick = goBack;
  $("cancel").onclick = () => present(news?.current);
  $("show-help").onclick = () => $("help").showModal();
  $("close-help").onclick = () => $("help").close();
  document.addEventListener("keydown", onKey);
  for (const type of ["keydown", "pointerdown", "pointermove", "visibilitychange"]) {
    document.addEventListener(type, () => (lastInput = performance.now()));
  }
  let lastTick = performance.now();
  setInterval(() => {
    const elapsed = performance.now() - lastTick;
    lastTick += elapsed;
    if (ballot.query && isAttentive()) ballot.seconds += Math.min(elapsed, 2000) / 1000;
  }, CLOCK_MS);
}

function onNews(latest) {
  const hasNewGoal = news && news.goal !== latest.goal;
  news = latest;
  silence.end();
  warn("");
  showProgress(news);
  setText("instructions", news.instructions || USUAL_INSTRUCTIONS);
  setText("answered", news.answered ? `· ${plural(news.answered, "answer")}` : "");
  if (hasEnded()) return present(null);
  // A ranking that is under way still counts, even if the query has gone to someone else.
  const isUnderWay = !hasNewGoal && (wanted?.back || (ballot.query && ballot.text));
  present(isUnderWay ? wanted : news.current);
}

const hasEnded = () => !news || news.excused || ["finished", "stopped"].includes(news.state);

function onTrouble(error) {
  const unsent = connection.unsent.length;
  const isFull = error.status === 507;
  if (hasEnded() && news && !unsent && error.status !== 403) return;
  if (error.status === 403 || (!isFull && silence.isLong)) {
    news = null;
    warn("");
    return present(null, (error.status === 403 ? revoked : gone)(unsent));
  }
  const kept = unsent ? ` ${plural(unsent, "answer")} will be sent from this browser.` : "";
  warn(`${isFull ? "The run's disk can't be written to" : "No connection"}. Trying again…${kept}`);
}

async function goBack() {
  if ($("back").hidden) return;
  try {
    present(await connection.earlier((wanted?.back ?? 0) + 1));
  } catch {
    warn("Going back needs a connection.");
  }
}

function onReceipt(outcome) {
  setText("receipt", RECEIPTS[outcome]);
  clearTimeout(onReceipt.timer);
  onReceipt.timer = setTimeout(() => setText("receipt", ""), outcome === "refused" ? 15_000 : 2500);
}

function submit() {
  const answer = ballot.query && ballot.answer;
  if (!answer) return;
  connection.send(answer);
  ballot.close();
  const queued = [news?.current, news?.upcoming].filter((query) => query?.ticket !== answer.ticket);
  news &&= { ...news, current: queued.find(Boolean) ?? null, upcoming: null };
  wanted = null;
  present(news?.current, ["Sending…", ""]);
}

/** Puts a query on screen, or else a message, and loads the one after it. */
async function present(query, message = explanation(news)) {
  const isNew = !query || query.ticket !== wanted?.ticket;
  wanted = query;
  $("back").hidden = hasEnded() || (query?.back ? query.back === query.of : !news.answered);
  $("revising").hidden = !query?.back;
  if (query?.back) setText("revising-text", `Changing answer ${query.of + 1 - query.back} of ${query.of}.`);
  document.title = query ? "● Clips to rank" : message[0];
  if (isNew) {
    ballot.query = null;
    viewer.show([]);
  }
  viewer.keepOnly([query, news?.current, news?.upcoming].map((kept) => kept?.ticket));
  if (!query) return showMessage(...message);
  if (isNew) {
    // Not at once: clips that were loaded ahead are there before the next paint.
    const slow = setTimeout(() => wanted === query && showMessage("Loading clips…", ""), 100);
    try {
      const videos = await viewer.load(query);
      if (wanted?.ticket === query.ticket) showQuery(query, videos);
    } catch (error) {
      if (wanted?.ticket !== query.ticket) return;
      wanted = null; // the next news tries again
      const help = "This browser can't play H.264 video. Try another.";
      showMessage("The clips didn't load", error.unplayable ? help : "Trying again…");
    } finally {
      clearTimeout(slow);
    }
  }
  if (ballot.query && news?.upcoming) viewer.load(news.upcoming).catch(() => {});
}

function showQuery(query, videos) {
  $("message").hidden = true;
  $("work").hidden = false;
  if (!document.hidden) lastInput = performance.now();
  viewer.show(videos);
  ballot.open(query);
}

function showMessage(title, detail, icon = "busy") {
  $("work").hidden = true;
  $("message").hidden = false;
  $("message").dataset.icon = icon;
  setText("message-title", title);
  setText("message-detail", detail);
}

function onKey(event) {
  if (isShortcut(event) || document.querySelector("dialog[open]")) return;
  const [{ key }, target] = [event, document.activeElement];
  const isOnButton = target.matches("button, a");
  const isTyping = target === $("ranking");
  if (key.toLowerCase() === "b" && !isTyping && !event.repeat) goBack();
  if (!ballot.query || !$("work").offsetParent) return;
  const keys = { Enter: !isOnButton && !event.repeat && submit, Escape: () => viewer.enlarge(null) };
  if (!isTyping) {
    Object.assign(keys, {
      " ": !isOnButton && !target.matches("select") && (() => $("play").click()),
      Backspace: () => ballot.undo(),
      "=": () => ballot.tie(),
      t: () => ballot.tie(),
      "?": () => ballot.cantTell(),
      c: () => ballot.cantTell(),
      e: () => viewer.enlargeNext(),
      r: () => viewer.player.seek(0),
      "[": () => viewer.changeSpeed(-1),
      "]": () => viewer.changeSpeed(1),
      ",": () => viewer.nudge(-0.1),
      ".": () => viewer.nudge(0.1),
    });
    if (/^\d$/.test(key)) keys[key] = () => ballot.type(Number(key));
  }
  if (ballot.query.clips === 2 && !target.matches("input, select")) {
    keys.ArrowLeft = () => ballot.write(PAIR.left);
    keys.ArrowRight = () => ballot.write(PAIR.right);
    keys.ArrowDown = () => ballot.write(PAIR.equal);
  }
  const act = keys[key.length === 1 ? key.toLowerCase() : key];
  if (!act) return;
  event.preventDefault();
  // Whoever ranks by keys expects Enter to submit, wherever Tab last left the focus.
  if (isOnButton && key !== "Escape") target.blur();
  act();
}
