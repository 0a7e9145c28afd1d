// An episode as a conversation, with each sampled token shaded by how unlikely it was.

// A turn: {seen, said, reward, ...}. What was seen and said are lists of {who, text, ...}.
function turnsOf(episode) {
  const turns = list(episode.turns).filter(isObject);
  const asides = (items, who, at) =>
    list(items)
      .filter((item) => item?.turn === at)
      .map((item) => ({ ...item, who, aside: true }));
  const turnAt = (turn, at) => {
    const roles = list(turn.roles).filter(isObject);
    const sides = roles.length ? roles : [turn];
    return {
      ...turn,
      seen: sides.map((side, i) => ({
        who: roles.length ? `to role ${i}` : "world",
        text: side.observation,
      })),
      said: [
        ...asides(episode.thoughts, "thinker", at),
        ...asides(episode.subtasks, "planner", at),
        ...sides
          .filter((side) => "reply" in side)
          .map((side, i) => ({
            ...side,
            who: roles.length ? `role ${i}` : "agent",
            text: side.reply,
          })),
      ],
    };
  };
  const all = [...turns, { observation: episode.last_observation }].map(turnAt);
  all.forEach((turn, i) => (turn.after = all[i + 1]?.seen ?? []));
  // A thought may end an episode, with no reply after it.
  return all.at(-1).said.length ? all : all.slice(0, -1);
}

const endMark = () => h("span.end", {}, "∎");

function tokenSpan(token, logprob, shown = token) {
  const chance = Math.exp(logprob);
  return h(
    "span.token",
    {
      style: { "--doubt": (1 - chance).toFixed(2) },
      "data-tip": `${JSON.stringify(token)}  p ${figure(chance)}  log p ${figure(logprob)}`,
    },
    shown,
  );
}

// Its tokens, with an end token as a small mark; or its text, if they were not logged.
function speech({ text, tokens, logprobs }, most = Infinity) {
  if (!list(tokens).length || !list(logprobs).every(isNumber)) {
    return most === Infinity ? longText(text) : textOf(text).slice(0, 8 * most);
  }
  const pieces = tokens.map(textOf),
    ends = pieces.slice(0, -1).join("").trim() === textOf(text).trim();
  const spans = pieces
    .slice(0, most)
    .map((token, i) =>
      tokenSpan(
        token,
        list(logprobs)[i],
        ends && i === pieces.length - 1 && token.trim() ? endMark() : token,
      ),
    );
  if (most < Infinity || pieces.join("").includes(textOf(text).trim())) return spans;
  return [longText(text), h("div.sampled", {}, spans)];
}

const line = (kind, who, body, notes) =>
  h(
    `div.line.${kind}`,
    {},
    h("span.who", {}, who),
    h("div.text", {}, body),
    h("div.notes", {}, notes),
  );

function seenLines(seen) {
  return seen
    .filter(({ text }) => textOf(text))
    .map(({ who, text }) => line("world", who, longText(text)));
}

const rewardPill = (reward) =>
  isNumber(reward) && reward !== 0 && pill(reward > 0 ? "good" : "bad", `reward ${signed(reward)}`);

function saidLines(turn) {
  return turn.said.map((said, i) => {
    const isLast = i === turn.said.length - 1;
    const notes = [
      said.cut_off === true && pill("warn", "cut off"),
      said.who === "thinker" &&
        !said.guidance &&
        pill("warn", said.no_room ? "no room" : "malformed"),
      isLast && turn.rejected === true && pill("bad", turn.unparsed ? "no action" : "invalid"),
      isLast && rewardPill(turn.reward),
    ];
    return [
      said.reasoning ? line("aside", "reasoning", longText(said.reasoning)) : null,
      line(said.aside ? "aside" : "agent", said.who, speech(said), notes),
    ];
  });
}

function turnLines(turns) {
  return [
    seenLines(turns[0]?.seen ?? []),
    turns.map((turn) => [saidLines(turn), seenLines(turn.after)]),
  ];
}

function outcomePill({ end, success }) {
  if (end === "failed") return pill("bad", "environment failed");
  return success === true ? pill("good", "success") : end && pill("plain", spaced(end));
}

function shadingKey(element) {
  const swatch = (chance) => h("span.token", { style: { "--doubt": 1 - chance } }, `${chance}`);
  return (
    element.querySelector(".token") &&
    h(
      "p.key",
      {},
      "A token's probability ",
      [1, 0.75, 0.5, 0.25, 0].map(swatch),
      endMark(),
      " is the end token",
    )
  );
}

function transcript(episode) {
  if (!Array.isArray(episode.turns)) return pairsTable(episode); // the research agent's, for one
  const turns = turnsOf(episode);
  const optional = (kind, who, text) => (text ? line(kind, who, longText(text)) : null);
  return h(
    "div.transcript",
    {},
    episode.system
      ? fold("system", "System message", line("world", "system", longText(episode.system)))
      : null,
    optional("goal", "goal", episode.goal),
    turns.length ? turnLines(turns) : optional("world", "world", episode.last_observation),
    optional("failure", "failure", episode.failure),
    optional("aside", "reflection", episode.reflection),
    list(episode.other_attempts)
      .filter(isObject)
      .map((other, i) =>
        fold(
          `attempt${i}`,
          ["Attempt ", other.attempt, " ", outcomePill(other)],
          transcript(other),
        ),
      ),
  );
}
