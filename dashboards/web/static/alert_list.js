// What is firing and pending now.
import { link } from "./address.js";
import { get, now } from "./api.js";
import { badge, card, h } from "./dom.js";
import { duration, number } from "./format.js";
import { inCluster, quoted } from "./promql.js";

const BRIEFLY = 3;
const TONES = ["critical", "warning"];

export const severityBadge = ({ severity }) =>
  badge(severity ?? "alert", TONES.includes(severity) ? severity : "info");

function labelChips(labels) {
  const pages = { host: "node", rack: "rack", loop: "loops" };
  const own = Object.entries(labels).filter(
    ([label]) => label !== "alertname" && label !== "severity",
  );
  return own.map(([label, value]) => {
    const href = Object.hasOwn(pages, label) && link(pages[label], { [label]: value });
    return h(href ? "a.chip" : "span.chip", { href }, h("span.muted", label), " ", value);
  });
}

/** `lead` goes before its labels, and `action` at its end. */
export function alertRow(alert, lead, action) {
  const { labels, annotations, state, since, silenced_by, inhibited_by } = alert;
  const marks = [
    state === "pending" && badge("pending"),
    silenced_by.length > 0 && badge("silenced"),
    inhibited_by && badge(`caused by ${inhibited_by}`),
  ];
  const age = h(
    "span.muted",
    `for ${duration(Math.max(60, Math.floor((now() - Date.parse(since) / 1000) / 60) * 60))}`,
  );
  const text = annotations.summary ?? annotations.description;
  const isNew = now() - Date.parse(since) / 1000 < 60;
  return h(
    "li",
    h(
      "div",
      h("p.line", lead, labelChips(labels), marks, isNew ? h("span.muted", "just now") : age),
      text && h("p", text),
    ),
    action,
  );
}

/** The gravest few that fire with these labels. Hidden if there are none, or the page shows the past. */
export function activeAlerts(view, labels = {}, cluster = "") {
  const element = card(["Alerts", h("a.aside", { href: link("alerts") }, "all alerts")]);
  const own = Object.entries(labels).map(([label, value]) => `${label}=${quoted(value)}`);
  const match = own.join(", ") + inCluster(cluster);
  element.hidden = true;
  return view.show(element, async ({ live, signal }) => {
    const groups = live ? await get("alerts", { limit: BRIEFLY, match }, signal) : [];
    const alerts = groups.flatMap((group) => group.alerts).filter((it) => it.state === "firing");
    const total = groups.reduce((sum, group) => sum + group.firing, 0);
    element.hidden = !total;
    const rows = alerts
      .slice(0, BRIEFLY)
      .map((each) =>
        alertRow(each, [severityBadge(each.labels), h("strong", each.labels.alertname)]),
      );
    return [
      h("ul.alerts", rows),
      total > BRIEFLY && h("a", { href: link("alerts") }, `and ${number(total - BRIEFLY)} more`),
    ];
  });
}
