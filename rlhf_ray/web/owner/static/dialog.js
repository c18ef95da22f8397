// Asking the owner to confirm or fill in something, and sending the result.

import { $, make, request } from "./common.js";
import { refresh } from "./follow.js";

/**
 * Stays open, with the reason, if `act` fails. `act` gets the field's value, and may return
 * elements to show next. With no `act` there is only Close.
 */
export function openDialog({ title, content = [], field, verb, act }) {
  const problem = make("p", { className: "problem", role: "alert" });
  const close = make("button", { type: "button", onclick: () => dialog.close() }, act ? "Cancel" : "Close");
  const buttons = make("div", { className: "buttons" }, close);
  if (act) buttons.append(make("button", { className: "primary" }, verb));
  const body = [content].flat().map((part) => (typeof part === "string" ? make("p", {}, part) : part));
  const form = make("form", {}, make("h2", { dir: "auto" }, title), ...body, field ?? "", problem, buttons);
  const dialog = make("dialog", { className: "card", ariaLabel: title, onclose: () => dialog.remove() }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    buttons.lastChild.disabled = true;
    try {
      const next = await act(field?.value);
      dialog.close();
      if (Array.isArray(next)) openDialog({ title, content: next });
    } catch (error) {
      problem.textContent = reason(error);
      buttons.lastChild.disabled = false;
    }
  };
  $("app").append(dialog);
  dialog.showModal();
}

export const reason = (error) => error.detail ?? "That didn't get through. Try again.";

export async function post(path, body) {
  const response = await request(`owner/${path}`, body);
  refresh();
  return response;
}

export const order = (kind, details = {}) => post("order", { do: kind, ...details });

/** For what needs no confirming. */
export const orderAtOnce = (kind, details) =>
  order(kind, details).catch((error) => openDialog({ title: "Not done", content: reason(error) }));
