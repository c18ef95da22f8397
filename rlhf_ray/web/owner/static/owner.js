// The owner's view: how training and the team are doing.

import { drawChart } from "./chart.js";
import { $, REVOKED, ask, download, make, plural, setText, showProgress, sleep, warn } from "./common.js";

const POLL_MS = 2000;
const STATES = {
  training: "Training",
  waiting: "Waiting for answers",
  collecting: "Collecting answers",
  stopped: "Stopped",
  finished: "Finished",
};
const RETURNS = { "train/return": "Return in training", "eval/return": "Greedy return" };
const SMALL_CHARTS = {
  "train/learned_return": "Learned return",
  "reward_model/held_out_accuracy": "Held-out accuracy of the reward model",
  "train/epsilon": "Epsilon",
};

const percent = (share) => (share === null ? "–" : `${Math.round(share * 100)}%`);
function duration(seconds) {
  if (seconds === null) return "–";
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

export async function start() {
  document.title = "Owner's view";
  let overview = null;
  addEventListener("resize", () => overview && showCurves(overview));
  for (;;) {
    try {
      if (!document.hidden) await show((overview = await ask("owner/overview")));
      warn("");
    } catch (error) {
      if (!overview?.closed) warn(error.status === 403 ? REVOKED : "No connection. Trying again…");
    }
    await sleep(POLL_MS);
  }
}

async function show(overview) {
  const { video, picture } = overview;
  showProgress(overview);
  setText("run", `${overview.env} · ${overview.run}`);
  setText("state", STATES[overview.state]);
  setText("env-steps", overview.env_steps.toLocaleString("en"));
  setText("answers", overview.answers.toLocaleString("en"));
  setText("agreement", percent(overview.agreement));
  const [verdict, ...reasons] = overview.verdict;
  $("verdict").hidden = !verdict;
  if ($("verdict").textContent !== overview.verdict.join("")) {
    const lines = reasons.map((line) => make("p", { className: "note" }, line));
    $("verdict").replaceChildren(make("h2", {}, verdict ?? ""), ...lines);
  }
  showCurves(overview);
  showTeam(overview);

  const status = video.filming ? "Filming the newest policy…" : video.problem;
  const caption = [video.caption, status].filter(Boolean).join(" · ");
  setText("policy-caption", caption || "No policy has been saved yet.");
  await showFile($("policy"), "owner/policy.mp4", video.caption);
  await showFile($("reward-picture"), "owner/learned_reward.png", picture);
  $("reward").hidden = !picture;
}

/** Loads the file anew whenever its version changes. */
async function showFile(element, path, version) {
  if (!version || element.dataset.version === String(version)) return;
  const previous = element.src;
  Object.assign(element, { src: await download(path), hidden: false, muted: true });
  element.dataset.version = version;
  URL.revokeObjectURL(previous);
}

function showCurves({ curves, has_reward: hasReward }) {
  const present = (names) =>
    Object.entries(names)
      .filter(([key]) => curves[key])
      .map(([key, name]) => ({ name, points: curves[key] }));
  const others = present(SMALL_CHARTS);
  const hasLearned = curves["train/learned_return"];
  const returns = hasReward || !hasLearned ? present(RETURNS) : [others.shift()];
  if (returns.length) drawChart($("main-chart"), returns, 290);
  const holders = others.map(() => make("div"));
  $("small-charts").replaceChildren(
    ...others.map(({ name }, index) =>
      make("section", { className: "card" }, make("h2", {}, name), holders[index]),
    ),
  );
  others.forEach((series, index) => drawChart(holders[index], [series], 150));
}

function showTeam({ labellers, trust, shared_queries: shared }) {
  const row = (person) => {
    const status = person.revoked ? "revoked" : person.online ? "online" : "";
    const name = make("th", { scope: "row" }, make("bdi", {}, person.name));
    if (status) name.append(" ", make("span", { className: `tag ${status}` }, status));
    const cells = [
      person.answers,
      duration(person.median_seconds),
      percent(person.agreement),
      percent(Object.hasOwn(trust, person.name) ? trust[person.name] : null),
      duration(person.total_seconds),
      person.cant_tell,
    ];
    return make("tr", {}, name, ...cells.map((cell) => make("td", {}, cell)));
  };
  $("labellers").replaceChildren(...labellers.map(row));
  let note = "Agreement appears once two people have ranked the same query.";
  if (!labellers.length) note = "Nobody has opened the labelling link yet.";
  if (shared) {
    note =
      "Agreement is the share of clip pairs that two people put the same way round, over " +
      `${plural(shared, "shared query", "shared queries")}. Guessing gives 50%.`;
  }
  setText("team-note", note);
}
