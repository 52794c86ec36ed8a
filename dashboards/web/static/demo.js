// The banner of a simulated agent, with the faults that it offers and the mail that it has caught.
import { get, withQuery } from "./api.js";
import { post } from "./control.js";
import { dialog, fill, h, problem, simulatedBanner } from "./dom.js";
import { exactClock, seconds } from "./format.js";

async function showMail() {
  const { mails } = await get("demo");
  // A link carries no header, and the cookie opens no data.
  const p = localStorage.getItem("reader");
  const href = (number) => withQuery("api/rackloop/demo/mail", { number, p });
  const row = ({ number, time_ns, subject }) =>
    h(
      "p",
      h("span.muted", `${exactClock(seconds(time_ns))} `),
      h("a", { href: href(number), target: "_blank" }, subject),
    );
  dialog(
    "Mail",
    h("p.muted", "The demo catches what its operators would be sent."),
    mails.length ? mails.map(row) : h("p", "None yet. Fail a pump, or cut the budget."),
  );
}

export function demoBanner() {
  const buttons = h("span.line.faults");
  const element = simulatedBanner(buttons);

  async function set(name, active) {
    try {
      await post("demo/faults", { name, active });
    } catch (error) {
      dialog("That did not work", problem(error.message));
    }
    await element.update();
  }

  element.update = async () => {
    const { faults = [], mails } = await get("demo").catch(() => ({}));
    const button = ({ name, title, undo, help, active }) =>
      h(
        active ? "button.active" : "button",
        { title: help, onclick: () => set(name, !active) },
        active ? undo : title,
      );
    const mailbox = mails && h("button", { onclick: showMail }, `Mail (${mails.length})`);
    fill(buttons, faults.map(button), mailbox);
  };
  return element;
}
