// The runs' options side by side, and what each stage was given and gave.

function flattened(value, prefix = "") {
  if (!isObject(value) || (Array.isArray(value) && !value.some(isObject))) return [[prefix, value]];
  return Object.entries(value).flatMap(([key, member]) =>
    flattened(member, prefix ? `${prefix}.${key}` : key),
  );
}

function rounded(value) {
  if (Array.isArray(value)) return value.map(rounded);
  return isNumber(value) && !Number.isInteger(value) ? Number(value.toPrecision(6)) : value;
}

function pairsTable(value) {
  const rows = flattened(value)
    .filter(([, member]) => member !== null)
    .map(([key, member]) => h("tr", {}, h("th", {}, key), h("td", {}, longText(rounded(member)))));
  return h("table.pairs", {}, rows);
}

function optionsSection() {
  const runs = report.subjects.filter((subject) => subject.config);
  if (!runs.length) return null;
  const configs = runs.map((run) => new Map(flattened(run.config)));
  const keys = [...new Set(configs.flatMap((config) => [...config.keys()]))],
    body = h("tbody");
  const draw = () => {
    const wanted = state.get("option").replace(/^-+/, "").replaceAll("-", "_");
    const rows = keys
      .filter((key) => key.includes(wanted))
      .map((key) => [key, configs.map((config) => textOf(config.get(key) ?? "–"))])
      .filter(([, values]) => runs.length === 1 || state.get("same") || new Set(values).size > 1);
    fill(
      body,
      rows.map(([key, values]) =>
        h(
          "tr",
          {},
          h("th", {}, key),
          values.map((value) => h("td", {}, longText(value))),
        ),
      ),
    );
  };
  draw();
  return section(
    "Training options",
    h(
      "div.controls",
      {},
      field("Find", "option", { type: "search" }, draw),
      runs.length > 1 &&
        chooser(
          "Show",
          "same",
          [
            ["", "those that differ"],
            ["too", "all"],
          ],
          draw,
        ),
    ),
    h(
      "div.card",
      {},
      h(
        "table.pairs",
        {},
        h(
          "thead",
          {},
          h(
            "tr",
            {},
            h("th"),
            runs.map((run) => h("th", {}, run.name)),
          ),
        ),
        body,
      ),
    ),
  );
}

function stageFold(subject) {
  const part = (title, value) => value && h("div", {}, h("h3", {}, title), pairsTable(value));
  const { settings, ...result } = subject.result ?? {};
  const summary = [
    h("b", {}, subject.name),
    " ",
    h("span.quiet", {}, subject.command),
    " ",
    subject.unfinished && pill("warn", "unfinished"),
  ];
  return fold(
    `stage${subject.id}`,
    summary,
    h(
      "div.stage",
      {},
      part("Options", subject.options ?? settings),
      part("Result", subject.result && result),
    ),
  );
}

function settingsView() {
  const stages = report.subjects.filter((subject) => subject.options || subject.result);
  return [
    stages.length > 0 && section("Stages", null, h("div.card.stages", {}, stages.map(stageFold))),
    optionsSection(),
  ];
}
