// The job list, and one job.
import { address, change, link } from "./address.js";
import { download, get } from "./api.js";
import { dashboard } from "./dashboard.js";
import { choice, dialog, empty, fill, h, problem } from "./dom.js";
import { counted, number } from "./format.js";
import { jobHeading, jobReport, spanOf } from "./job_report.js";
import { jobLink, jobTable, nanoseconds } from "./job_table.js";

const STATES = {
  "": {},
  running: { started: true, ended: false },
  waiting: { started: false, ended: false },
  ended: { ended: true },
};
const KEYED = /\b(id|user|account|partition|cluster|state|host|name|finding):(\S+)/g;
const GUESSES = ["id", "user", "account", "partition", "name"];
const PAGE = 50;
const MOST = 2000;
const TYPING_MS = 250;

/** For each field in which the free text is found, [field, listing]. */
async function search({ search: text = "", state = "", sort = "time", ascending, limit }, signal) {
  const keyed = [...text.matchAll(KEYED)].map(([, key, value]) => [
    key,
    key === "state" ? value.toUpperCase() : value,
  ]);
  const given = Object.fromEntries(keyed);
  const filters = {
    ...STATES[state],
    ...given,
    sort,
    descending: !ascending,
    limit: Math.min(MOST, +limit || PAGE),
  };
  const free = text.replace(KEYED, "").trim();
  const ask = async (field) => {
    const own = field ? { ...filters, [field]: free } : filters;
    return [field, await get("jobs", { ...own, every_job: "id" in own || null }, signal)];
  };
  const found = await Promise.all(
    (free ? GUESSES.filter((field) => !given[field]) : [""]).map(ask),
  );
  return found.filter(([, listing]) => listing.total);
}

export function jobsPage(view, params) {
  let timer;
  const searchFor = (text) => {
    input.value = text;
    clearTimeout(timer);
    timer = setTimeout(
      () => input.isConnected && change({ search: text, limit: "" }, { replace: true }),
      TYPING_MS,
    );
  };
  const input = h("input.search", {
    type: "search",
    value: params.search,
    "aria-label": "Search jobs",
    placeholder: "Id, name or user; or host:n[1-4] partition:gpu",
    oninput: () => searchFor(input.value),
  });
  const titles = { "": "All", running: "Running", waiting: "Waiting", ended: "Ended" };
  const states = choice("State", titles, params.state ?? "", (state) =>
    change({ state, limit: "" }),
  );

  const list = view.show(h("section.card", h("header", input, states)), async ({ signal }) => {
    const now = address().params;
    const [first, ...others] = await search(now, signal);
    if (!first && (now.search || now.state))
      return empty("No job matches", "A user, account or partition has to be spelt in full.");
    if (!first)
      return empty(
        "No jobs yet",
        "They come from Slurm once the config has a ",
        h("code", "[slurm]"),
        " table, or from ",
        h("code", "rackloop jobs import"),
        ".",
      );

    const [field, { jobs, total }] = first;
    const onSort = (key) => {
      const { sort = "time", ascending } = address().params;
      change({ sort: key, ascending: key === sort && !ascending ? "1" : "" });
    };
    const free = now.search?.replace(KEYED, "").trim();
    const instead = ([other, listing]) =>
      h(
        "a",
        {
          href: link("jobs", {
            ...now,
            search: now.search.replace(free, () => `${other}:${free}`),
          }),
        },
        `${number(listing.total)} by ${other}`,
      );
    const more = h(
      "button",
      { onclick: () => change({ limit: 2 * jobs.length }, { replace: true }) },
      "Show more",
    );
    return [
      h(
        "p.legend",
        h("span.muted", counted(total, "job"), field && ` by ${field}`),
        others.map(instead),
      ),
      jobs.length === MOST &&
        total > MOST &&
        h("p.notice", `Only the first ${number(MOST)} are listed. Narrow the search for the others.`),
      jobTable(jobs, { key: now.sort ?? "time", descending: !now.ascending, onSort }),
      jobs.length < Math.min(total, MOST) && h("div.actions", more),
    ];
  });
  return { title: "Jobs", content: list, timeless: true };
}

/** The catalogue's links say `job_id`. */
export function jobPage(view, { job_id = "", id = job_id, cluster, at }) {
  const which = { id, cluster, until_ns: at > 0 ? nanoseconds(+at) : null };
  const { top, charts, bottom, draw } = jobReport((page, row) =>
    page === "job" ? jobLink(row) : nodeLink(row.host),
  );
  const heading = h("span", `Job ${id}`);
  const explain = ({ message }) => dialog("Not saved", problem(message));
  const onclick = () => download("jobs/usage.html", which).catch(explain);
  const save = h("button", { onclick, hidden: true }, "Save as HTML");
  let report, asking;

  function nodeLink(host) {
    const times = Object.entries(spanOf(report)).map(([end, time]) => [
      end,
      new Date(time * 1000).toISOString(),
    ]);
    const place = { host, cluster: report.runs[0].job.cluster, ...Object.fromEntries(times) };
    return h("a", { href: link("node", place) }, host);
  }

  const whole = view.watch(h("div.stack", top, charts), async ({ signal }) => {
    // The report on a job that has ended would cost as much again, and say the same.
    if (report?.runs.every((run) => run.job.end_ns)) return;
    asking = get("jobs/usage", which, signal);
    try {
      report = await asking;
    } catch (error) {
      if (error.status !== 404) throw error;
      return fill(
        top,
        h(
          "div.card",
          empty("No job has this id", h("a", { href: link("jobs") }, "Search the jobs")),
        ),
      );
    }
    fill(heading, jobHeading(report));
    save.hidden = false;
    await draw(report);
  });
  const span = ({ signal }) =>
    asking.then(
      (found) => spanOf(found) && { ...spanOf(found), signal },
      () => null,
    );
  // The totals are in the report already.
  const only = (panels) =>
    panels.filter((panel) => panel.kind === "series" && panel.queries[0].legend.includes("{{"));
  const { panels } = dashboard(view, "job", { job_id: id, cluster }, { span, only });
  const spread = h("div.stack.titled", h("h2.section", "Across its nodes"), panels[0]);
  return {
    title: `Job ${id}`,
    heading,
    section: "jobs",
    tools: save,
    content: [whole, spread, bottom],
    timeless: true,
  };
}
