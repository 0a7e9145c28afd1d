// The first view: signs of a collapse, the evaluations, and the curves.

function omenCard(run, omen) {
  const href = state.link({ view: "episodes", of: run.id, from: omen.first, to: omen.last });
  const steps = `steps ${whole(omen.first)} to ${whole(omen.last)}`;
  return h(
    "div.omen",
    {},
    h(
      "div",
      {},
      h("b", {}, omen.title),
      h("span.quiet", {}, run.name, ", ", run.episodes ? h("a", { href }, steps) : steps),
    ),
    h("p", {}, omen.finding[0].toUpperCase(), omen.finding.slice(1), "."),
    h("p.quiet", {}, omen.remedy),
  );
}

function omensSection() {
  const judged = report.runs.filter((run) => run.metrics.judged);
  const cards = judged.flatMap((run) => run.metrics.omens.map((omen) => omenCard(run, omen)));
  const calm = judged.filter((run) => !run.metrics.omens.length).map((run) => run.name);
  const note = calm.length > 0 && h("p.calm", {}, `No sign of a collapse in ${calm.join(", ")}.`);
  return cards.length ? section("Warnings", note, h("div.omens", {}, cards)) : note;
}

// A share with its interval, in figures and as a bar from 0 to 100%.
function shareCell(scores, key) {
  const value = scores[key],
    [low, high] = list(scores.intervals?.[key]);
  const bounded = isNumber(value) && isNumber(low) && isNumber(high);
  const bound = (x) => (100 * x).toFixed(high - low < 0.02 ? 1 : 0); // or the two may look equal
  return h(
    "td.share",
    {},
    h(
      "div",
      {},
      h("b", {}, percent(value)),
      bounded && h("span.quiet", {}, `${bound(low)}–${bound(high)}`),
      bounded && h("span.bar", { style: { "--low": low, "--high": high, "--at": value } }),
    ),
  );
}

function gainCell(gain) {
  const points = (x) => signed(100 * x, (y) => y.toFixed(1).replace("-", "−"));
  if (!gain?.pairs) return h("td");
  const [low, high] = list(gain.interval);
  return h(
    "td",
    {},
    h("b", {}, points(gain.mean)),
    " ",
    h("span.quiet", {}, `${points(low)} to ${points(high)}`),
  );
}

function scoreRow(kind, name, scores, withGains) {
  const each = (total) => figure(total / (scores.episodes - scores.failed));
  return h(
    `tr.${kind}`,
    {},
    h("th", {}, name),
    h(
      "td",
      {},
      whole(scores.episodes),
      scores.failed > 0 && [" ", pill("bad", `${whole(scores.failed)} failed`)],
    ),
    ["success", "progress", "score"].map((key) => shareCell(scores, key)),
    withGains && gainCell(scores.success_gain),
    h("td", {}, percent(isNumber(scores.rejected) ? 1 - scores.rejected : NaN)),
    h("td", {}, each(scores.cost?.turns)),
    h("td", {}, each(scores.cost?.tokens_sampled)),
  );
}

function scoreRows(subject, scores, withGains) {
  const { settings, strategies } = subject.result;
  const name = facts([subject.name, strategies && scores.strategy]);
  const href = state.link({ view: "episodes", of: subject.id });
  const head = [
    subject.episodes ? h("a", { href }, name) : name,
    " ",
    h("span.quiet", {}, facts([settings?.env, settings?.split])),
  ];
  const parts = list(scores.groups).filter((group) => group?.member || group?.difficulty);
  const means = [
    ["mean of members", scores.mean_of_members],
    ["mean of kinds", scores.mean_of_kinds],
  ];
  return [
    scoreRow("whole", head, scores, withGains),
    state.get("parts") && [
      parts.map((part) => scoreRow("part", facts([part.member, part.difficulty]), part, withGains)),
      means.map(([title, figures]) => figures && scoreRow("part", title, figures, withGains)),
    ],
  ];
}

function scoresSection() {
  const scored = report.subjects.filter((subject) => subject.result?.intervals);
  if (!scored.length) return null;
  const withGains = scored.some((subject) => subject.result.strategies);
  const hasParts = scored.some(({ result }) =>
    list(result.groups).some((group) => group?.member || group?.difficulty),
  );
  const body = h("tbody");
  const draw = () =>
    fill(
      body,
      scored.map((subject) =>
        list(subject.result.strategies ?? [subject.result])
          .filter(isObject)
          .map((scores) => scoreRows(subject, scores, withGains)),
      ),
    );
  const titles = (kind, names) => names.map((name) => name && h(`th.${kind}`, {}, name));
  const head = h(
    "tr",
    {},
    h("th"),
    titles("plain", ["Episodes"]),
    titles("share", ["Success", "Progress", "Score"]),
    titles("plain", [withGains && "Paired gain in success", "Valid", "Turns", "Tokens"]),
  );
  draw();
  return section(
    "Evaluations",
    [
      h("span.quiet", {}, "With 95% intervals."),
      hasParts &&
        h(
          "div.controls",
          {},
          chooser(
            "Rows",
            "parts",
            [
              ["", "totals"],
              ["all", "by environment and kind"],
            ],
            draw,
          ),
        ),
    ],
    h("div.card", {}, h("table.scores", {}, h("thead", {}, head), body)),
  );
}

function overview() {
  const parts = [omensSection(), scoresSection(), curvesSection()];
  return [
    report.subjects.map((subject) => gapsOf(subject)),
    parts,
    !parts.some(Boolean) && h("p.empty", {}, "There is no step and no evaluation yet."),
  ];
}
