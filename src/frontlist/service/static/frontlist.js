// Fills each element marked data-frontlist, and reports the page view, what was seen, and clicks.
(() => {
  "use strict";
  if (window.frontlist) return;
  const script = document.currentScript, options = script.dataset, KEY = "frontlist";
  const route = name => new URL(`v1/browser/${name}`, script.src);

  // A browser may forbid storage, and then each page is a new reader's.
  const stored = (area, verb, ...value) => {
    try { return window[area][verb](KEY, ...value); } catch { return null; }
  };
  const random = () => Array.from(
    crypto.getRandomValues(new Uint8Array(16)), n => n.toString(16).padStart(2, "0")).join("");
  let isLasting = Boolean(stored("localStorage", "getItem"));
  let token = stored("localStorage", "getItem") || stored("sessionStorage", "getItem") || random();
  stored("sessionStorage", "setItem", token);

  function consent(isGiven) {
    if (isLasting && !isGiven) stored("sessionStorage", "setItem", token = random());
    isLasting = Boolean(isGiven);
    if (isLasting) stored("localStorage", "setItem", token);
    else stored("localStorage", "removeItem");
  }
  if (options.consent !== undefined) consent(["", "true"].includes(options.consent));

  let outcomes = [];
  function flush() {
    if (outcomes.length) navigator.sendBeacon(route("feedback"), JSON.stringify(outcomes));
    outcomes = [];
  }
  addEventListener("pagehide", flush);
  document.addEventListener("visibilitychange", flush);

  function watch(element, decision, item) {
    const reported = new Set();
    const report = type => {
      if (reported.has(type)) return;
      reported.add(type);
      if (outcomes.push({decision, item, type}) === 1) setTimeout(flush, 500);
    };
    const watcher = new IntersectionObserver(entries => {
      if (!entries.some(entry => entry.intersectionRatio >= 0.5)) return;
      watcher.disconnect();
      report("seen");
    }, {threshold: 0.5});
    watcher.observe(element);
    // The middle button opens a story in a new tab. The right one only opens a menu.
    const clicked = event => {
      if (event.button > 1 || !event.target.closest("a[href]")) return;
      report("seen");
      report("click");
      flush();
    };
    element.addEventListener("click", clicked);
    element.addEventListener("auxclick", clicked);
  }

  const within = (root, selector) =>
    [root, ...root.querySelectorAll("*")].filter(each => each.matches(selector));

  function webLink(text) {
    try {
      const url = new URL(text, location.href);
      return text && /^https?:$/.test(url.protocol) ? url.href : null;
    } catch { return null; }
  }

  function patternOf(list) {
    const own = list.querySelector(":scope > template")?.content.firstElementChild;
    if (own) return own;
    const pattern = document.createElement(list.matches("ol, ul") ? "li" : "div");
    pattern.appendChild(document.createElement("a")).dataset.field = "title";
    return pattern;
  }

  function entry(pattern, {item, fields}) {
    const element = document.importNode(pattern, true);
    element.dataset.item = item;
    for (const link of within(element, "a:not([href])")) {
      if (webLink(fields.url)) link.href = webLink(fields.url);
    }
    for (const part of within(element, "[data-field]")) {
      const value = fields[part.dataset.field];
      if (!part.matches("img")) part.textContent = value ?? "";
      else if (webLink(value)) part.src = webLink(value);
      else part.remove();
    }
    return element;
  }

  function wishOf(list) {
    const links = [...list.querySelectorAll("a[href]")];
    const own = [...new Set(links.map(a => a.closest("[data-item]")?.dataset.item ?? a.href))];
    return {
      module: list.dataset.frontlist || undefined,
      k: Math.min(Number(list.dataset.k) || own.length || 5, 50),
      related: "related" in list.dataset,
      given: own.slice(0, 50),
    };
  }

  async function run() {
    const lists = [...document.querySelectorAll("[data-frontlist]")].slice(0, 10);
    const page = options.item ?? document.querySelector("link[rel=canonical]")?.href;
    const body = {token, lasting: isLasting, page: page ?? location.href, lists: lists.map(wishOf)};
    const answer = await fetch(route("page"), {
      method: "POST", body: JSON.stringify(body), credentials: "omit",
      signal: AbortSignal.timeout(Number(options.timeout) || 1500),
    });
    const filled = await answer.json();
    if (!answer.ok) throw new Error(filled.detail);
    filled.lists.forEach(({decision, items}, place) => {
      if (!items.length) return;
      const list = lists[place], pattern = patternOf(list);
      const entries = items.map(shown => entry(pattern, shown));
      list.replaceChildren(...list.querySelectorAll(":scope > template"), ...entries);
      list.dataset.filled = "";
      entries.forEach((element, slot) => watch(element, decision, items[slot].item));
    });
    return filled.reader;
  }

  const refresh = () => run().catch(error => {
    console.warn("frontlist: the page keeps its own lists.", error.message);
    return null;
  });
  const after = (isWaiting, name) =>
    isWaiting && new Promise(done => document.addEventListener(name, done, {once: true}));
  const ready = Promise.all([
    after(document.readyState === "loading", "DOMContentLoaded"),
    after(document.prerendering, "prerenderingchange"),
  ]).then(refresh);
  window.frontlist = {consent, refresh, ready};
})();
