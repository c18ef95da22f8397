// The owner's buttons for the run as a whole.

import { $, make } from "./common.js";
import { openDialog, order, orderAtOnce } from "./dialog.js";

const words = (ariaLabel, value) => make("textarea", { ariaLabel, value, rows: 4, maxLength: 10_000, dir: "auto" });

export function askForNewGoal() {
  openDialog({
    title: "Start a new goal",
    content: "The rankings so far stay stored, and stop teaching. Say what should be preferred now:",
    field: words("Instructions", ""),
    verb: "Start",
    act: (text) => order("new_goal", { text }),
  });
}

const CONTROLS = {
  pause: ["Pause", () => orderAtOnce("pause")],
  go_on: ["Go on", () => orderAtOnce("go_on")],
  more: [
    "More rankings",
    () =>
      openDialog({
        title: "Ask for more rankings",
        content: "The run gets more steps to go with them. How many more?",
        field: make("input", { type: "number", ariaLabel: "Rankings", value: 10, min: 1, max: 1000, required: true }),
        verb: "Ask",
        act: (number) => order("more", { number: Number(number) }),
      }),
  ],
  instructions: [
    "Edit instructions",
    ({ instructions }) =>
      openDialog({
        title: "Instructions",
        content: "For the same goal, in better words. The rankings so far go on teaching.",
        field: words("Instructions", instructions),
        verb: "Save",
        act: (text) => order("instructions", { text }),
      }),
  ],
  new_goal: ["New goal", askForNewGoal],
  finish: [
    "Finish now",
    () =>
      openDialog({
        title: "Finish now?",
        content: "The best policy so far is delivered, with the report. The run can go on later.",
        verb: "Finish",
        act: () => order("finish"),
      }),
  ],
};

let latest;

export function showControls(overview) {
  latest = overview;
  for (const [kind, [label, act]] of Object.entries(CONTROLS)) {
    const id = `do-${kind}`;
    if (!$(id)) $("controls").append(make("button", { id, onclick: () => act(latest) }, label));
    $(id).hidden = !overview.can.includes(kind);
  }
}
