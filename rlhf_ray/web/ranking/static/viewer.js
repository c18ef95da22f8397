// The clips on screen: loading ahead, layout, and the playback controls.

import { $, download, make, setText, storage } from "./common.js";
import { Player } from "./player.js";

const GAP = 8;
const CAPTION = 28;
const MIN_TILE_WIDTH = 96;

async function loadVideo(ticket, number) {
  const video = make("video", { muted: true, playsInline: true, preload: "auto", ariaHidden: true });
  video.src = await download(`clips/${ticket}/${number}`);
  await new Promise((loaded, failed) => {
    video.onerror = () => failed(Object.assign(new Error("video"), { unplayable: true }));
    video.onloadeddata = loaded;
    video.onloadedmetadata = () => setTimeout(loaded, 1000); // iPhones decode only once playing
    video.load();
  });
  return video;
}

function unload(video) {
  URL.revokeObjectURL(video.src);
  video.removeAttribute("src");
  video.load();
}

export class Viewer {
  #loading = new Map(); // ticket -> promises of its videos
  #tiles = [];
  #enlarged = null;

  constructor(onPick) {
    this.onPick = onPick;
    const player = (this.player = new Player(() => this.#showTime()));
    $("play").onclick = () => player.setPaused(!player.paused);
    $("scrub").oninput = () => {
      player.paused = true;
      player.seek($("scrub").valueAsNumber * player.duration);
    };
    $("speed").value = storage.get("rlhf-ray:speed") ?? "1";
    $("speed").onchange = () => this.changeSpeed(0);
    this.changeSpeed(0);
    new ResizeObserver(() => this.#layOut()).observe($("viewer"));
  }

  /** Resolves to the query's videos, ready to play. Asking again costs nothing. */
  async load({ ticket, clips }) {
    if (!this.#loading.has(ticket)) {
      const videos = Array.from({ length: clips }, (_, index) => loadVideo(ticket, index + 1));
      this.#loading.set(ticket, videos);
    }
    try {
      return await Promise.all(this.#loading.get(ticket));
    } catch (error) {
      this.#forget(ticket);
      throw error;
    }
  }

  keepOnly(tickets) {
    for (const ticket of this.#loading.keys()) if (!tickets.includes(ticket)) this.#forget(ticket);
  }

  show(videos) {
    this.#tiles = videos.map((video, index) => this.#makeTile(video, index + 1));
    $("clips").replaceChildren(...this.#tiles);
    this.player.show(videos);
    this.enlarge(null);
  }

  /** `places` maps clip numbers to words such as "2nd". */
  mark(places, implied) {
    this.#tiles.forEach((tile, index) => {
      const place = places.get(index + 1);
      const pick = tile.querySelector(".pick");
      tile.querySelector(".place").textContent = place ?? "";
      tile.classList.toggle("implied", implied === index + 1);
      pick.ariaPressed = Boolean(place) && implied !== index + 1;
      pick.ariaLabel = `Clip ${index + 1}${place ? `, ${place.replace("=", "equal ")}` : ""}`;
    });
  }

  enlarge(number) {
    this.#enlarged = number;
    this.#tiles.forEach((tile, index) => {
      tile.classList.toggle("enlarged", number === index + 1);
      tile.querySelector(".enlarge").ariaPressed = number === index + 1;
    });
    this.#layOut();
  }

  enlargeNext() {
    this.enlarge(this.#enlarged === this.#tiles.length ? null : this.#enlarged + 1);
  }

  changeSpeed(steps) {
    const menu = $("speed");
    menu.selectedIndex = Math.min(menu.length - 1, Math.max(0, menu.selectedIndex + steps));
    this.player.speed = Number(menu.value);
    storage.set("rlhf-ray:speed", menu.value);
  }

  nudge(seconds) {
    this.player.paused = true;
    this.player.seek(this.player.time + seconds);
  }

  #forget(ticket) {
    for (const video of this.#loading.get(ticket) ?? []) video.then(unload, () => {});
    this.#loading.delete(ticket);
  }

  #makeTile(video, number) {
    const span = (className, ...content) => make("span", { className }, ...content);
    const isThumbnail = () => this.#enlarged && this.#enlarged !== number;
    const onclick = () => (isThumbnail() ? this.enlarge(number) : this.onPick(number));
    const ended = span("ended", span("word", "ended at "), `${video.duration.toFixed(1)} s`);
    const caption = span("caption", span("number", number), span("place"), ended);
    const pick = make("button", { className: "pick", onclick }, video, caption);
    const enlarge = make("button", {
      className: "enlarge",
      ariaLabel: `Enlarge clip ${number}`,
      title: "Enlarge (E)",
      onclick: () => this.enlarge(this.#enlarged === number ? null : number),
    });
    return make("div", { className: "tile" }, pick, enlarge);
  }

  /** Makes the clips as large as they can be with all of them in view. */
  #layOut() {
    const [video, count] = [this.player.videos[0], this.#tiles.length];
    if (!video) return;
    const aspect = video.videoWidth / video.videoHeight || 1.5;
    // These are rounded, and a row that is too wide by a fraction would wrap.
    const [width, height] = [$("viewer").clientWidth - 1, $("viewer").clientHeight - 1];
    const across = (columns) => (width - GAP * (columns - 1)) / columns;
    const down = (rows) => ((height - GAP * (rows - 1)) / rows - CAPTION) * aspect;
    const fit = (columns) => Math.min(across(columns), down(Math.ceil(count / columns)));

    let columns = count;
    for (let other = count - 1; other > 0; other--) if (fit(other) > fit(columns)) columns = other;
    let tile = Math.max(fit(columns), Math.min(MIN_TILE_WIDTH, across(columns)));
    let large = tile;
    if (this.#enlarged) {
      columns = count - 1;
      tile = Math.min(across(columns), (height / 6) * aspect);
      large = Math.min(width, (height - GAP - 2 * CAPTION) * aspect - tile);
    }
    const { style } = $("clips");
    style.setProperty("--aspect", aspect);
    style.setProperty("--caption", `${CAPTION}px`);
    style.setProperty("--tile", `${Math.floor(tile)}px`);
    style.setProperty("--large", `${Math.floor(large)}px`);
    style.maxWidth = this.#enlarged ? "" : `${Math.ceil((tile + GAP) * columns)}px`;
  }

  #showTime() {
    const { time, duration, paused, slowing, videos } = this.player;
    const slowed = slowing < 0.95 ? `, slowed ${(1 / slowing).toFixed(1)}×` : "";
    const text = `${time.toFixed(1)} / ${duration.toFixed(1)} s${slowed}`;
    $("scrub").value = duration && time / duration;
    $("scrub").ariaValueText = text;
    setText("time", text);
    $("play").ariaLabel = paused ? "Play" : "Pause";
    videos.forEach((video, index) => {
      const tile = this.#tiles[index];
      tile.classList.toggle("over", video.ended || video.currentTime > video.duration - 0.001);
      tile.style.setProperty("--played", `${(100 * video.currentTime) / duration}%`);
    });
  }
}
