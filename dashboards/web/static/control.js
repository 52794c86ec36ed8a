// Writes. They need a token with the control scope, which is asked for when first needed.
import { call, site } from "./api.js";
import { dialog, fill, h, problem } from "./dom.js";

/** False if the user would not give a token. */
export async function post(path, content) {
  if (!site.may_control && !(await askForToken())) return false;
  await call("POST", `api/rackloop/${path}`, { body: JSON.stringify(content) });
  return true;
}

function askForToken() {
  const input = h("input", {
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "off",
  });
  const trouble = h("div");

  async function submit(event) {
    event.preventDefault();
    const token = input.value.trim();
    try {
      site.may_control = (await call("GET", "api/rackloop/pages", { token })).may_control;
      if (!site.may_control) throw new Error("that token lacks the control scope");
      sessionStorage.setItem("token", token);
      box.close();
    } catch (error) {
      fill(trouble, problem(error.message));
    }
  }

  const box = dialog(
    "This needs a token",
    h(
      "form",
      { onsubmit: submit },
      h(
        "p.muted",
        "This browser can only read. A token with the read and control scopes, such as the owner's, stays in this tab until you close it.",
      ),
      h("label", "Token", input),
      trouble,
      h(
        "div.actions",
        h("button", { type: "button", onclick: () => box.close() }, "Cancel"),
        h("button.primary", "Go on"),
      ),
    ),
  );
  return new Promise((resolve) => box.addEventListener("close", () => resolve(site.may_control)));
}

export async function signOut() {
  await call("DELETE", "sign-in");
  sessionStorage.removeItem("token");
  localStorage.removeItem("reader");
  location.reload();
}
