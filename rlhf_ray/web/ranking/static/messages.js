// What the ranking view says when it has no clips to show: a title, a detail and an icon.

import { REVOKED, plural } from "./common.js";

const BY_ITSELF = "You can leave this page open: new clips appear by themselves.";
const THANKS = "Thank you!";

export function explanation(news) {
  if (!news) return ["Connecting…", ""];
  if (news.state === "finished") return ["All done", `Training has finished. ${THANKS}`, "done"];
  if (news.state === "stopped") {
    return ["Stopped for now", "Your answers are saved. Keep this link for next time.", "paused"];
  }
  if (news.excused) return ["All done", `Nothing more is needed from you. ${THANKS}`, "done"];
  if (news.done === news.planned) return ["All done", `That was the last ranking. ${THANKS}`, "done"];
  if (news.open) {
    const isLast = news.done + news.open === news.planned;
    const next = isLast ? "Unless one of them leaves, there are no more for you." : BY_ITSELF;
    return ["You're up to date", `The clips that are left are with other people. ${next}`];
  }
  if (news.state === "paused") return ["Paused", BY_ITSELF, "paused"];
  if (news.state === "finishing") return ["Finishing", "The program's best try is being chosen."];
  return ["Waiting for the next clips", `The program that you are teaching is practising. ${BY_ITSELF}`];
}

export function revoked(unsent) {
  const lost = `${plural(unsent, "answer")} of yours didn't get through, and will be sent if you get a new link under the same name.`;
  return ["Link not valid", unsent ? `${REVOKED} ${lost}` : REVOKED, "paused"];
}

export function gone(unsent) {
  const kept = unsent
    ? `${plural(unsent, "answer")} will be sent from this browser if it starts again.`
    : "Your answers are saved.";
  return ["The run isn't answering", `It has probably finished, or been stopped. ${kept}`, "paused"];
}
