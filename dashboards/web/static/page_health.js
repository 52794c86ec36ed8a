// rackloop's own health.
import { get } from "./api.js";
import { dashboard } from "./dashboard.js";
import { badge, card, facts, h } from "./dom.js";
import { duration, number, seconds, time } from "./format.js";

function childBadge({ name, pid, restarts }) {
  const note = !pid ? ": down" : restarts ? `: restarted ${restarts}×` : "";
  return badge(name + note, !pid ? "critical" : restarts ? "warning" : "good");
}

export function healthPage(view) {
  const agent = view.show(card("This agent"), async ({ signal }) => {
    const status = await get("status", {}, signal);
    const refused = Object.entries(status.refused).map(
      ([cause, count]) => `${number(count)} ${cause}`,
    );
    return facts([
      ["Version", status.version],
      ["Up for", duration(status.uptime_seconds)],
      ["Data", status.data],
      ["Retention", status.retention ?? "for ever"],
      ["Samples", status.span?.map((ns) => time(seconds(ns))).join(" to ") ?? "none yet"],
      ["Operators", status.operators.length],
      ["Broker", status.mqtt],
      ["Refused", refused.join(", ") || "nothing"],
      [
        "Processes",
        status.children.length > 0 && h("span.line", status.children.map(childBadge)),
      ],
    ]);
  });
  const { stats, panels } = dashboard(view, "health");
  return { title: "Health", content: [stats, agent, panels] };
}
