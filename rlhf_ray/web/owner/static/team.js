// The labellers' table, and the owner's buttons for people and links.

import { $, ask, make, plural, setText } from "./common.js";
import { openDialog, order, orderAtOnce, post, reason } from "./dialog.js";

export const percent = (share) => (share === null ? "–" : `${Math.round(share * 100)}%`);
function duration(seconds) {
  if (seconds === null) return "–";
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}
const button = (label, onclick) => make("button", { type: "button", className: "quiet", onclick }, label);

async function newLink(wanted) {
  const { link, token } = await (await post("link", wanted)).json();
  const field = make("input", { type: "text", readOnly: true, value: link, ariaLabel: "The link" });
  field.onfocus = () => field.select();
  return { token, shown: ["Copy it now, as it isn't shown again.", field] };
}

export function startTeam() {
  $("invite").onclick = () =>
    openDialog({
      title: "Invite a labeller",
      content: "Their answers are filed under this name. They see the clips, and nothing else.",
      field: make("input", { type: "text", ariaLabel: "Name", required: true, maxLength: 80 }),
      verb: "Make a link",
      act: async (name) => (await newLink({ role: "invited", name })).shown,
    });
  $("share").onclick = () => {
    const replaces = make("input", { type: "checkbox" });
    openDialog({
      title: "A link for anyone",
      content: ["Each browser that opens it is a labeller.", make("label", {}, replaces, " End the earlier ones")],
      verb: "Make a link",
      act: async () => (await newLink({ role: "shared", replaces: replaces.checked })).shown,
    });
  };
  $("renew").onclick = () =>
    openDialog({
      title: "Replace your own link?",
      content: "Every earlier owner's link ends, and this page moves to the new one. Keep its address.",
      verb: "Replace",
      async act() {
        const { token } = await newLink({ role: "owner", replaces: true });
        location.replace(`../${token}/${location.hash}`);
      },
    });
}

async function manage({ name, left_out: isLeftOut, has_link: hasLink }, canAmend) {
  const text = name;
  const confirm = (title, content, verb, act) => (event) => {
    event.target.closest("dialog").close();
    openDialog({ title, content, verb, act });
  };
  const actions = make("div", { className: "actions" });
  if (hasLink) {
    const revoke = () => post("revoke", { name });
    actions.append(button("Revoke", confirm(`Revoke ${name}?`, "Their links end. Their answers stay.", "Revoke", revoke)));
  }
  if (!canAmend) return openDialog({ title: name, content: actions });
  const [kind, verb, effect] = isLeftOut
    ? ["put_back", "Put back", "Their answers teach again, and they are asked again."]
    : ["leave_out", "Leave out", "Their answers stay stored and stop teaching, and they are asked no more."];
  const erasure = "Their name and answers go for good, from the run and its mirror. This can't be undone.";
  actions.append(
    button(verb, confirm(`${verb} ${name}?`, effect, verb, () => order(kind, { text }))),
    button("Erase", confirm(`Erase ${name}?`, erasure, "Erase", () => order("erase", { text }))),
  );
  const list = make("ul", { className: "list" });
  openDialog({ title: name, content: [actions, list] });
  try {
    const answers = isLeftOut ? [] : await ask("owner/answers", { name });
    list.append(...answers.map((answer, index) => answerRow(name, answer, answers.length - index)));
  } catch (error) {
    list.replaceWith(reason(error));
  }
}

function answerRow(name, { query, ranks, seconds, left_out: isLeftOut }, number) {
  const label = () => (isLeftOut ? "Put back" : "Leave out");
  const toggle = button(label(), async () => {
    if (!(await orderAtOnce(isLeftOut ? "put_back" : "leave_out", { text: name, query }))) return;
    isLeftOut = !isLeftOut;
    toggle.textContent = label();
  });
  const facts = [`Answer ${number}`, ranks ? "" : "can't tell", seconds === null ? "" : duration(seconds)];
  return make("li", {}, make("span", { title: query }, facts.filter(Boolean).join(" · ")), toggle);
}

let drawn;

export function showTeam({ labellers, trust, can, closed, shared_queries: shared }) {
  $("links").hidden = closed;
  // Redrawing would take the focus, and swallow a click.
  if (drawn === (drawn = JSON.stringify([labellers, trust, can, closed]))) return;
  const row = (person) => {
    const name = make("th", { scope: "row" }, make("bdi", {}, person.name));
    const tags = [person.revoked ? "revoked" : person.online && "online", person.left_out && "left out"];
    for (const tag of tags.filter(Boolean)) name.append(" ", make("span", { className: `tag ${tag}` }, tag));
    const change = button("Manage", () => manage(person, can.includes("erase")));
    Object.assign(change, { ariaLabel: `Manage ${person.name}`, hidden: closed });
    const cells = [
      change,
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
  let note = "Agreement appears once two people have ranked the same clips.";
  if (!labellers.length) note = "Nobody has opened a labelling link yet.";
  if (shared) {
    note =
      "Agreement is the share of clip pairs that two people put the same way round, over " +
      `${plural(shared, "shared set")} of clips. Guessing gives 50%.`;
  }
  setText("team-note", note);
}
