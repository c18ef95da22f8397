// The owner's view: how training and the team are doing.

import { drawChart } from "./chart.js";
import { $, download, make, plural, setText, showProgress, warn } from "./common.js";
import { showControls } from "./controls.js";
import { openDialog, order } from "./dialog.js";
import { STATES, follow, showFile, showVideo } from "./follow.js";
import { percent, showTeam, startTeam } from "./team.js";

const RETURNS = { "train/return": "Return in training", "eval/return": "Greedy return" };
const LEARNED = { "train/learned_return": "Learned return" };
const UNUSED = { "train/return": "The env's own return" };
const SMALL_CHARTS = {
  "reward_model/held_out_accuracy": "Held-out accuracy",
  "train/epsilon": "Epsilon",
};

export function start(hello) {
  document.title = "Owner's view";
  $("to-teaching").hidden = hello.view !== "teach";
  let latest = null;
  addEventListener("resize", () => latest && showCurves(latest));
  startTeam();
  follow((overview) => show((latest = overview)), warn);
}

async function show(overview) {
  const { videos, picture } = overview;
  showProgress(overview);
  setText("run", `${overview.env} · ${overview.run}`);
  setText("state", STATES[overview.state]);
  setText("env-steps", overview.env_steps.toLocaleString("en"));
  setText("answers", overview.labellers.reduce((sum, { answers }) => sum + answers, 0).toLocaleString("en"));
  setText("agreement", percent(overview.agreement));
  setText("hold-up", overview.is_busy ? "Carrying that out…" : (overview.hold_up ?? ""));
  const [verdict, ...reasons] = overview.verdict;
  $("verdict").hidden = !verdict;
  if ($("verdict").textContent !== overview.verdict.join("")) {
    const lines = reasons.map((line) => make("p", { className: "note" }, line));
    $("verdict").replaceChildren(make("h2", {}, verdict ?? ""), ...lines);
  }
  showControls(overview);
  showCurves(overview);
  showTeam(overview);
  showDeliveries(overview);

  const status = videos.filming ? "Filming the newest policy…" : videos.problem;
  const caption = [videos.newest?.caption, status].filter(Boolean).join(" · ");
  setText("policy-title", overview.state === "finished" ? "Delivered policy" : "Newest policy");
  await showVideo($("policy"), "newest", videos);
  setText("policy-caption", caption || "No policy has been filmed yet.");
  await showFile($("report"), "report.html", overview.report);
  await showFile($("reward-picture"), "learned_reward.png", picture);
  $("reward").hidden = !picture;
}

function showCurves({ curves, uses_env_reward: usesEnvReward }) {
  const present = (names) =>
    Object.entries(names)
      .filter(([key]) => curves[key])
      .map(([key, name]) => ({ name, points: curves[key] }));
  const returns = present(usesEnvReward ? RETURNS : LEARNED);
  const others = present({ ...(usesEnvReward ? LEARNED : UNUSED), ...SMALL_CHARTS });
  if (returns.length) drawChart($("main-chart"), returns, usesEnvReward ? "Return" : "Learned return", 290);
  const holders = others.map(() => make("div"));
  $("small-charts").replaceChildren(
    ...others.map(({ name }, index) =>
      make("section", { className: "card" }, make("h2", {}, name), holders[index]),
    ),
  );
  others.forEach((series, index) => drawChart(holders[index], [series], series.name, 170));
}

let drawn;

function showDeliveries({ deliveries, can, closed, state }) {
  $("delivered").hidden = deliveries.length < (state === "finished" ? 2 : 1);
  if (drawn === (drawn = JSON.stringify([deliveries, can, closed]))) return;
  const rows = deliveries.map((delivery) => {
    const { number, rankings, instructions, is_current: isCurrent } = delivery;
    const facts = [`Policy ${number}`, plural(rankings, "ranking"), instructions, isCurrent && "in the run's folder"];
    const onclick = () => showDelivery(delivery, can);
    const open = make("button", { className: "quiet", ariaLabel: `Look at policy ${number}`, hidden: closed, onclick }, "Look");
    return make("li", {}, make("bdi", {}, facts.filter(Boolean).join(" · ")), open);
  });
  $("deliveries").replaceChildren(...rows.reverse());
}

async function showDelivery({ number, filmed, is_current: isCurrent }, can) {
  const video = make("video", { muted: true, autoplay: true, loop: true, playsInline: true, hidden: !filmed });
  const ends = can.includes("finish");
  const canGoBack = can.includes("go_back") && (ends || !isCurrent);
  const effect = `Going back makes it the run's policy${ends ? ", and ends this run" : ""}. The others stay kept.`;
  openDialog({
    title: `Policy ${number}`,
    content: canGoBack ? [video, effect] : video,
    verb: "Go back to it",
    act: canGoBack && (() => order("go_back", { number })),
  });
  if (filmed) video.src = await download(`owner/delivered/${number}.mp4`).catch(() => "");
}
