// Keeps in touch with the server. An answer stays in the browser until the server has it on disk.

import { ask, request, sleep, storage } from "./common.js";

const POLL_MS = 1000;

export class Connection {
  #prefix;
  #wake = () => {};

  /** `page` has isAttentive(), onNews(news), onReceipt(outcome) and onTrouble(error). */
  constructor(prefix, page) {
    this.#prefix = `${prefix}:answer:`;
    this.page = page;
    addEventListener("online", () => this.#wake());
    document.addEventListener("visibilitychange", () => this.#wake());
    addEventListener("pagehide", () => request("leave", {}, { keepalive: true }).catch(() => {}));
    this.#run();
  }

  get unsent() {
    return storage.keys(this.#prefix);
  }

  send(answer) {
    storage.set(this.#prefix + answer.ticket, answer);
    this.#wake();
  }

  /** The labeller's answer `back` places before the newest, once those on their way are in. */
  async earlier(back) {
    for (let tries = 0; this.unsent.length; tries++) {
      if (tries > 30) throw new Error("unsent");
      await sleep(100);
    }
    return ask(`earlier/${back}`);
  }

  async #run() {
    for (;;) {
      let isBehind = false;
      try {
        const [key] = this.unsent;
        const news = await (key
          ? this.#deliver(key)
          : ask("visit", { attentive: this.page.isAttentive() }));
        isBehind = this.unsent.length > 0; // the news is from before an answer, so out of date
        if (news && !isBehind) this.page.onNews(news);
      } catch (error) {
        this.page.onTrouble(error);
      }
      if (!isBehind) await new Promise((wake) => sleep(POLL_MS).then((this.#wake = wake)));
    }
  }

  async #deliver(key) {
    let news = null;
    try {
      news = await ask("answer", storage.get(key));
    } catch (error) {
      if (error.status !== 422) throw error; // only a flat refusal is not worth trying again
    }
    storage.remove(key);
    const outcome = news?.replaced ? "replaced" : news?.counted ? "counted" : "repeat";
    this.page.onReceipt(news ? outcome : "refused");
    return news;
  }
}
