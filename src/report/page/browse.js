// A list that can be filtered and paged, beside the item that is chosen from it.

const PAGE_ROWS = 50;

// The subject that the reader chose among these; at first the last run, or else the last of all.
function chosenSubject(subjects) {
  return (
    subjects.find(({ id }) => id === state.number("of")) ??
    subjects.findLast((subject) => subject.config) ??
    subjects.at(-1)
  );
}

function subjectChooser(subjects, subject) {
  const changed = () => {
    history.replaceState(null, "", state.link({ view: state.get("view"), of: state.get("of") }));
    showView();
  };
  const choices = subjects.map(({ id, name }) => [id, name]);
  return chooser("Of", "of", choices, changed, String(subject.id));
}

function placeFields(hasSteps, changed) {
  const number = { type: "number", min: 0 };
  return [
    hasSteps && [
      field("From step", "from", number, changed),
      field("To step", "to", number, changed),
    ],
    field("Task", "task", number, changed),
  ];
}

function placeFilter() {
  const [from, to, task] = ["from", "to", "task"].map(state.number);
  return (row) => !(row.step < from || row.step > to) && (Number.isNaN(task) || row.task === task);
}

const placeOf = (row) =>
  facts([
    isNumber(row.step) && `step ${whole(row.step)}`,
    isNumber(row.task) && `task ${row.task}`,
  ]);

// `view` has a noun, the total, find(isStale, tell) for the rows, summary(row) and detail(row).
class Browser {
  list = h("div.rows", { onkeydown: (event) => this.move(event) });
  pager = h("div.pager");
  detail = h("article.card.detail");
  element = h("div.browser", {}, h("div.card.index", {}, this.pager, this.list), this.detail);
  rows = [];
  searches = 0;

  constructor(view) {
    this.view = view;
  }

  // For a control: the choice made among the old rows is dropped.
  changed = () => {
    state.set({ item: "", node: "" });
    return this.search();
  };

  async search() {
    const number = ++this.searches,
      isStale = () => number !== this.searches;
    this.element.ariaBusy = "true";
    const rows = await this.view.find(isStale, (progress) => fill(this.pager, progress));
    if (isStale()) return;
    this.rows = rows;
    this.page = null;
    await this.choose(
      Math.max(
        0,
        rows.findIndex((row) => row.id === state.number("item")),
      ),
    );
    if (!isStale()) this.element.ariaBusy = "false";
  }

  move(event) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!by || !this.rows[this.at + by]) return;
    event.preventDefault();
    this.pick(this.at + by);
    this.list.querySelector("[aria-current=true]").focus();
  }

  pick(at) {
    state.set({ item: this.rows[at].id, node: "" });
    return this.choose(at);
  }

  async choose(at) {
    const page = Math.floor(at / PAGE_ROWS),
      row = this.rows[at];
    this.at = at;
    const listed = page !== this.page && this.showPage(page);
    [...this.list.children].forEach((button, i) => (button.ariaCurrent = i === at % PAGE_ROWS));
    const detail = row ? await this.view.detail(row) : h("p.empty", {}, "Nothing matches.");
    if (row === this.rows[this.at]) fill(this.detail, detail);
    await listed;
  }

  showPage(page) {
    const first = page * PAGE_ROWS,
      shown = this.rows.slice(first, first + PAGE_ROWS);
    const turn = (label, name, at) =>
      h(
        "button",
        { disabled: !this.rows[at], "aria-label": name, onclick: () => this.pick(at) },
        label,
      );
    const { noun, total } = this.view,
      found = this.rows.length;
    this.page = page;
    fill(
      this.pager,
      h("span.found", {}, found < total && `${whole(found)} of `, counted(total, noun)),
      found > PAGE_ROWS && [
        h("span.quiet", {}, `${whole(first + 1)}–${whole(first + shown.length)}`),
        turn("‹", "Previous page", first - PAGE_ROWS),
        turn("›", "Next page", first + PAGE_ROWS),
      ],
    );
    const previews = shown.map(() => h("span.preview"));
    fill(
      this.list,
      shown.map((row, i) =>
        h(
          "button.row",
          { onclick: () => this.pick(first + i) },
          this.view.summary(row),
          previews[i],
        ),
      ),
    );
    this.list.scrollTop = 0;
    return Promise.all(
      shown.map(async (row, i) => fill(previews[i], previewOf(await recordOf(row)))),
    );
  }
}

function previewOf(record) {
  const first = list(record.turns)[0] ?? list(record.nodes)[0];
  const text = textOf(
    record.goal || first?.observation || list(first?.roles)[0]?.observation || record.query,
  );
  // A program of the user's may open with several messages, of which the last sets the task.
  return (record.scattered ? text.split("\n\nuser: ").at(-1) : text).slice(0, 200);
}
