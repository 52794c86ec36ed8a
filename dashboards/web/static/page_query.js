// Any PromQL query, as lines, a heat map or a table.
import { address, change, link } from "./address.js";
import { heatChart, lineChart } from "./charts.js";
import { completions } from "./completion.js";
import { PAGE_ZOOM } from "./dashboard.js";
import { choice, empty, fill, h } from "./dom.js";
import { duration, inOrder, number } from "./format.js";
import { instant, overTime, seriesName } from "./promql.js";
import { suggestions } from "./suggestions.js";
import { table } from "./table.js";

const MOST_SERIES = 1000;
const TRUNCATED = "results truncated due to limit";
const LEFT_OUT = `Only the first ${number(MOST_SERIES)} series were read, and the others may be higher. Narrow the query, or use topk.`;
const VIEWS = { lines: "Lines", heat: "Heat map", table: "Table" };
const EXAMPLES = [
  ["Power of each rack", "sum by (rack) (signal:power_watts)"],
  ["Temperature of each node", "signal:temperature_celsius"],
  ["Busy share of each node's CPUs", "signal:cpu_ratio"],
  ["Samples stored a second", "rate(rackloop_samples_total[1m])"],
];

function editor(text) {
  const field = h(
    "textarea.code",
    {
      rows: 1,
      spellcheck: "false",
      autocapitalize: "off",
      "data-focus": !text,
      "aria-label": "PromQL query",
      placeholder: "A PromQL query",
    },
    text,
  );
  let typed = "";
  let asked = 0;

  async function suggest(always) {
    const [turn, at] = [++asked, field.selectionStart];
    const found = await completions(field.value.slice(0, at), field.value.slice(at), always);
    if (turn !== asked || document.activeElement !== field) return;
    ({ typed } = found);
    list.show(found.options);
  }

  const list = suggestions(field, "completions", ({ insert, kind }) => {
    field.setRangeText(insert, field.selectionStart - typed.length, field.selectionStart, "end");
    list.show([]);
    if (kind === "label" && insert.endsWith('"')) suggest();
  });

  function run(event) {
    event.preventDefault();
    asked += 1;
    list.show([]);
    change({ query: field.value.trim() });
  }

  field.addEventListener("input", () => suggest());
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.defaultPrevented) run(event);
    if (event.key === " " && event.ctrlKey) suggest(true);
  });
  return h(
    "form.editor",
    { onsubmit: run },
    h("div", field, list.element),
    h("button.primary", "Run"),
  );
}

/** Only where every series is a metric as stored, whose name ends in its unit. */
function unitOf(series) {
  const endings = new Set(
    series.map(
      ({ labels }) => labels.__name__?.match(/(?<!_per)_(watts|celsius|ratio|bytes|hertz)$/)?.[1],
    ),
  );
  return (endings.size === 1 && [...endings][0]) || "";
}

/** Each by the labels that tell it from the others. */
function named(series) {
  const differs = (label) => series.some(({ labels }) => labels[label] !== series[0].labels[label]);
  const telling = [...new Set(series.flatMap(({ labels }) => Object.keys(labels)))].filter(differs);
  const name = (labels) =>
    telling.flatMap((label) => labels[label] ?? []).join(" · ") || seriesName(labels);
  return series
    .map((each) => ({ ...each, name: name(each.labels) }))
    .sort((a, b) => inOrder(a.name, b.name));
}

function resultTable(rows, query) {
  if (!/^\s*(sort|topk|bottomk)/.test(query))
    rows.sort((a, b) => inOrder(seriesName(a.labels), seriesName(b.labels)));
  const labels = [...new Set(rows.flatMap((row) => Object.keys(row.labels)))].sort();
  const columns = labels.map((label) => ({
    title: label === "__name__" ? "metric" : label,
    cell: (row) => row.labels[label],
  }));
  columns.splice(labels[0] === "__name__" ? 1 : labels.length, 0, {
    title: "value",
    numeric: true,
    cell: (row) => row.text,
  });
  return h("div.exact", table(columns, rows));
}

function examples() {
  const item = ([title, query]) =>
    h("li", h("a", { href: link("query", { query }) }, h("code", query)), h("span.muted", title));
  return [
    empty(
      "Ask anything in PromQL",
      "Names complete as you type. Tab takes one, Ctrl+Space lists all, and Enter runs.",
    ),
    h("ul.examples", EXAMPLES.map(item)),
  ];
}

function extentOf({ length, warnings, step }) {
  const series = `${warnings.includes(TRUNCATED) ? "Over " : ""}${number(length)} series`;
  return step ? `${series}, a point every ${duration(step)}` : series;
}

export function queryPage(view, params) {
  const charts = {
    lines: lineChart("The result", PAGE_ZOOM),
    heat: heatChart("The result", PAGE_ZOOM),
  };
  const [count, body] = [h("span.muted"), h("div")];
  const views = choice("Show as", VIEWS, "", (shown) => change({ view: shown }));
  const result = h("section.card.result", h("header", count, views), body, Object.values(charts));

  function present(chart, extent, ...content) {
    for (const each of Object.values(charts)) each.hidden = each !== chart;
    fill(count, extent);
    fill(body, content);
  }

  view.watch(result, async (range) => {
    const { query, view: asked } = address().params;
    const shown = Object.hasOwn(VIEWS, asked) ? asked : "lines";
    views.choose(shown);
    if (!query) return present(null, null, examples());
    let found;
    try {
      found = await (shown === "table" ? instant : overTime)(query, range, { limit: MOST_SERIES });
    } catch (error) {
      if (error.status) present();
      throw error;
    }
    const chart = found.length > 0 && charts[shown];
    const nothing = empty(
      "No data",
      "No series matches in this time. Check the names, or choose a longer time.",
    );
    present(
      chart,
      extentOf(found),
      found.warnings.map((text) => h("p.notice", text === TRUNCATED ? LEFT_OUT : text)),
      !chart && (found.length ? resultTable(found, query) : nothing),
    );
    if (chart) await chart.draw(named(found), range, unitOf(found));
  });
  return { title: "Query", content: [editor(params.query), result] };
}
