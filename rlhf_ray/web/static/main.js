// Asks the server which view this link is for, and starts it.

import { $, REVOKED, ask, make, releaseFocusAfterClicks, sleep } from "./common.js";

async function template(view) {
  const response = await fetch(`ui/${view}.html`);
  if (!response.ok) throw new Error(view);
  return response.text();
}

let hello, html;
while (!html) {
  try {
    hello = await ask("hello");
    html = await template(hello.view);
  } catch (error) {
    const text = error.status === 403 ? REVOKED : "Connecting…";
    $("app").replaceChildren(make("p", { className: "message", role: "status" }, text));
    await sleep(2000);
  }
}
const view = await import(`./${hello.view}.js`);
$("app").className = hello.view;
$("app").innerHTML = html;
releaseFocusAfterClicks();
view.start(hello);
