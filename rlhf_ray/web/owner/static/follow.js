// Keeps the owner's pages up to date, to the run's end and in a background tab too.

import { REVOKED, Silence, ask, download, request, sleep } from "./common.js";

const POLL_MS = 1500;
const GONE = "The run isn't answering. If it has ended, the command rlhf-ray view opens this page again.";

let wake = () => {};
export const refresh = () => wake();

/** Calls `show(overview)` with each news, and `warn(text)` with any trouble or with "". */
export async function follow(show, warn) {
  const silence = new Silence();
  let overview = null;
  document.addEventListener("visibilitychange", refresh);
  for (;;) {
    try {
      overview = await ask(`owner/overview?films=${!document.hidden}`);
      await show(overview);
      if (overview.closed) await request("owner/leave", {});
      silence.end();
      warn("");
    } catch (error) {
      const isGone = error.status !== 403 && silence.isLong;
      if (overview && isGone && !overview.closed) {
        const videos = { ...overview.videos, filming: false };
        const lost = { state: "unknown", can: [], is_busy: false, hold_up: null, videos };
        await show({ ...overview, ...lost }).catch(() => {});
      }
      const trouble = isGone ? GONE : "No connection. Trying again…";
      if (!overview?.closed) warn(error.status === 403 ? REVOKED : trouble);
    }
    await new Promise((resolve) => sleep(POLL_MS).then((wake = resolve)));
  }
}

/** Loads the file anew whenever its version changes. It stays when the server has gone. */
export async function showFile(element, path, version) {
  if (!version || element.dataset.version === String(version)) return;
  const attribute = element.matches("a") ? "href" : "src";
  const previous = element[attribute];
  Object.assign(element, { [attribute]: await download(`owner/${path}`), hidden: false, muted: true });
  element.dataset.version = version;
  URL.revokeObjectURL(previous);
}

export const showVideo = (element, name, videos) =>
  showFile(element, `videos/${name}.mp4`, videos[name]?.version);

export const STATES = {
  training: "Training",
  waiting: "Waiting for answers",
  paused: "Paused",
  finishing: "Finishing",
  collecting: "Collecting answers",
  stopped: "Stopped",
  finished: "Finished",
  unknown: "Not answering",
};
