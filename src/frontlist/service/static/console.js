// The frame: signing in, the tabs, alarms, and keeping the open page up to date.
// A page is a function of the status that gives {controls?, body, isStill?}. `body` gets the
// controls' values and the latest status, and is drawn again every few seconds.
import {api, field, fill, h, values} from "./parts.js";
import {lists} from "./lists.js";
import {models} from "./models.js";
import {overview} from "./overview.js";
import {reader} from "./reader.js";
import {overrides, stories} from "./stories.js";

const PAGES = {overview, stories, overrides, lists, reader, models}, EVERY = 5000;
const [nav, alarms, main] = ["nav", "#alarms", "main"].map(name => document.querySelector(name));
let open = null, turn = 0;

function signIn(refusal) {
  const hadKey = sessionStorage.getItem("key");
  sessionStorage.removeItem("key");
  open = {isStill: true};
  function onsubmit(event) {
    event.preventDefault();
    sessionStorage.setItem("key", values(event.target).key.trim());
    open = null;
    draw();
  }
  const key = h("input", {name: "key", type: "password", required: true, pattern: "[ -~]+"});
  const cause = refusal.status === 401 ? hadKey && "That key is not known." : refusal.message;
  fill(nav);
  fill(alarms, cause && h("p", {class: "alarm"}, cause));
  fill(main, h("form", {onsubmit},
    field("The editors' key, or the admin key", key, "wide"),
    h("button", {class: "main"}, "Sign in")));
  key.focus();
}

function signOut() {
  sessionStorage.removeItem("key");
  location.reload();
}

function start(name, status) {
  const page = PAGES[name](status), content = h("div");
  const submit = event => { event.preventDefault(); draw(); };
  const oninput = page.isStill ? () => {} : () => draw();
  const form = h("form", {onsubmit: submit, oninput}, page.controls);
  fill(nav,
    Object.keys(PAGES).map(each => h("a",
      {href: `#${each}`, "aria-current": each === name && "page"},
      each[0].toUpperCase() + each.slice(1))),
    h("a", {href: "docs", class: "last"}, "API"),
    sessionStorage.getItem("key") && h("a", {href: "#", onclick: signOut}, "Sign out"));
  fill(main, page.controls && form, content);
  return {...page, name, form, content};
}

async function draw(isRoutine = false) {
  if (open && !open.name) return;
  const own = ++turn, name = Object.keys(PAGES).find(n => `#${n}` === location.hash) ?? "overview";
  let faults = [], isStale = false;
  try {
    const status = await api("status");
    if (own !== turn) return;
    faults = Object.values(status.alarms);
    if (open?.name !== name) open = start(name, status);
    else if (isRoutine && (open.isStill || isInUse(open.content))) return show(faults, false);
    const body = h("div", {}, await open.body(values(open.form), status));
    if (own === turn && !(isRoutine && body.isEqualNode(open.content.firstChild))) {
      fill(open.content, body);
    }
  } catch (error) {
    if (own === turn && [401, 403].includes(error.status)) return signIn(error);
    faults.unshift(`${error.message} What is shown below may be out of date.`);
    isStale = true;
  }
  if (own === turn) show(faults, isStale);
}

// Rows must not move under an editor who is about to press one of their buttons.
const isInUse = content => content.querySelector("button:hover, :focus-visible");

function show(faults, isStale) {
  if (alarms.textContent !== faults.join("")) {
    fill(alarms, faults.map(each => h("p", {class: "alarm"}, each)));
  }
  main.classList.toggle("stale", isStale);
}

addEventListener("hashchange", () => draw());
addEventListener("changed", () => draw());
for (let isRoutine = false; ; isRoutine = true) {
  if (!(isRoutine && document.hidden)) await draw(isRoutine);
  await new Promise(done => setTimeout(done, EVERY));
}
