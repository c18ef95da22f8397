// Plays a query's clips as one: they start together, hold their last frame and loop together.

const TICK_MS = 50;
const HOLD_MS = 900; // on the last frame of the longest clip
const MAX_DRIFT_SECONDS = 0.15;
const SHORTEST_SECONDS = 2; // shorter clips are slowed to last this long
const SLOWEST = 1 / 8;

export class Player {
  videos = [];
  paused = false;
  #speed = 1;
  #endedAt = null;

  constructor(onChange) {
    this.onChange = onChange;
    setInterval(() => this.#tick(), TICK_MS);
  }

  /** The longest clip is the clock. */
  get #clock() {
    return this.videos.reduce((a, b) => (b.duration > a.duration ? b : a), this.videos[0]);
  }
  get duration() {
    return this.#clock?.duration ?? 0;
  }
  get time() {
    return this.#clock?.currentTime ?? 0;
  }

  get slowing() {
    return Math.max(SLOWEST, Math.min(1, this.duration / SHORTEST_SECONDS));
  }

  show(videos) {
    for (const video of this.videos) video.pause();
    this.videos = videos;
    this.paused = false;
    this.speed = this.#speed;
    this.seek(0);
  }

  set speed(speed) {
    this.#speed = speed;
    for (const video of this.videos) video.playbackRate = speed * this.slowing;
  }

  setPaused(paused) {
    this.paused = paused;
    this.seek(!paused && this.#clock?.ended ? 0 : this.time);
  }

  seek(time) {
    this.#endedAt = null;
    for (const video of this.videos) this.#place(video, Math.max(0, time));
    this.onChange();
  }

  #place(video, time) {
    const target = Math.min(time, video.duration);
    const isStill = this.paused || time >= video.duration; // play() would rewind an ended clip
    if (isStill) video.pause();
    if (video.currentTime !== target) video.currentTime = target;
    if (isStill) return;
    video.play().catch((error) => {
      // Phones that are saving power play nothing until it is asked for with a tap.
      if (error.name === "NotAllowedError") this.setPaused(true);
    });
  }

  #tick() {
    if (this.paused || !this.videos.length || document.hidden) return;
    const clock = this.#clock;
    if (clock.ended) {
      this.#endedAt ??= performance.now();
      if (performance.now() - this.#endedAt > HOLD_MS) this.seek(0);
    } else if (!this.videos.some((video) => video.seeking)) {
      const time = clock.currentTime;
      const allowed = MAX_DRIFT_SECONDS * Math.max(1, this.#speed) * Math.max(0.5, this.slowing);
      for (const video of this.videos) {
        const drift = Math.abs(video.currentTime - Math.min(time, video.duration));
        if (drift > allowed || (video.paused && !video.ended)) this.#place(video, time);
      }
    }
    this.onChange();
  }
}
