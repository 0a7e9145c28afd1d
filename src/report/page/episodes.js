// The episodes of a run or an evaluation, with filters.

const FILTERS = [
  ["", "all", () => true],
  ["success", "successes", (row) => has(row, "success")],
  ["loss", "no success", (row) => !has(row, "success") && report.ends[row.end] !== "failed"],
  ["invalid", "with an invalid action", (row) => has(row, "rejected")],
  ["cut", "with a reply cut off", (row) => has(row, "cutOff")],
];
const ORDERS = [
  ["", "newest step", (a, b) => b.step - a.step],
  ["log", "as logged", () => 0],
  ["best", "highest reward", (a, b) => (b.reward ?? -1e300) - (a.reward ?? -1e300)],
  ["worst", "lowest reward", (a, b) => (a.reward ?? 1e300) - (b.reward ?? 1e300)],
  ["turns", "most turns", (a, b) => b.turns - a.turns],
  ["tokens", "most tokens", (a, b) => b.tokens - a.tokens],
];

const chosenFrom = (table, key) =>
  (table.find(([value]) => value === state.get(key)) ?? table[0])[2];

function mentions(value, words) {
  if (typeof value === "string") return value.toLowerCase().includes(words);
  return isObject(value) && Object.values(value).some((member) => mentions(member, words));
}

// Unpacks each parcel that has one of the rows, and leaves the page free to answer meanwhile.
async function withText(rows, text, isStale, tell) {
  const words = text.toLowerCase(),
    found = [];
  const isUnescaped = /^[\w ]+$/.test(words); // so a line without it need not be parsed
  for (let i = 0, told; i < rows.length && !isStale(); ) {
    const { parcel } = rows[i];
    const tenths = Math.floor((10 * i) / rows.length);
    if (tenths !== told) tell(`Searching: ${10 * (told = tenths)}%`);
    const lines = await linesOf(parcel);
    for (; rows[i]?.parcel === parcel; i++) {
      const stored = lines[rows[i].line];
      if (isUnescaped && !stored.toLowerCase().includes(words)) continue;
      if (mentions(parseRecord(stored), words)) found.push(rows[i]);
    }
  }
  return found;
}

function rowDot(row) {
  const kind = report.ends[row.end] === "failed" ? "bad" : has(row, "success") ? "good" : "plain";
  return h(`span.dot.${kind}`);
}

async function episodeDetail(subject, row) {
  const episode = await recordOf(row),
    body = transcript(episode);
  const tree = subject.trees
    ? { from: row.step, to: row.step, task: row.task, any: 1 }
    : {
        item: rowsOf(subject.episodes).findLast((r) => r.id <= row.id && has(r, "startsGroup")).id,
        any: 1,
      };
  const href = state.link({ view: "trees", of: subject.id, ...tree });
  return [
    h(
      "div.heading",
      {},
      h("h2", {}, placeOf(row)),
      outcomePill(episode),
      h(
        "span.quiet",
        {},
        facts([
          isNumber(row.reward) && `reward ${figure(row.reward)}`,
          isNumber(row.turns) && counted(row.turns, "turn"),
          row.tokens && counted(row.tokens, "token"),
          episode.member ?? episode.env,
          episode.difficulty,
          episode.strategy,
        ]),
      ),
      hasTrees(subject) && h("a.controls", { href }, "See its tree"),
    ),
    body,
    shadingKey(body),
  ];
}

const hasEpisodes = (subject) => subject.episodes?.total > 0;

async function episodesView() {
  const subjects = report.subjects.filter(hasEpisodes),
    subject = chosenSubject(subjects);
  const all = rowsOf(subject.episodes),
    hasSteps = isNumber(all[0].step);
  const browser = new Browser({
    noun: "episode",
    total: all.length,
    async find(isStale, tell) {
      const [inPlace, passes, end] = [placeFilter(), chosenFrom(FILTERS, "only"), state.get("end")];
      let rows = all.filter(
        (row) => inPlace(row) && passes(row) && (!end || report.ends[row.end] === end),
      );
      if (state.get("text")) rows = await withText(rows, state.get("text"), isStale, tell);
      return rows.sort(chosenFrom(ORDERS, "order"));
    },
    summary: (row) => [
      rowDot(row),
      h("span.place", {}, placeOf(row)),
      h("b", {}, figure(row.reward)),
    ],
    detail: (row) => episodeDetail(subject, row),
  });
  const ends = [...new Set(all.map((row) => report.ends[row.end]))].filter(Boolean);
  await browser.search();
  return [
    gapsOf(subject, ["episodes"]),
    h(
      "div.filters",
      {},
      subjectChooser(subjects, subject),
      chooser("Show", "only", FILTERS, browser.changed),
      chooser(
        "Ending",
        "end",
        [["", "any"], ...ends.map((end) => [end, spaced(end)])],
        browser.changed,
      ),
      placeFields(hasSteps, browser.changed),
      field("With the text", "text", { type: "search" }, browser.changed),
      chooser(
        "First",
        "order",
        hasSteps ? ORDERS : [["", "as logged"], ...ORDERS.slice(2)],
        browser.changed,
      ),
    ),
    browser.element,
  ];
}
