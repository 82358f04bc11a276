// What the console's pages are built from. Text reaches the page only as text nodes.
const SVG = new Set(["svg", "line", "polyline", "circle", "rect", "text"]);

export function h(tag, attributes = {}, ...children) {
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(each => each || each === 0));
  return element;
}

export async function api(path, {method = "GET", body, query = {}} = {}) {
  const key = sessionStorage.getItem("key"), search = String(new URLSearchParams(query));
  const headers = key ? {authorization: `Bearer ${key}`} : {};
  const options = {method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(10000)};
  const answer = await fetch(`v1/${path}${search && "?"}${search}`, options).catch(() => {
    throw new Error("The service does not answer.");
  });
  const content = await answer.json().catch(() => null);
  if (answer.ok) return content;
  const detail = content?.detail ?? `the service answered with status ${answer.status}`;
  const sentence = `${detail[0].toUpperCase()}${detail.slice(1)}.`;
  throw Object.assign(new Error(sentence), {status: answer.status});
}

// As in the reports: counts are grouped, and other numbers have three digits.
const format = options => value =>
  value == null || !isFinite(value) ? "" : value.toLocaleString("en", options);
export const count = format({maximumFractionDigits: 0});
export const number = format({maximumSignificantDigits: 3});
export const percent = format(
  {style: "percent", minimumSignificantDigits: 3, maximumSignificantDigits: 3});
export const change = format(
  {style: "percent", minimumFractionDigits: 1, signDisplay: "exceptZero"});
export const moment = seconds => seconds == null ? "" : new Date(1000 * seconds).toLocaleString(
  undefined, {month: "short", day: "numeric", hour: "2-digit", minute: "2-digit"});

export function ago(seconds, now) {
  const spans = {day: 86400, hour: 3600, minute: 60};
  const unit = Object.keys(spans).find(name => Math.abs(seconds - now) >= 2 * spans[name]);
  if (!unit) return "just now";
  return new Intl.RelativeTimeFormat("en").format(Math.round((seconds - now) / spans[unit]), unit);
}

// A column is [heading, a function from a row to its cell, the cells' class].
export function table(id, columns, rows, empty) {
  if (!rows.length) return h("p", {id, class: "quiet"}, empty);
  const cell = row => ([label, content, kind], place) =>
    h(place ? "td" : "th", {class: kind, "data-label": label || null}, content(row));
  const headings = columns.map(([label, , kind]) => h("th", {class: kind}, label));
  return h("table", {id, class: "cards"},
    h("thead", {}, h("tr", {}, headings)),
    h("tbody", {}, rows.map(row => h("tr", {}, columns.map(cell(row))))));
}

export function headline(item, {title, url} = {}) {
  const isLink = /^https?:\/\//.test(url ?? ""), text = title || item;
  return isLink ? h("a", {href: url, target: "_blank", rel: "noopener"}, text) : text;
}

export const field = (label, control, kind) => h("label", {class: kind}, label, control);
export const select = (name, choices, chosen) => h("select", {name}, [...choices].map(
  ([value, label]) => h("option", {value, selected: value === chosen}, label)));
export const button = (label, onclick, more) =>
  h("button", {type: "button", onclick, ...more}, label);
export const modules = (status, any) => status.modules.length > 0 &&
  field("Module", select("module", [["", any], ...status.modules.map(name => [name, name])]));
export const values = form => Object.fromEntries(new FormData(form));

// A form in a dialog. It stays open, with the cause, if `act` fails.
export function ask(title, controls, verb, act) {
  const fault = h("p", {class: "alarm", role: "alert"});
  const go = h("button", {class: "main"}, verb);
  async function onsubmit(event) {
    event.preventDefault();
    go.disabled = true;
    try {
      await act(values(event.target));
      dialog.close();
      dispatchEvent(new Event("changed"));
    } catch (error) {
      fill(fault, error.message);
    }
    go.disabled = false;
  }
  const buttons = h("div", {class: "controls"}, go, button("Cancel", () => dialog.close()));
  const dialog = h("dialog", {onclose: () => dialog.remove()},
    h("h2", {}, title), h("form", {onsubmit}, controls, fault, buttons));
  document.body.append(dialog);
  dialog.showModal();
}
