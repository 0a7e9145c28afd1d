// The frame around the views, and following a live run.

const IDLE_MS = 4000; // that the reader must have been still, before a reload
const SCROLLERS = "html, .rows, .trellis";
let shownViews = 0;

function views() {
  return [
    ["", "Overview", overview],
    report.subjects.some(hasEpisodes) && ["episodes", "Episodes", episodesView],
    report.subjects.some(hasTrees) && ["trees", "Trees", treesView],
    ["settings", "Settings", settingsView],
  ].filter(Boolean);
}

function showFailure(error) {
  fill(
    document.querySelector("main"),
    h(
      "p.gap.failure",
      {},
      `This part of the report cannot be shown (${error}). Write it again with espalier report.`,
    ),
  );
}

async function showView() {
  const main = document.querySelector("main"),
    all = views(),
    key = state.get("view"),
    number = ++shownViews;
  const chosen = all.find(([name]) => name === key) ?? all[0];
  const tab = ([view, name]) =>
    h("a", { href: state.link({ view }), "aria-current": view === chosen[0] && "page" }, name);
  fill(document.querySelector("nav"), all.map(tab));
  main.ariaBusy = "true";
  const content = await chosen[2]();
  if (number !== shownViews) return;
  fill(main, content);
  main.ariaBusy = "false";
}

// A page that is a file may not read another, so `report --follow` rewrites it, and it reloads.
function follow() {
  let stirred = -IDLE_MS;
  for (const kind of ["pointermove", "pointerdown", "keydown", "wheel", "touchmove"]) {
    addEventListener(kind, () => (stirred = performance.now()), { passive: true });
  }
  const reloadIfIdle = () => {
    const isBusy =
      performance.now() - stirred < IDLE_MS ||
      document.getSelection().toString() ||
      document.activeElement.matches(":is(select:open)"); // bare, it throws where it is unknown
    if (isBusy || document.hidden || state.get("paused")) return setTimeout(reloadIfIdle, 500);
    const places = [...document.querySelectorAll(SCROLLERS)].map((e) => [
      e.scrollLeft,
      e.scrollTop,
    ]);
    history.replaceState({ places, focus: document.activeElement.name }, "");
    location.reload();
  };
  setTimeout(reloadIfIdle, Math.max(500, 1000 * report.refresh));
}

function showStatus() {
  const time = new Date(1000 * report.written).toLocaleString([], {
    dateStyle: "medium",
    timeStyle: report.refresh ? "medium" : "short",
  });
  const onclick = () => (state.set({ paused: state.get("paused") ? "" : 1 }), showStatus());
  fill(
    document.querySelector("#status"),
    h("span.quiet", {}, `Espalier ${report.espalier} · ${time}`),
    report.refresh > 0
      ? h(
          "button.pill.good",
          { onclick, "data-tip": "Click to pause or go on" },
          state.get("paused") ? "paused" : "live",
        )
      : report.unfinished &&
          h(
            "span.pill.warn",
            { "data-tip": "espalier report --follow keeps this page up to date" },
            "unfinished",
          ),
  );
}

function refocus(control) {
  control?.focus({ preventScroll: true });
  if (control?.matches("input:not([type=range])")) {
    const { value } = control;
    control.value = ""; // so that the caret goes to the end
    control.value = value;
  }
}

async function start() {
  const { places = [], focus } = history.state ?? {};
  await loadReport();
  document.title = `${visible(report.titles.join(", "))} · Espalier`;
  fill(document.querySelector("h1"), report.titles.join(", "));
  addEventListener("pointerover", showTip);
  addEventListener("hashchange", () => (showStatus(), showView()));
  showStatus();
  await showView();
  document.querySelectorAll(SCROLLERS).forEach((e, i) => places[i] && e.scrollTo(...places[i]));
  refocus(document.getElementsByName(focus)[0]);
  if (report.refresh) follow();
}

addEventListener("unhandledrejection", (event) => showFailure(event.reason));
addEventListener("DOMContentLoaded", start);
