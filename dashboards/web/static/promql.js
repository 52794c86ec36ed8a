// Asking in PromQL.
import { call } from "./api.js";

const STEPS = [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400];
const POINTS = 200;
const CLUSTER = [{ name: "cluster", optional: true }];

export const quoted = JSON.stringify;

/** The catalogue's `$name`, as text that cannot end its quotes. */
export function filled(expr, variables, values) {
  return expr.replace(/\$([a-z_]+)/g, (whole, name) => {
    const variable = variables.find((each) => each.name === name);
    if (!variable) return whole;
    let value = values[name] ?? "";
    if (variable.optional) value = value.replace(/[\\.+*?()|[\]{}^$]/g, "\\$&") || ".*";
    return quoted(value).slice(1, -1);
  });
}

/** Hosts of several clusters may bear one name. What names no cluster is of them all. */
export const mayBeOf = (cluster, labels) =>
  !cluster || !labels.cluster || labels.cluster === cluster;

export const inCluster = (cluster) =>
  cluster ? filled(', cluster=~"$cluster|"', CLUSTER, { cluster }) : "";

export function legendOf(template, labels) {
  return template.replace(/\{\{\s*(\w+)\s*\}\}/g, (_, label) => labels[label] ?? "").trim();
}

export function seriesName({ __name__: name = "", ...labels }) {
  const pairs = Object.entries(labels).map(([label, value]) => `${label}=${quoted(value)}`);
  return pairs.length ? `${name}{${pairs.join(", ")}}` : name || "value";
}

function ask(path, fields, signal) {
  return call("POST", `api/v1/${path}`, { body: new URLSearchParams(fields), signal });
}

const parsed = (text) => Number(text.replace("Inf", "Infinity"));

/** Rows of {labels, value, text}, at the end of `range`. Of a range vector, the last sample. */
export async function instant(query, { until, live, signal }, more = {}) {
  const { data, warnings = [] } = await ask(
    "query",
    { query, ...(!live && { time: until }), ...more },
    signal,
  );
  const found = ["scalar", "string"].includes(data.resultType)
    ? [{ metric: {}, value: data.result }]
    : data.result;
  const rows = found.map(({ metric, value, values }) => {
    const text = (value ?? values.at(-1))[1];
    return { labels: metric, value: parsed(text), text };
  });
  return Object.assign(rows, { warnings });
}

/** Series of {labels, times, values}, with null where a step has no value. */
export async function overTime(expr, { since, until, signal }, { points = POINTS, ...more } = {}) {
  const span = until - since;
  const step =
    STEPS.find((each) => span / each <= points) ?? Math.ceil(span / points / 86400) * 86400;
  const query = expr.replaceAll("$__interval", `${step}s`);
  // On whole steps, lines do not wobble from one refresh to the next, and rollups can answer.
  const [start, end] = [since, until].map((time) => Math.floor(time / step) * step);
  const times = Array.from({ length: (end - start) / step + 1 }, (_, n) => start + n * step);
  const { data, warnings = [] } = await ask(
    "query_range",
    { query, start, end, step, ...more },
    signal,
  );
  const series = data.result.map(({ metric, values: samples }) => {
    const values = times.map(() => null);
    for (const [time, text] of samples) {
      if (Number.isFinite(+text)) values[Math.round((time - start) / step)] = +text;
    }
    return { labels: metric, times, values };
  });
  return Object.assign(series, { warnings, step });
}

/** Of a label, or the labels' own names if `label` is empty. Old jobs' series are left out. */
export async function labelValues(label, selector, signal) {
  const path = label ? `label/${encodeURIComponent(label)}/values` : "labels";
  // The names of all labels and metrics are known without reading any job's series.
  const recent = selector || (label && label !== "__name__") ? { recent_jobs: "true" } : {};
  return (await ask(path, selector ? { "match[]": selector, ...recent } : recent, signal)).data;
}
