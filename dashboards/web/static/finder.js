// Going to a page, rack, node or job by its name, and the list of keys.
import { link } from "./address.js";
import { matching } from "./completion.js";
import { dialog, facts, h } from "./dom.js";
import { inOrder } from "./format.js";
import { labelValues } from "./promql.js";
import { suggestions } from "./suggestions.js";

export async function openFinder(sections) {
  const input = h("input", {
    "aria-label": "Find",
    placeholder: "A node, rack, job or page",
    autocomplete: "off",
    spellcheck: "false",
  });
  const list = suggestions(input, "found", ({ href }) => (box.close(), location.assign(href)));
  const box = dialog("Go to", input, list.element);
  const places = sections.map(({ name, title }) => ({
    text: title,
    kind: "page",
    href: link(name),
  }));

  function update() {
    const search = input.value.trim();
    const jobs = search
      ? [{ text: search, kind: "search jobs", href: link("jobs", { search }) }]
      : [];
    list.show([...matching(places, search).slice(0, 12), ...jobs], 0);
  }

  input.addEventListener("input", update);
  update();
  for (const [page, label] of [
    ["rack", "rack"],
    ["node", "host"],
  ]) {
    const texts = await labelValues(label, `{${label}!="",job_id=""}`).catch(() => []);
    for (const text of texts.sort(inOrder)) {
      places.push({ text, kind: page, href: link(page, { [label]: text }) });
    }
  }
  update();
}

export function openKeys(sections) {
  const keys = [
    ["/", "Go to a node, rack or job"],
    ["t", "Choose the time"],
    ["[  ]", "Earlier, later"],
    ["-", "Zoom out"],
    ["r", "Refresh"],
    ["d", "Light or dark"],
    ...sections.map(({ title }, n) => [n + 1, title]),
  ];
  dialog(
    "Keys",
    facts(keys.map(([key, meaning]) => [h("kbd", key), meaning])),
    h(
      "p.muted",
      "Drag across a chart to zoom in, and double-click to zoom out. The arrows move among the nodes of the heat map.",
    ),
  );
}
