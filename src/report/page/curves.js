// A chart for each metric, with a line for each run. Validations are dots on the same chart.

const MAIN_CURVES = new Map([
  ["reward", "Reward"],
  ["success", "Success"],
  ["solved", "Solved"],
  ["accuracy", "Accuracy"],
  ["entropy", "Entropy"],
  ["groups_without_signal", "Groups without signal"],
  ["reply_tokens", "Tokens in a reply"],
  ["rejected", "Invalid actions"],
  ["cut_off", "Replies cut off"],
  ["kl", "KL divergence"],
  ["loss", "Loss"],
  ["perplexity", "Perplexity"],
  ["grad_norm", "Gradient norm"],
  ["turns", "Turns"],
  ["seconds", "Seconds a step"],
]);
const SHARES = new Set(["success", "solved", "accuracy", "rejected", "cut_off", "clipped"]);
const AXES = [
  ["", "step"],
  ["tokens_sampled", "tokens sampled"],
  ["seconds", "seconds"],
];
const PLOT = { height: 132, left: 44, right: 10, top: 8, bottom: 20 };
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

// The mean of each value and its neighbours, `reach` on either side.
function smoothed(values, reach) {
  const sums = [0];
  for (const value of values) sums.push(sums.at(-1) + value);
  return values.map((value, i) => {
    const from = Math.max(0, i - reach),
      to = Math.min(values.length, i + reach + 1);
    return reach ? (sums[to] - sums[from]) / (to - from) : value;
  });
}

function positionsOf(run, axis) {
  const steps = run.columns.get("step");
  let total = 0;
  return axis ? steps.map((_, i) => (total += run.columns.get(axis)?.[i] ?? 0)) : steps;
}

function seriesOf(run, metric, positions, smoothing) {
  const groups = metric === "groups_without_signal" && run.columns.get("groups");
  const isShare = SHARES.has(metric.replace(/^eval_/, "")) || Boolean(groups);
  const series = { run, positions, isShare, x: [], y: [] };
  run.columns.get(metric).forEach((value, i) => {
    if (value === null || (groups && !groups[i])) return;
    series.x.push(positions[i]);
    series.y.push(groups ? value / groups[i] : value);
  });
  series.validates = metric.startsWith("eval_");
  const reach = series.validates ? 0 : Math.floor((series.y.length * smoothing) / 300);
  series.trend = smoothed(smoothed(series.y, reach), reach); // twice, to round off the corners
  return series;
}

function nearest(sorted, x) {
  let low = 0,
    high = sorted.length - 1;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= x) low = middle;
    else high = middle;
  }
  return x - sorted[low] <= sorted[high] - x ? low : high;
}

function ticksOf(low, high, count, least = 0) {
  const rough = Math.max((high - low) / count, least),
    power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((m) => m * power >= rough * 0.999);
  const first = Math.ceil(low / step),
    ticks = [];
  for (let i = 0; i <= count + 1 && (first + i) * step <= high; i++) ticks.push((first + i) * step);
  return ticks.map((tick) => Number(tick.toPrecision(12)));
}

// Takes in every trend, but lets the rarest spikes leave the chart.
function rangeOf(all, isShare) {
  let low = Infinity,
    high = -Infinity;
  for (const { y, trend } of all) {
    const sorted = Float64Array.from(y).sort(),
      spare = Math.floor(y.length / 200);
    low = trend.reduce((a, b) => Math.min(a, b), Math.min(low, sorted[spare]));
    high = trend.reduce((a, b) => Math.max(a, b), Math.max(high, sorted.at(-1 - spare)));
  }
  if (isShare && high < 0.05) [low, high] = [0, 0.05]; // or a few stray cases would look like many
  if (high - low <= 1e-5 * Math.abs(high)) {
    const spread = Math.abs(high) / 2 || 1;
    [low, high] = isShare ? [0, 1] : [low && low - spread, high + spread];
  }
  if (low > 0 && low < high / 4) low = 0;
  return [low - (high - low) * 0.04, high + (high - low) * 0.06];
}

// Of the points that share a pixel's column, only the lowest and the highest are drawn.
function pathOf(xs, ys, toX, toY) {
  const points = [];
  for (let i = 0, end; i < xs.length; i = end) {
    const x = Math.round(toX(xs[i]));
    let low = i,
      high = i;
    for (end = i; end < xs.length && Math.round(toX(xs[end])) === x; end++) {
      if (ys[end] < ys[low]) low = end;
      if (ys[end] > ys[high]) high = end;
    }
    for (const k of new Set([Math.min(low, high), Math.max(low, high)])) {
      points.push(`${toX(xs[k]).toFixed(1)} ${toY(ys[k]).toFixed(1)}`);
    }
  }
  return `M${points.join("L")}`;
}

class Chart {
  constructor(metric, series, axis, hover) {
    Object.assign(this, { metric, series, axis });
    this.isShare = series.every((s) => s.isShare);
    this.readout = h("div.readout");
    this.rule = svg("line.rule", { y1: PLOT.top, y2: PLOT.height - PLOT.bottom });
    this.plot = svg("svg", {
      height: PLOT.height,
      role: "img",
      "aria-label": `${spaced(metric)} over the run`,
      onpointermove: (event) => hover(this.positionOf(event)),
      onpointerleave: () => hover(null),
      onclick: (event) => this.openEpisodes(this.positionOf(event)),
    });
    const title = h("span.name", { "data-tip": metric }, MAIN_CURVES.get(metric) ?? spaced(metric));
    this.element = h(
      "figure.chart",
      { "data-metric": metric },
      h("figcaption", {}, title, this.readout),
      this.plot,
    );
    this.end = Math.max(...series.map((s) => s.positions.at(-1))) || 1;
    this.point(null);
    new ResizeObserver(([{ contentRect }]) => this.draw(contentRect.width)).observe(this.element);
  }

  toX = (x) => PLOT.left + (x / this.end) * (this.width - PLOT.left - PLOT.right);

  positionOf(event) {
    const x = event.clientX - this.plot.getBoundingClientRect().left;
    return this.end * Math.min(1, Math.max(0, (x - PLOT.left) / (this.toX(this.end) - PLOT.left)));
  }

  openEpisodes(x) {
    const played = this.series.filter((s) => hasEpisodes(s.run));
    const series = played.find((s) => x <= s.positions.at(-1)) ?? played[0];
    const step = series?.run.columns.get("step")[nearest(series.positions, x)];
    if (series) location.hash = state.link({ view: "episodes", of: series.run.id, to: step });
  }

  // Reads each line at a position, or with null at its end.
  point(x) {
    const format = this.isShare ? percent : figure;
    const shown = this.series.filter(
      (s, _, all) => !s.validates || !all.some((other) => other.run === s.run && !other.validates),
    );
    fill(
      this.readout,
      shown.map(({ run, x: xs, trend }) => {
        const value = x > xs.at(-1) * 1.01 ? NaN : trend[nearest(xs, x ?? xs.at(-1))];
        return h("b", { style: { color: run.colour } }, format(value));
      }),
    );
    this.rule.setAttribute("visibility", x === null ? "hidden" : "visible");
    if (x !== null && this.width) this.rule.setAttribute("transform", `translate(${this.toX(x)})`);
  }

  draw(width) {
    if (!width || width === this.width) return;
    this.width = width;
    const [low, high] = rangeOf(this.series, this.isShare),
      floor = PLOT.height - PLOT.bottom;
    const toY = (y) =>
      Math.min(floor, Math.max(0, floor - ((y - low) / (high - low)) * (floor - PLOT.top)));
    const brief = (x) => (Math.abs(x) >= 1e4 ? COMPACT.format(x) : figure(x));
    const levels = ticksOf(low, high, 4).map((y) => [
      svg("line.grid", { x1: PLOT.left, x2: this.toX(this.end), y1: toY(y), y2: toY(y) }),
      svg(
        "text.level",
        { x: PLOT.left - 6, y: toY(y) + 3.5 },
        this.isShare ? `${figure(100 * y)}%` : brief(y),
      ),
    ]);
    const marks = ticksOf(0, this.end, Math.floor(width / 70), this.axis === "seconds" ? 0 : 1).map(
      (x) => svg("text.position", { x: this.toX(x), y: PLOT.height - 4 }, brief(x)),
    );
    const lines = this.series.filter((s) => !s.validates);
    fill(
      this.plot,
      levels,
      marks,
      lines.map((s) => this.drawOmens(s)),
      lines.map((s) => this.drawLine("raw", s, s.y, toY)),
      this.series.map((s) => this.drawTrend(s, toY)),
      this.rule,
    );
  }

  drawLine(kind, { run, x }, values, toY) {
    const d = pathOf(x, values, this.toX, toY);
    return svg(`path.${kind}`, { d, style: { color: run.colour } });
  }

  drawTrend(s, toY) {
    const dotted = s.x.length === 1 || (s.validates && s.x.length <= 60);
    if (!dotted) return this.drawLine(s.validates ? "dashed" : "trend", s, s.trend, toY);
    return s.x.map((x, i) =>
      svg("circle", {
        cx: this.toX(x),
        cy: toY(s.y[i]),
        r: 3,
        style: { color: s.run.colour },
        "data-tip": `${s.run.name}: ${s.validates ? "validation " : ""}${figure(s.y[i])}`,
      }),
    );
  }

  drawOmens({ run, positions }) {
    const at = (step) => this.toX(positions[nearest(run.columns.get("step"), step)]);
    return run.metrics.omens
      .filter((omen) => omen.metric === this.metric)
      .map((omen) =>
        svg("rect.omen", {
          "data-tip": `${run.name}: ${omen.title}`,
          x: at(omen.first),
          width: Math.max(3, at(omen.last) - at(omen.first)),
          y: PLOT.top,
          height: PLOT.height - PLOT.bottom - PLOT.top,
        }),
      );
  }
}

// At first those that played, if any did: a cloning stage's loss is no match for theirs.
function shownRuns() {
  if (state.get("runs")) {
    return report.runs.filter((run) => state.get("runs").split("-").includes(String(run.id)));
  }
  const played = report.runs.filter((run) => run.columns.has("reward"));
  return played.length && report.titles.length < report.subjects.length ? played : report.runs;
}

function runChip(run, changed) {
  const shown = shownRuns(),
    last = run.columns.get("step").at(-1);
  const onclick = () => {
    const now = shown.includes(run) ? shown.filter((other) => other !== run) : [...shown, run];
    state.set({ runs: now.map(({ id }) => id).join("-") || "none" });
    changed();
  };
  const planned = Number(run.config?.steps);
  const progress =
    run.unfinished && planned
      ? `${whole(last)} of ${counted(planned, "step")}`
      : counted(last, "step");
  const attributes = { "aria-pressed": String(shown.includes(run)), onclick };
  return h(
    "button.chip",
    { ...attributes, style: { "--colour": run.colour } },
    h("b", {}, run.name),
    facts([
      run.config?.method !== run.name && run.config?.method,
      progress,
      duration(sum(list(run.columns.get("seconds")))),
    ]),
  );
}

function chartsOf(runs, hover) {
  const axis = state.get("axis"),
    smoothing = Number(state.get("smoothing") || 3);
  const all = new Map([...MAIN_CURVES.keys()].map((metric) => [metric, []]));
  for (const run of runs) {
    const positions = positionsOf(run, axis);
    for (const column of run.columns.keys()) {
      const metric = column.replace(/^eval_/, "");
      const series = column !== "step" && seriesOf(run, column, positions, smoothing);
      if (series.x?.length) all.set(metric, [...(all.get(metric) ?? []), series]);
    }
  }
  return [...all]
    .filter(([, series]) => series.length)
    .map(([metric, series]) => new Chart(metric, series, axis, hover));
}

function hintFor(charts) {
  const series = charts.flatMap((chart) => chart.series);
  return [
    series.some((s) => s.validates) && "Dots are validations. ",
    series.some((s) => hasEpisodes(s.run)) && "Click a curve for the episodes at that step.",
  ];
}

function curvesSection() {
  if (!report.runs.length) return null;
  const chips = h("div.chips"),
    body = h("div"),
    where = h("span.quiet");
  let charts = [];
  const hover = (x) => {
    const unit = AXES.find(([axis]) => axis === state.get("axis"))?.[1];
    fill(where, x === null ? hintFor(charts) : `At ${unit} ${whole(x)}`);
    for (const chart of charts) chart.point(x);
  };
  const draw = () => {
    charts = chartsOf(shownRuns(), hover);
    const isMain = (chart) =>
      MAIN_CURVES.has(chart.metric) ||
      chart.series.some((s) => s.run.metrics.omens.some((omen) => omen.metric === chart.metric));
    const grid = (some) =>
      h(
        "div.charts",
        {},
        some.map((chart) => chart.element),
      );
    const others = charts.filter((chart) => !isMain(chart));
    fill(
      chips,
      report.runs.map((run) => runChip(run, draw)),
    );
    fill(
      body,
      grid(charts.filter(isMain)),
      others.length > 0 && fold("more", counted(others.length, "more metric"), grid(others)),
    );
    hover(null);
  };
  const slider = { type: "range", min: 0, max: 20, value: state.get("smoothing") || 3 };
  const axes = AXES.filter(
    ([axis]) => !axis || report.runs.some((run) => run.columns.get(axis)?.some(Boolean)),
  );
  draw();
  return section(
    "Curves",
    [
      where,
      h(
        "div.controls",
        {},
        field("Smoothing", "smoothing", slider, draw),
        chooser("Across", "axis", axes, draw),
      ),
    ],
    chips,
    body,
  );
}
