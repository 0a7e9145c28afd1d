// The report's data: parcels of compressed text, of which the last describes all the others.
// A parcel of episodes or trees is unpacked only when one of them is shown or searched.

const KEPT_PARCELS = 128;
let report, parcels;
const unpacked = new Map();

function unpack(number) {
  const binary = atob(parcels[number].textContent),
    bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).text();
}

function linesOf(number) {
  if (!unpacked.has(number)) {
    if (unpacked.size === KEPT_PARCELS) unpacked.delete(unpacked.keys().next().value);
    unpacked.set(
      number,
      unpack(number).then((text) => text.split("\n")),
    );
  }
  return unpacked.get(number);
}

function parseRecord(line) {
  try {
    return JSON.parse(line);
  } catch {
    return { unreadable: line };
  }
}

const recordOf = async (row) => parseRecord((await linesOf(row.parcel))[row.line]);

// The figures of each episode or tree that the page has of a log.
function rowsOf(log) {
  if (log.rows) return log.rows;
  const width = report.figures.length;
  log.rows = [];
  for (const { number, rows: cells } of log.parcels) {
    for (let line = 0; line * width < cells.length; line++) {
      const row = { id: log.rows.length, parcel: number, line };
      for (let i = 0; i < width; i++) row[report.figures[i]] = cells[line * width + i];
      log.rows.push(row);
    }
  }
  return log.rows;
}

const has = (row, flag) => (row.flags & report.flags[flag]) !== 0;
const keptOf = (log) => sum(log.parcels.map((p) => p.rows.length)) / report.figures.length;

// Says what the page lacks of a subject's logs.
function gapsOf(subject, kinds = ["metrics", "episodes", "trees"]) {
  const notes = [];
  for (const kind of kinds) {
    const log = subject[kind];
    if (log?.parcels && keptOf(log) < log.total) {
      notes.push(
        `${subject.name}: this page has a sample of ${whole(keptOf(log))} of the ` +
          `${whole(log.total)} ${kind}, spread over the log. Curves and scores count all. ` +
          "For more, raise --max-size.",
      );
    }
    if (log?.damaged) {
      const lines = counted(log.damaged, "damaged line");
      notes.push(`${subject.name}: this page leaves out ${lines} of the ${kind}.`);
    }
  }
  return notes.map((note) => h("p.gap", {}, note));
}

async function loadReport() {
  parcels = document.querySelectorAll('script[type="text/x-parcel"]');
  report = JSON.parse(await unpack(parcels.length - 1));
  report.subjects.forEach((subject, id) => {
    subject.id = id;
    subject.columns = new Map(subject.metrics?.columns);
  });
  report.runs = report.subjects.filter((subject) => subject.columns.has("step"));
  [...report.runs]
    .sort((a, b) => b.columns.has("reward") - a.columns.has("reward"))
    .forEach((run, i) => (run.colour = `var(--series-${i % 8})`));
}
