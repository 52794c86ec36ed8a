// Opens the page that the address names, and keeps it fresh.
import { TIME_KEYS, address, change, link } from "./address.js";
import { loadSite } from "./api.js";
import { signOut } from "./control.js";
import { empty, h, problem } from "./dom.js";
import { alertsPage } from "./page_alerts.js";
import { healthPage } from "./page_health.js";
import { jobPage, jobsPage } from "./page_jobs.js";
import { kindPage, loopsPage } from "./page_loops.js";
import { nodePage, overviewPage, rackPage } from "./page_machine.js";
import { modelsPage } from "./page_models.js";
import { queryPage } from "./page_query.js";
import { shell } from "./shell.js";
import { timeRange } from "./time_range.js";
import { hideTooltip } from "./tooltip.js";
import { View } from "./view.js";

// Each takes a View and the parameters, and gives {title, content}.
const PAGES = {
  overview: overviewPage,
  rack: rackPage,
  node: nodePage,
  jobs: jobsPage,
  job: jobPage,
  alerts: alertsPage,
  loops: loopsPage,
  cooling: kindPage("cooling"),
  power: kindPage("power"),
  models: modelsPage,
  query: queryPage,
  health: healthPage,
};
const REFRESH_MS = 5000;
const REST = 10; // times as long as the last refresh took, so that open tabs cannot swamp an agent

let frame, view, opened, timer;

function unknownPage() {
  return {
    title: "No such page",
    timeless: true,
    content: h(
      "div.card",
      empty("This address leads nowhere", h("a", { href: link("overview") }, "To the overview")),
    ),
  };
}

/** All that the address says, but for the time. */
function identity() {
  const { page, params } = address();
  return JSON.stringify([page, Object.entries(params).filter(([key]) => !TIME_KEYS.includes(key))]);
}

/** The agent no longer knows this browser. Its answer to a reload is the form. */
function signInAgain(error) {
  if (error.status !== 401) return false;
  location.reload();
  return true;
}

/** Signing out in one tab holds for all. */
function followSignOut({ type, key, persisted }) {
  const mayBeNews = type === "storage" ? key === "reader" : persisted;
  if (!mayBeNews || localStorage.getItem("reader")) return;
  sessionStorage.removeItem("token");
  location.reload();
}

async function open() {
  const { page: name, params } = address();
  document.body.ariaBusy = true;
  clearTimeout(timer);
  hideTooltip();
  view?.stop();
  const own = (view = new View());
  opened = identity();
  let page;
  try {
    page = await (Object.hasOwn(PAGES, name) ? PAGES[name] : unknownPage)(own, params);
  } catch (error) {
    if (error.status === undefined) throw error;
    if (signInAgain(error)) return;
    page = { title: "Not available", content: problem(error.message) };
    opened = null;
  }
  if (own !== view) return;
  frame.open(page, name);
  await refresh();
}

async function refresh({ quietly = false } = {}) {
  clearTimeout(timer);
  if (!quietly) document.body.ariaBusy = true;
  const began = performance.now();
  frame.update();
  const failures = await view.refresh(timeRange());
  if (!failures || failures.some(signInAgain)) return;
  const isAway = failures.some((error) => error.status === 0);
  frame.setAway(isAway);
  document.body.ariaBusy = false;
  performance.mark("drawn");
  if (timeRange().live || isAway)
    timer = setTimeout(again, Math.max(REFRESH_MS, REST * (performance.now() - began)));
}

function again() {
  // Not under a drag, nor for nobody.
  if (document.hidden || document.querySelector(".dragcover")) timer = setTimeout(again, 500);
  else if (opened) refresh({ quietly: true });
  else open();
}

async function start() {
  const { token, reader } = address().params;
  if (token) sessionStorage.setItem("token", token);
  if (reader) localStorage.setItem("reader", reader);
  if (token || reader) change({ token: "", reader: "" }, { replace: true });
  // Another tab may have signed out while this one showed another site.
  if (!localStorage.getItem("reader")) sessionStorage.removeItem("token");
  try {
    await loadSite();
  } catch (error) {
    // The cookie let this document in, so it is one of these that has ended, or is missing.
    if (sessionStorage.getItem("token")) sessionStorage.removeItem("token");
    else if (error.status === 401 && localStorage.getItem("reader"))
      localStorage.removeItem("reader");
    else if (error.status === 403) return signOut();
    else return document.body.append(problem(error.message));
    return start();
  }
  frame = shell();
  for (const type of ["storage", "pageshow"]) addEventListener(type, followSignOut);
  addEventListener("hashchange", () => (identity() === opened ? refresh() : open()));
  addEventListener("addresschange", () => {
    opened &&= identity();
    refresh();
  });
  await open();
}

start();
