// The ranking being made: its controls, its preview, and the time spent on it.

import { $, make, setText, storage } from "./common.js";
import { CANT_TELL, parse, placeNames, toggleClip, toggleTie } from "./ranking.js";

export const PAIR = { left: "12", equal: "1=2", right: "21" };

export class Ballot {
  query = null;
  text = "";
  seconds = 0;
  #history = [];
  #draftKey;

  constructor(prefix, viewer) {
    this.#draftKey = `${prefix}:draft`;
    this.viewer = viewer;
    $("ranking").oninput = () => this.write($("ranking").value);
    $("tie").onclick = () => this.tie();
    $("undo").onclick = () => this.undo();
    $("cant-tell").onclick = () => this.cantTell();
    for (const [id, text] of Object.entries(PAIR)) $(id).onclick = () => this.write(text);
    addEventListener("pagehide", () => this.#saveDraft());
  }

  /** Starts on a query, or goes on with it after a reload. */
  open(query) {
    const draft = storage.get(this.#draftKey);
    const isResumed = draft?.ticket === query.ticket;
    this.query = query;
    this.text = isResumed ? draft.text : "";
    this.seconds = isResumed ? draft.seconds : 0;
    this.#history = [];
    this.#render();
  }

  /** The finished answer, or null if the ranking is incomplete. */
  get answer() {
    const { order } = this.#parsed;
    const seconds = Math.round(this.seconds * 100) / 100;
    return order === undefined ? null : { ticket: this.query.ticket, order, seconds };
  }

  write(text) {
    if (text === this.text) return;
    this.#history.push(this.text);
    this.#set(text);
  }

  pick(clip) {
    this.write(toggleClip(this.text, this.query.clips, clip));
  }

  /** Unlike a tap, a typed number never takes a clip out again. */
  type(clip) {
    if (clip < 1 || clip > this.query.clips) return setText("hint", `There is no clip ${clip}.`);
    if (this.#parsed.groups.flat().includes(clip)) {
      return setText("hint", `Clip ${clip} is already placed. Backspace undoes.`);
    }
    this.pick(clip);
  }

  tie() {
    const startsAsEqualPair = this.query.clips === 2 && !this.#parsed.groups.length;
    this.write(startsAsEqualPair ? PAIR.equal : toggleTie(this.text, this.query.clips));
  }

  cantTell() {
    this.write(this.text === CANT_TELL ? "" : CANT_TELL);
  }

  undo() {
    this.#set(this.#history.pop() ?? this.text.slice(0, -1));
  }

  get #parsed() {
    return parse(this.text, this.query.clips);
  }

  #set(text) {
    this.text = text;
    this.#saveDraft();
    this.#render();
  }

  #saveDraft() {
    const { query, text, seconds } = this;
    if (query) storage.set(this.#draftKey, { ticket: query.ticket, text, seconds });
  }

  #render() {
    const { groups, implied, tying, order, error } = this.#parsed;
    const isPair = this.query.clips === 2;
    if ($("ranking").value !== this.text) $("ranking").value = this.text;
    $("ranking").placeholder = "31524867".replace(/./g, (n) => (n > this.query.clips ? "" : n));
    $("ranking").ariaInvalid = Boolean(error);
    $("pair").hidden = !isPair;
    $("tie").hidden = isPair;
    $("tie").disabled = !groups.length;
    $("tie").ariaPressed = tying;
    $("undo").disabled = !this.text && !this.#history.length;
    $("cant-tell").ariaPressed = order === null;
    $("submit").disabled = order === undefined;
    for (const [id, text] of Object.entries(PAIR)) {
      $(id).ariaPressed = JSON.stringify(order) === JSON.stringify(parse(text, 2).order);
    }
    this.viewer.mark(placeNames(order ?? groups), implied);
    this.#renderOrder(order === null ? null : (order ?? groups), tying);

    let hint = isPair ? "Pick the better clip." : "Pick the best clip, or type its number.";
    if (groups.length) hint = tying ? "Pick a clip that is just as good." : "Pick the next best.";
    if (order !== undefined) hint = "Check it, then submit.";
    setText("hint", error || hint);
  }

  #renderOrder(groups, tying) {
    const span = (className, text) => make("span", { className }, text);
    if (!groups) return $("order").replaceChildren(span("chip wide", "Can't tell"));
    const parts = groups.flatMap((group) =>
      group.flatMap((clip, index) => [span("sign", index ? "=" : ">"), span("chip", clip)]),
    );
    for (let left = this.query.clips - groups.flat().length; left > 0; left--, tying = false) {
      const blank = [span("sign", tying ? "=" : ">"), span("chip empty", "")];
      parts.push(...blank.map((part) => Object.assign(part, { ariaHidden: true })));
    }
    $("order").replaceChildren(...parts.slice(1));
  }
}
