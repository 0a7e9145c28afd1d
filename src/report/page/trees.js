// Rollout trees: those that a method grew, or else each group's episodes, merged where they agree.
// A node is {turn, parent, children, figures}; the root has no turn, and its `seen` is the opening.

const CARD = { width: 134, height: 58, across: 158, down: 66, tokens: 24, letters: 15 };

function addNode(nodes, parent, node) {
  nodes.push(Object.assign(node, { parent, children: [], id: nodes.length }));
  parent?.children.push(node);
  return node;
}

function grownTree(tree) {
  const nodes = [],
    world = (text) => [{ who: "world", text }];
  for (const stored of list(tree.nodes).filter(isObject)) {
    const parent = nodes[stored.parent] ?? nodes[0];
    const said = [{ ...stored, who: "agent", text: stored.reply }];
    const after = world(stored.observation ?? stored.failure);
    addNode(nodes, parent, {
      turn: parent && { seen: parent.after, said, after, reward: stored.reward },
      after,
      advantage: stored.advantage,
      weight: stored.leaves,
      end: stored.end,
      fate: stored.fate === "kept" ? null : stored.fate,
      brief: isNumber(stored.value) || stored.end ? ["V", stored.value] : ["T", stored.target],
      figures: {
        value: stored.value,
        target: stored.target,
        advantage: stored.advantage,
        leaves: stored.leaves,
        decision: stored.decision,
        "Bellman error": stored.bellman_error,
        variance: stored.variance,
        uncertainty: stored.uncertainty,
      },
    });
  }
  return nodes;
}

function mergedTree(episodes) {
  const nodes = [],
    visit = (node, episode) => (node.episodes.push(episode), node);
  const root = addNode(nodes, undefined, {
    episodes: [],
    after: turnsOf(episodes[0])[0]?.seen ?? [],
  });
  for (const episode of episodes) {
    let node = visit(root, episode);
    for (const turn of turnsOf(episode)) {
      const key = JSON.stringify([
        turn.seen,
        turn.said.map((s) => [s.text, s.ids]),
        turn.reward,
        turn.after,
      ]);
      node = visit(
        node.children.find((child) => child.key === key) ??
          addNode(nodes, node, { key, turn, episodes: [] }),
        episode,
      );
      if (!node.turn.said.some((said) => said.tokens)) node.turn = turn;
    }
    if (node !== root) Object.assign(node, { end: episode.end, success: episode.success });
  }
  for (const node of nodes) {
    node.mean = mean(node.episodes.map((episode) => episode.reward).filter(isNumber));
    node.weight = node.episodes.length;
    node.advantage = Number((node.mean - node.parent?.mean).toFixed(9));
    node.brief = ["R", node.mean];
    node.figures = {
      episodes: node.weight,
      "mean return": node.mean,
      "against its parent": node.advantage,
    };
  }
  return nodes;
}

// A first child is level with its parent, so the root stays in view however large the tree is.
function layOut(nodes) {
  let row = -1;
  for (const open = [nodes[0]]; open.length; ) {
    const node = open.pop();
    if (node.parent?.children[0] !== node) row++;
    node.x = node.parent ? node.parent.x + CARD.across : 0;
    node.y = row * CARD.down;
    open.push(...[...node.children].reverse());
  }
  return [
    nodes.reduce((x, node) => Math.max(x, node.x), 0) + CARD.width,
    row * CARD.down + CARD.height,
  ];
}

function edgeTo({ parent, x, y, advantage, weight, fate }, total) {
  const [start, level, bend] = [parent.x + CARD.width, y + CARD.height / 2, x - 16];
  const isLevel = y === parent.y;
  const d = isLevel ? `M${start} ${level}H${x}` : `M${bend} ${level - 18}v8q0 10 10 10H${x}`;
  const stem = `M${bend} ${parent.y + CARD.height / 2}V${level - 18}`; // which its siblings share
  const kind = fate ? "lost" : advantage > 0 ? "good" : advantage < 0 ? "bad" : "plain";
  return [
    !isLevel && svg("path.stem", { d: stem }),
    svg(`path.edge.${kind}`, { d, "stroke-width": 1.5 + 2 * (weight / total || 0) }),
  ];
}

const twoPlaces = (x) => Number(x.toFixed(2));

function rewardOf({ turn, end }) {
  if (!isNumber(turn?.reward) || (!turn.reward && !end)) return null;
  const kind = turn.reward > 0 ? "good" : turn.reward < 0 ? "bad" : "quiet";
  return h(`b.${kind}`, {}, signed(twoPlaces(turn.reward)));
}

function wordsOf({ turn }) {
  const sampled = turn.said.filter((said) => said.tokens);
  return sampled.length ? sampled : turn.said;
}

// The length of the whole words with which a text and the most similar of the others start.
function sharedStart(text, others) {
  let most = 0;
  for (const other of others) {
    let same = 0;
    while (other !== text && same < text.length && text[same] === other[same]) same++;
    most = Math.max(most, same);
  }
  while (most && !/\s/.test(text[most - 1])) most--;
  return most;
}

// Where siblings start with the same line, as tool calls do, a card shows what follows it.
function cardLine(node, said, at) {
  const text = textOf(said.text);
  const others = node.parent.children.map((sibling) => textOf(wordsOf(sibling)[at]?.text));
  const start = sharedStart(text, others);
  if (start <= CARD.letters) return h("div", {}, speech(said, CARD.tokens));
  const pieces = list(said.tokens).map(textOf);
  let first = 0;
  for (let end = 0; first < pieces.length && (end += pieces[first].length) <= start; ) first++;
  const rest = {
    text: first ? text.slice(pieces.slice(0, first).join("").length) : text.slice(start),
    tokens: pieces.slice(first),
    logprobs: list(said.logprobs).slice(first),
  };
  return h("div", {}, "…", speech(rest, CARD.tokens));
}

function nodeCard(node, goal, onclick) {
  const { turn } = node;
  const [symbol, value] = node.brief;
  const words = turn ? wordsOf(node).map((said, at) => cardLine(node, said, at)) : goal;
  const kind = !turn ? "root" : node.fate ? "lost" : node.success === true ? "won" : "plain";
  return h(
    `button.node.${kind}`,
    { onclick, style: { left: `${node.x}px`, top: `${node.y}px` } },
    h("div.words", {}, words),
    h(
      "div.figures",
      {},
      isNumber(value) && h("span", {}, `${symbol} `, h("b", {}, figure(twoPlaces(value)))),
      node.fate ?? (node.weight > 1 && `×${node.weight}`),
      turn?.rejected === true && h("span.bad", {}, "invalid"),
      rewardOf(node),
    ),
  );
}

function pathTo(node, goal) {
  const turns = [];
  for (let at = node; at.turn; at = at.parent) turns.unshift(at.turn);
  const figures = Object.entries(node.figures)
    .filter(([, value]) => isNumber(value) || typeof value === "string")
    .map(([name, value]) => `${name} ${isNumber(value) ? figure(value) : value}`);
  return [
    h(
      "div.heading",
      {},
      h("h3", {}, turns.length ? `The path to turn ${turns.length}` : "The start"),
      outcomePill(node),
      h("span.quiet", {}, facts(figures)),
    ),
    h(
      "div.transcript",
      {},
      goal ? line("goal", "goal", longText(goal)) : null,
      turns.length ? turnLines(turns) : seenLines(node.after),
    ),
  ];
}

function bestLeaf(nodes) {
  for (const node of nodes) node.earned = (node.parent?.earned ?? 0) + (node.turn?.reward || 0);
  const leaves = nodes.filter((node) => !node.children.length && !node.fate);
  return leaves.reduce((a, b) => (b.earned > a.earned ? b : a), leaves[0] ?? nodes[0]);
}

function drawTree(nodes, first) {
  const [width, height] = layOut(nodes),
    path = h("div.path");
  const choose = (chosen) => {
    const onPath = new Set();
    for (let at = chosen; at; at = at.parent) onPath.add(at);
    nodes.forEach((node) => cards[node.id].setAttribute("aria-pressed", onPath.has(node)));
    fill(path, pathTo(chosen, first.goal));
  };
  const cards = nodes.map((node) =>
    nodeCard(node, previewOf(first), () => (state.set({ node: node.id }), choose(node))),
  );
  choose(nodes[state.number("node")] ?? bestLeaf(nodes));
  const edges = nodes
    .slice(1)
    .reverse()
    .map((node) => edgeTo(node, nodes[0].weight));
  const size = { width: `${width}px`, height: `${height}px` };
  const card = { "--card-width": `${CARD.width}px`, "--card-height": `${CARD.height}px` };
  return [
    h(
      "div.trellis",
      {},
      h("div", { style: { ...size, ...card } }, svg("svg", { style: size }, edges), cards),
    ),
    path,
  ];
}

async function treeDetail(group, isGrown) {
  const records = await Promise.all(group.members.map(recordOf));
  const nodes = isGrown ? grownTree(records[0]) : mergedTree(records);
  if (!nodes.length) return pairsTable(records[0]);
  const [picture, path] = drawTree(nodes, records[0]);
  const legend = isGrown
    ? "V is the critic's value, and T the target. Green and red edges have an advantage above and below 0."
    : "R is the mean return of the episodes that pass. A green edge raises it, and a red one lowers it.";
  return [
    h(
      "div.heading",
      {},
      h("h2", {}, placeOf(group)),
      h(
        "span.quiet",
        {},
        facts([
          !isGrown && counted(records.length, "episode"),
          counted(nodes.length - 1, isGrown ? "turn" : "distinct turn"),
        ]),
      ),
    ),
    picture,
    h("p.key", {}, legend),
    shadingKey(picture),
    path,
  ];
}

function groupsOf(log, isGrown) {
  const groups = [];
  for (const row of rowsOf(log)) {
    if (isGrown || has(row, "startsGroup")) groups.push({ ...row, members: [] });
    groups.at(-1).members.push(row);
  }
  return groups;
}

function membersOf({ members }) {
  if (members.length <= 8) return members.map(rowDot);
  const won = members.filter((row) => has(row, "success")).length;
  return h("span.quiet", {}, `${won}/${members.length} won`);
}

function hasSignal({ members }) {
  return new Set(members.map((row) => row.reward).filter(isNumber)).size > 1;
}

// A run's, if its episodes have turns.
function hasTrees(subject) {
  const turns = subject.episodes?.parcels[0]?.rows[report.figures.indexOf("turns")];
  return subject.trees?.total > 0 || Boolean(subject.config && isNumber(turns));
}

async function treesView() {
  const subjects = report.subjects.filter(hasTrees),
    subject = chosenSubject(subjects);
  const isGrown = subject.trees?.total > 0,
    log = isGrown ? "trees" : "episodes";
  const all = groupsOf(subject[log], isGrown),
    canFilter = all.some(hasSignal);
  const browser = new Browser({
    noun: isGrown ? "tree" : "group",
    total: all.length,
    find() {
      const inPlace = placeFilter(),
        any = !canFilter || state.get("any");
      return all
        .filter((group) => inPlace(group) && (any || hasSignal(group)))
        .sort((a, b) => b.step - a.step);
    },
    summary: (group) => [
      h("span.place", {}, placeOf(group)),
      isGrown ? h("span.quiet", {}, counted(group.turns - 1, "turn")) : membersOf(group),
      h("b", {}, figure(mean(group.members.map((row) => row.reward).filter(isNumber)))),
    ],
    detail: (group) => treeDetail(group, isGrown),
  });
  await browser.search();
  return [
    gapsOf(subject, [log]),
    h(
      "div.filters",
      {},
      subjectChooser(subjects, subject),
      canFilter &&
        chooser(
          "Show",
          "any",
          [
            ["", "groups with unequal rewards"],
            [1, "all groups"],
          ],
          browser.changed,
        ),
      placeFields(true, browser.changed),
    ),
    browser.element,
  ];
}
