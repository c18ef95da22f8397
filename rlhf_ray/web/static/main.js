// Asks the server which view this link is for, and starts it.

import { $, REVOKED, ask, keepKeysForThePage, make, sleep } from "./common.js";

const TEMPLATES = { teach: ["rank", "teach"] };

async function template(name) {
  const response = await fetch(`ui/${name}.html`);
  if (!response.ok) throw new Error(name);
  return response.text();
}

let hello, name, html;
while (!html) {
  try {
    hello = await ask("hello");
    name = hello.view === "teach" && location.hash === "#owner" ? "owner" : hello.view;
    html = (await Promise.all((TEMPLATES[name] ?? [name]).map(template))).join("");
  } catch (error) {
    const text = error.status === 403 ? REVOKED : "Connecting…";
    $("app").replaceChildren(make("p", { className: "message", role: "status" }, text));
    await sleep(2000);
  }
}
const view = await import(`./${name}.js`);
$("app").className = name;
$("app").innerHTML = html;
keepKeysForThePage();
addEventListener("hashchange", () => location.reload());
view.start(hello);
