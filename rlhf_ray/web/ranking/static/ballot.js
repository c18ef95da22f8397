// The ranking being made: its controls, its preview, and the time spent on it.

import { $, make, setText, storage } from "./common.js";
import { CANT_TELL, format, parse, placeNames, toggleClip, toggleLastTie, toggleTie } from "./ranking.js";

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
    $("tie").onclick = () => this.write(toggleLastTie(this.text, this.query.clips));
    $("undo").onclick = () => this.undo();
    $("cant-tell").onclick = () => this.cantTell();
    for (const [id, text] of Object.entries(PAIR)) $(id).onclick = () => this.write(text);
    addEventListener("pagehide", () => this.#saveDraft());
  }

  /** Starts on a query, goes on with it after a reload, or shows the answer that it already has. */
  open(query) {
    const draft = storage.get(this.#draftKey);
    const given = query.back && (query.order ? format(query.order) : CANT_TELL);
    const fresh = { text: given || "", seconds: query.seconds ?? 0, history: [] };
    const { text, seconds, history } = draft?.ticket === query.ticket && !given ? draft : fresh;
    Object.assign(this, { query, text, seconds });
    this.#history = history ?? [];
    this.#render();
  }

  /** Once its answer is on its way. */
  close() {
    if (!this.query.back) storage.remove(this.#draftKey);
    this.query = null;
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

  /** Of two clips, the one that was tapped last is the better. */
  pick(clip) {
    if (this.query.clips > 2) return this.write(toggleClip(this.text, this.query.clips, clip));
    this.write(this.#better === clip ? "" : clip === 1 ? PAIR.left : PAIR.right);
  }

  /** Unlike a tap, a typed number never takes a clip out again. */
  type(clip) {
    if (clip < 1 || clip > this.query.clips) return setText("hint", `There is no clip ${clip}.`);
    if (this.#parsed.groups.flat().includes(clip)) {
      return setText("hint", `Clip ${clip} is already placed. Backspace undoes.`);
    }
    this.write(toggleClip(this.text, this.query.clips, clip));
  }

  tie() {
    const startsAsEqualPair = this.query.clips === 2 && !this.#parsed.groups.length;
    this.write(startsAsEqualPair ? PAIR.equal : toggleTie(this.text, this.query.clips));
  }

  cantTell() {
    this.write(this.text === CANT_TELL ? "" : CANT_TELL);
  }

  undo() {
    this.#set(this.#history.pop() ?? "");
  }

  get #better() {
    const { order } = this.#parsed;
    return order?.length === 2 ? order[0][0] : null;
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
    if (!query || query.back) return;
    storage.set(this.#draftKey, { ticket: query.ticket, text, seconds, history: this.#history });
  }

  #render() {
    const { groups, implied, tying, order, error } = this.#parsed;
    const isPair = this.query.clips === 2;
    if ($("ranking").value !== this.text) $("ranking").value = this.text;
    $("ranking").placeholder = "31524867".replace(/./g, (n) => (n > this.query.clips ? "" : n));
    $("ranking").ariaInvalid = Boolean(error);
    $("pair").hidden = !isPair;
    $("tie").hidden = isPair;
    const lastTwo = groups.flat().slice(-2);
    $("tie").disabled = lastTwo.length < 2;
    $("tie").ariaPressed = groups.at(-1)?.length > 1;
    setText("tie", lastTwo.length < 2 ? "Tie" : `Tie ${lastTwo.join(" & ")}`);
    $("undo").disabled = !this.text && !this.#history.length;
    $("cant-tell").ariaPressed = order === null;
    $("submit").disabled = order === undefined;
    for (const [id, text] of Object.entries(PAIR)) {
      $(id).ariaPressed = JSON.stringify(order) === JSON.stringify(parse(text, 2).order);
    }
    const isChoice = isPair && this.#better;
    const names = isChoice ? new Map([[this.#better, "Better"]]) : placeNames(order ?? groups);
    this.viewer.mark(names, implied);
    this.#renderOrder(order === null ? null : (order ?? groups), tying);

    let hint = isPair ? "Pick the better clip." : "Pick the best clip first.";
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
