// The view of `teach`: ranking, and beside it the agent as it is now and as it began.

import { $, setText } from "./common.js";
import { askForNewGoal } from "./controls.js";
import { openDialog, order } from "./dialog.js";
import { follow, showFile, showVideo } from "./follow.js";
import { start as startRanking } from "./rank.js";

const ACTIVITIES = {
  training: "Practising…",
  waiting: "Resting until the next ranking.",
  paused: "Paused.",
  finishing: "Scoring it and writing the report…",
  stopped: "Stopped. To go on: rlhf-ray teach RUN",
  finished: "To teach it more: rlhf-ray teach RUN",
  unknown: "The run isn't answering.",
};

let stepsOnScreen = null; // of the policy whose video is showing
let state;

export function start(hello) {
  startRanking(hello);
  $("show-ranker").onclick = () => showAgent(false);
  $("show-agent").onclick = () => showAgent(true);
  $("change-goal").onclick = askForNewGoal;
  $("content").onclick = () => {
    const number = stepsOnScreen;
    openDialog({
      title: "Keep it as it is now?",
      content: "The policy in the video is delivered, with the report. You can teach it more later.",
      verb: "Deliver",
      act: () => order("finish", { number }),
    });
  };
  follow(show, () => {}); // the ranking view tells of trouble
}

function showAgent(isShown) {
  $("app").classList.toggle("shows-agent", isShown);
  $("show-agent").ariaPressed = isShown;
  $("show-ranker").ariaPressed = !isShown;
}

async function show(overview) {
  const { videos, can } = overview;
  const isFinished = overview.state === "finished";
  if (isFinished && state !== "finished") showAgent(true);
  state = overview.state;
  const activity = overview.hold_up ?? ACTIVITIES[state].replace("RUN", () => overview.path);
  setText("outlook", isFinished ? "Delivered." : overview.outlook || "Starting…");
  setText("activity", [activity, videos.problem].filter(Boolean).join(" "));
  $("change-goal").disabled = !can.includes("new_goal");
  $("to-owner").hidden = overview.closed;

  await showVideo($("began"), "untaught", videos);
  if (isFinished || !isMidway($("now"))) {
    await showVideo($("now"), "newest", videos);
    stepsOnScreen = videos.newest?.steps ?? null;
    setText("now-title", isFinished ? "As delivered" : "Now");
    setText("now-caption", isFinished ? "" : (videos.newest?.caption ?? "Being filmed…"));
  }
  $("content").disabled = !can.includes("finish") || !videos.newest;
  await showFile($("report"), "report.html", isFinished && overview.report);
}

/** A video gets a few seconds, or to its end, before the next takes its place. */
function isMidway(video) {
  const watched = video.played.length ? video.played.end(0) : 0;
  return !video.paused && video.offsetParent && watched < Math.min(5, video.duration - 0.3);
}
