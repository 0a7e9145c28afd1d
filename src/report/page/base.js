// What every view uses. The page's scripts are joined into one, in the order of their names.
"use strict";

// Characters that are invisible, or that reorder the text around them.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const LONGEST_TEXT = 20000;

// A record may hold any type anywhere.
const list = (value) => (Array.isArray(value) ? value : []);
const isNumber = Number.isFinite;
const isObject = (value) => typeof value === "object" && value !== null;
const textOf = (value) => (isObject(value) ? JSON.stringify(value) : String(value ?? ""));

function visible(value) {
  const spell = (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return textOf(value).replaceAll("\r\n", "\n").replace(UNSEEN, spell);
}

// The only way into the document. What is no node becomes text; null and false are left out.
function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child === null || child === undefined || child === false) continue;
    fragment.append(child instanceof Node ? child : visible(child));
  }
  element.replaceChildren(fragment);
  return element;
}

function dress(element, classes, { style = {}, ...attributes }, children) {
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(style)) element.style.setProperty(key, value);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false) element.setAttribute(key, value);
  }
  return fill(element, children);
}

// h("a.quiet", {href}, "text")
function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  return dress(document.createElement(tag), classes, attributes, children);
}

function svg(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return dress(element, classes, attributes, children);
}

function longText(value) {
  const text = textOf(value);
  if (text.length <= LONGEST_TEXT) return text;
  const more = `Show all ${whole(text.length)} characters`;
  const part = h(
    "span",
    {},
    text.slice(0, LONGEST_TEXT),
    " ",
    h("button.link", { onclick: () => fill(part, text) }, more),
  );
  return part;
}

// Numbers.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const whole = (x) => (isNumber(x) ? WHOLE.format(x) : "–");
const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = (x) => (isNumber(x) ? `${(100 * x).toFixed(1)}%` : "–");
const signed = (x, format = figure) => (x > 0 ? "+" : "") + format(x);
const sum = (values) => values.reduce((total, x) => total + x, 0);
const mean = (values) => sum(values) / values.length;
const spaced = (name) => textOf(name).replaceAll("_", " ");

function figure(x) {
  if (!isNumber(x)) return "–";
  if (Math.abs(x) >= 1000 && Math.abs(x) < 1e9) return whole(x);
  const rounded = Number(x.toPrecision(3));
  const plain = !x || (Math.abs(x) >= 1e-3 && Math.abs(x) < 1e9);
  return (plain ? String(rounded) : rounded.toExponential()).replace(/^-/, "−");
}

function duration(seconds) {
  if (seconds < 90) return `${figure(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// All that the reader chose is in the address, so it outlasts a reload and can be sent on.

const state = {
  all: () => new URLSearchParams(location.hash.slice(1)),
  get: (key) => state.all().get(key) ?? "",
  number: (key) => (state.get(key) === "" ? NaN : Number(state.get(key))),
  set(changes) {
    const all = state.all();
    for (const [key, value] of Object.entries(changes)) {
      if (value === "") all.delete(key);
      else all.set(key, value);
    }
    history.replaceState(null, "", `#${all}`);
  },
  link: (choices) => `#${new URLSearchParams(choices)}`,
};

// Controls that keep a key of the state. `choices` are pairs of a value and its name.

function chooser(label, key, choices, changed, chosen = state.get(key)) {
  const onchange = (event) => (state.set({ [key]: event.target.value }), changed());
  const options = choices.map(([value, name]) =>
    h("option", { value, selected: String(value) === chosen }, name),
  );
  return h("label", {}, label, h("select", { name: key, onchange }, options));
}

function field(label, key, attributes, changed) {
  const oninput = (event) => (state.set({ [key]: event.target.value }), changed());
  const input = h("input", { name: key, value: state.get(key), oninput, ...attributes });
  return h("label", {}, label, input);
}

function section(title, note, ...children) {
  return h("section", {}, h("div.heading", {}, h("h2", {}, title), note), children);
}

const pill = (kind, ...children) => h(`span.pill.${kind}`, {}, children);
const facts = (items) => items.filter(Boolean).map(textOf).join(" · ");

// Opens and closes as it was left.
function fold(key, summary, ...children) {
  const ontoggle = (event) => state.set({ [key]: event.target.open ? "open" : "" });
  return h(
    "details",
    { open: state.get(key) === "open", ontoggle },
    h("summary", {}, summary),
    children,
  );
}

function showTip(event) {
  const tip = document.querySelector("#tip"),
    text = event.target.dataset?.tip;
  tip.hidden = !text;
  if (!text) return;
  const { left, bottom } = event.target.getBoundingClientRect();
  fill(tip, text);
  tip.style.left = `${Math.max(4, Math.min(left, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(bottom + 6, innerHeight - tip.offsetHeight - 4)}px`;
}
