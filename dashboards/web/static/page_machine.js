// The cluster, one rack and one node.
import { link } from "./address.js";
import { activeAlerts } from "./alert_list.js";
import { site } from "./api.js";
import { dashboard } from "./dashboard.js";
import { empty, fill, h } from "./dom.js";
import { recentJobs } from "./job_table.js";
import { inCluster, labelValues, quoted } from "./promql.js";
import { room } from "./room.js";
import { signatures } from "./signatures.js";

const CHECK = "Check its name, or choose another time.";

/** Where there is one machine, as under `rackloop up`, its own panels are the overview. */
function onlyNode(view, host) {
  const only = (panels) => panels.filter((panel) => panel.kind !== "stat");
  const { panels } = dashboard(view, "node", { host }, { only });
  return h(
    "div.stack.titled",
    h("h2.section", h("a", { href: link("node", { host }) }, host)),
    panels[0],
  );
}

export function overviewPage(view) {
  const map = room(view);
  const { stats, panels } = dashboard(view, "overview");
  const alone = site.only_host ? onlyNode(view, site.only_host) : [];
  return {
    title: "Overview",
    content: [
      stats,
      map,
      activeAlerts(view),
      alone,
      panels[0],
      recentJobs(view, "Latest jobs"),
      panels[1],
    ],
  };
}

export function rackPage(view, { rack = "" }) {
  const map = room(view, rack);
  const { stats, panels } = dashboard(view, "rack", { rack });
  return {
    title: `Rack ${rack}`,
    section: "overview",
    content: [stats, map, activeAlerts(view, { rack }), panels],
  };
}

export async function nodePage(view, { host = "", cluster: asked }) {
  const clusters = host ? await labelValues("cluster", `{host=${quoted(host)},job_id=""}`) : [];
  const cluster = clusters.length < 2 ? "" : clusters.includes(asked) ? asked : clusters[0];
  const namesakes = clusters
    .filter((other) => cluster && other !== cluster)
    .map((other) => h("a.button", { href: link("node", { host, cluster: other }) }, `In ${other}`));
  const nothing = empty("This node has no readings in this time", CHECK);
  const { stats, panels } = dashboard(view, "node", { host, cluster }, { nothing });
  const selector = `{host=${quoted(host)}${inCluster(cluster)}}`;
  const ofNoJob = `{host=${quoted(host)},job_id=""${inCluster(cluster)}}`;
  const racks = h("span.subtitle");
  view.watch(h("div"), async ({ signal }) => {
    const names = host ? await labelValues("rack", ofNoJob, signal) : [];
    fill(
      racks,
      cluster && `cluster ${cluster} `,
      names.map((rack) => h("a", { href: link("rack", { rack }) }, `rack ${rack} `)),
    );
  });
  return {
    title: `Node ${host}`,
    heading: [host || "Node", racks],
    section: "overview",
    tools: [
      ...namesakes,
      h("a.button", { href: link("query", { query: selector, view: "table" }) }, "All sensors"),
    ],
    content: [
      stats,
      activeAlerts(view, { host }, cluster),
      panels[0],
      signatures(view, { host, cluster }),
      recentJobs(view, "Jobs", { host, cluster }),
      panels[1],
    ],
  };
}
