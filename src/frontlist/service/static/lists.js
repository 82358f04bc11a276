import {api, change, count, field, h, moment, number, percent, select, table} from "./parts.js";

const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777"];
const SPANS = {hours: 7200, day: 86400, fortnight: 14 * 86400};

const interval = ({lift, low, high}) =>
  lift == null ? "" : `${change(lift)} (${change(low)} to ${change(high)})`;

export function verdict({since, buckets: [control, ...others], winner}) {
  const against = arm => arm.lift == null
    ? `${arm.bucket} and ${control.bucket} have too few clicks to compare.`
    : `${arm.bucket} against ${control.bucket}: ${interval(arm)} in clicks for each list.`;
  return others.length > 0 && h("div", {id: "verdict", class: "verdict"},
    h("p", {class: "headline"}, winner ? `The bucket “${winner}” wins` : "No bucket has won yet"),
    others.map(arm => h("p", {}, against(arm))),
    h("p", {class: "quiet"}, since != null && `Running since ${moment(since)}. `,
      "The 95% intervals hold however often you look, so you may stop as soon as one wins."));
}

function chart(series, from, to, step) {
  const width = document.querySelector("main").clientWidth, height = 200, left = 48;
  const rates = series.flatMap(({steps}) => [...steps.values()].map(([n, clicks]) => clicks / n));
  const top = Math.ceil(25 * Math.max(...rates.filter(isFinite), 0.01)) / 25;
  const x = time => left + (width - left - 6) * Math.min(Math.max((time + step / 2 - from) / (to - from), 0), 1);
  const y = rate => 8 + (height - 32) * (1 - rate / top);
  const line = ({steps, colour}) => {
    const points = [...steps].filter(([, [n]]) => n).map(([at, [n, hits]]) => [x(at), y(hits / n)]);
    return [
      h("polyline", {points: points.join(" "), fill: "none", stroke: colour, "stroke-width": 2}),
      points.map(([cx, cy]) => h("circle", {cx, cy, r: 2.5, fill: colour})),
    ];
  };
  const label = "Clicks for each list, over time";
  return h("svg", {class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label},
    [0, 0.5, 1].map(part => [
      h("line", {x1: left, x2: width, y1: y(part * top), y2: y(part * top)}),
      h("text", {x: left - 6, y: y(part * top) + 4, "text-anchor": "end"}, percent(part * top)),
    ]),
    h("text", {x: left, y: height - 4}, moment(from)),
    h("text", {x: width, y: height - 4, "text-anchor": "end"}, moment(to)),
    series.map(line));
}

function section(by, {step, steps}, from, to) {
  const found = new Map();
  for (const row of steps) {
    const name = row[by] ?? "(none)";
    if (!found.has(name)) found.set(name, {name, lists: 0, clicks: 0, steps: new Map()});
    const own = found.get(name), [lists, clicks] = own.steps.get(row.time) ?? [0, 0];
    own.steps.set(row.time, [lists + row.lists, clicks + row.clicks]);
    own.lists += row.lists;
    own.clicks += row.clicks;
  }
  const series = [...found.keys()].sort().map(
    (name, place) => ({...found.get(name), colour: COLOURS[place % COLOURS.length]}));
  const key = ({colour}) =>
    h("svg", {width: 16, height: 10}, h("circle", {cx: 5, cy: 5, r: 5, fill: colour}));
  return [
    h("h2", {}, `Clicks for each list, by ${by}`),
    series.length > 0 && chart(series, from, to, step),
    table(`${by}s`, [
      [by === "module" ? "Module" : "Bucket", each => [key(each), each.name]],
      ["Lists", each => count(each.lists), "number"],
      ["Clicks", each => count(each.clicks), "number"],
      ["For each list", each => percent(each.clicks / each.lists), "number"],
    ], series, "No list was served in this time."),
  ];
}

const plan = ([bucket, {maximize, solved, notes = [], objectives = [], floors = []}]) => [
  h("h2", {}, `The most ${maximize} in bucket ${bucket}`),
  h("p", {class: "quiet"}, solved
    ? `Solved at ${moment(solved)}, from this replica's visits. All figures are predicted. `
    : "No plan has been solved yet. ", notes.join(" ")),
  table(null, [
    ["Objective", each => each.objective],
    ["For each visit", each => number(each.value), "number"],
    ["If clicks were maximised", each => number(each.baseline), "number"],
    ["Change", each => each.baseline > 0 && change(each.value / each.baseline - 1), "number"],
  ], objectives),
  table(null, [
    ["Floor", each => each.floor],
    ["Level", each => percent(each.keep) || `${number(each.at_least)} a visit`, "number"],
    ["Asked in this window", each => number(each.asked), "number"],
    ["Got", each => number(each.got), "number"],
    ["Shadow price", each => number(each.shadow_price), "number"],
  ], floors),
];

export const lists = () => ({
  controls: field("Time", select("span",
    [["hours", "The last 2 hours"], ["day", "The last 24 hours"], ["fortnight", "The last 14 days"]],
    "day")),
  async body({span}, {now}) {
    const [activity, result, plans] = await Promise.all(
      [api("activity", {query: {span}}), api("experiment"), api("plans")]);
    return [
      verdict(result),
      ["bucket", "module"].map(by => section(by, activity, now - SPANS[span], now)),
      Object.entries(plans).map(plan),
    ];
  },
});
