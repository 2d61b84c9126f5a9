// Asks for a password or a token.

import { heartbeat, setLogin } from "../api.js";
import { html } from "../dom.js";
import { field, form } from "../forms.js";
import { card } from "../parts.js";

/** @param {() => void} onLogin */
export function loginPage(onLogin) {
  const user = html("input", {
    autocomplete: "username",
    placeholder: "not needed with a token",
    autofocus: true,
  });
  const secret = html("input", {
    type: "password",
    autocomplete: "current-password",
    required: true,
  });
  const fields = [field("User", user), field("Password or token", secret)];
  const logIn = async () => {
    setLogin({ user: user.value.trim(), secret: secret.value });
    await heartbeat();
    onLogin();
  };
  return html(
    "div",
    { class: "login" },
    card("This cluster needs a login", form(fields, "Log in", logIn)),
  );
}
