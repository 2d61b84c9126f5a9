// Forms, and the dialogs that hold them.

import { html, patch } from "./dom.js";
import { button, notice } from "./parts.js";

/** @import { Child } from "./dom.js" */

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  control.setAttribute("aria-label", label);
  return html("label", { class: "field" }, html("span", {}, label), control);
}

/**
 * @param {string[]} names
 * @param {string} [chosen]
 */
export function options(names, chosen) {
  return names.map((name) => html("option", { selected: name === chosen }, name));
}

/**
 * A form that shows why `submit` failed, and cannot be sent twice at once.
 * @param {Child} content
 * @param {string} verb
 * @param {() => Promise<unknown>} submit
 * @param {Child} others Further buttons.
 */
export function form(content, verb, submit, others = null) {
  const trouble = html("div", { class: "trouble" });
  const go = html("button", { class: verb === "Delete" ? "danger" : "primary" }, verb);
  const element = html("form", {}, content, trouble, html("div", { class: "actions" }, others, go));
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    go.disabled = true;
    try {
      await submit();
      patch(trouble);
    } catch (error) {
      patch(trouble, notice(error));
    }
    go.disabled = false;
  });
  return element;
}

/**
 * Closes once `submit` has succeeded.
 * @param {string} title
 * @param {Child} content
 * @param {string} verb
 * @param {() => Promise<unknown>} submit
 */
export function dialog(title, content, verb, submit) {
  const element = html("dialog", { "aria-label": title }, html("h2", {}, title));
  const close = () => element.close();
  element.append(form(content, verb, () => submit().then(close), button("Cancel", close)));
  element.addEventListener("close", () => element.remove());
  document.querySelector("main")?.append(element);
  element.showModal();
}
