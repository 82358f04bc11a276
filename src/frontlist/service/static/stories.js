import {
  ago, api, ask, button, count, field, h, headline, modules, moment, number, percent, select, table,
} from "./parts.js";
import {headlines} from "./headlines.js";

const PAGE = 25;
const ORDERS = {
  reads: "Most read", trend: "Most read now", shown: "Most shown", clicks: "Most clicked",
  newest: "Newest",
};
const LENGTHS = [
  ["1", "1 hour"], ["6", "6 hours"], ["24", "1 day"], ["168", "1 week"], ["", "Until lifted"],
];
const VERBS = {pin: "Pin", boost: "Boost", ban: "Ban"};

const effect = ({action, position, factor}) =>
  ({pin: `Pinned to ${position}`, boost: `Boosted ×${number(factor)}`, ban: "Banned"})[action];

function override(story, action, status) {
  const amount = (name, value, min, max, step) =>
    h("input", {name, type: "number", required: true, value, min, max, step});
  const controls = [
    action === "pin" && field("Position", amount("position", 1, 1, 1000, 1)),
    action === "boost" && field("Times as likely to be clicked", amount("factor", 2, 0.01, 100, "any")),
    modules(status, "Every module") || field("Module, or all if empty", h("input", {name: "module"})),
    field("From, or now if empty", h("input", {name: "starts", type: "datetime-local"})),
    field("For", select("hours", LENGTHS, action === "ban" ? "" : "6")),
  ];
  const title = `${VERBS[action]} “${story.fields.title || story.item}”`;
  ask(title, controls, VERBS[action], async ({position, factor, module, starts, hours}) => {
    const from = starts ? new Date(starts) / 1000 : undefined;
    const ends = hours ? (from ?? (await api("status")).now) + 3600 * hours : undefined;
    const body = {
      item: story.item, action, position: position && Number(position),
      factor: factor && Number(factor), module: module || undefined, starts: from, ends,
    };
    await api("overrides", {method: "POST", body});
  });
}

function trend({hourly, trend}) {
  const most = Math.max(...hourly, 1), kind = {rising: "good", falling: "bad"}[trend];
  return hourly.some(Boolean) && [
    h("svg", {class: "spark", viewBox: "0 0 96 22", "aria-hidden": "true"},
      hourly.map((value, hour) => {
        const height = 1 + 21 * Math.max(value, 0) / most;
        return h("rect", {x: 4 * hour, y: 22 - height, width: 3, height, opacity: value ? 1 : 0.25});
      })),
    h("small", {class: kind}, trend),
  ];
}

export function storyTable(found, standing, status) {
  const rate = status.learns_clicks ? percent : number;
  const tags = item => standing.filter(each => each.item === item && each.state === "active")
    .map(each => h("span", {class: `tag ${each.action}`},
      effect(each), each.module && ` in ${each.module}`));
  const about = ({fields, published, detail}) =>
    [fields.section, ago(published, status.now), detail].filter(Boolean).join(" · ");
  const actions = story => Object.entries(VERBS).map(
    ([action, verb]) => button(verb, () => override(story, action, status)));
  return table("stories", [
    ["Story", s => [headline(s.item, s.fields), tags(s.item), h("small", {}, about(s))]],
    ["Page views", s => count(s.reads), "number"],
    ["Seen in lists", s => count(s.shown), "number"],
    status.learns_clicks && ["Clicks", s => count(s.clicks), "number"],
    [status.learns_clicks ? "Click rate" : "Rating",
      s => [rate(s.rate), s.low != null && h("small", {}, `${rate(s.low)} to ${rate(s.high)}`)],
      "number"],
    ["By the hour", trend],
    ["", s => h("div", {class: "actions"}, actions(s),
      button("Headlines", () => headlines(s, status)))],
  ].filter(Boolean), found, "There is no such story.");
}

export function stories() {
  let offset = 0, last = "";
  const move = step => { offset += step; dispatchEvent(new Event("changed")); };
  return {
    controls: [
      field("Search headlines and ids", h("input", {name: "q", type: "search"}), "wide"),
      field("Order", select("order", Object.entries(ORDERS))),
      field("Show", select("live", [["false", "All stories"], ["true", "Only live ones"]])),
    ],
    async body(query, status) {
      if (last !== (last = JSON.stringify(query))) offset = 0;
      const [{total, stories}, standing] = await Promise.all(
        [api("stories", {query: {...query, offset, limit: PAGE}}), api("overrides")]);
      const range = `${count(offset + 1)} to ${count(offset + stories.length)} of ${count(total)}`;
      return [
        storyTable(stories, standing, status),
        total > 0 && h("div", {class: "controls"},
          button("Previous", () => move(-PAGE), {disabled: !offset}),
          button("Next", () => move(PAGE), {disabled: offset + PAGE >= total}),
          h("span", {id: "range", class: "quiet"}, range)),
        h("p", {class: "quiet"}, "Counts are of the last 24 hours. Under each click rate is its " +
          "95% interval. A story in a high slot gets more clicks than it would lower down."),
      ];
    },
  };
}

export const overrides = () => ({
  async body() {
    const all = await api("overrides", {query: {past: true}});
    const isStanding = each => ["active", "scheduled"].includes(each.state);
    const lift = each => ask(`Lift the ${each.action} on “${each.title || each.item}”`, [], "Lift",
      () => api(`overrides/${each.id}`, {method: "DELETE"}));
    const columns = [
      ["Story", each => [each.title || each.item,
        each.obstacle && h("small", {class: "bad"}, `It has no effect now. ${each.obstacle}`)]],
      ["Override", each => [effect(each), h("small", {}, each.state)]],
      ["Module", each => each.module ?? "Every module", "long"],
      ["Made", each => moment(each.created)],
      ["From", each => moment(each.starts ?? each.created)],
      ["Until", each => moment(each.lifted ?? each.ends) || "No end"],
    ];
    const action = ["", each => h("div", {class: "actions"}, button("Lift", () => lift(each)))];
    return [
      h("h2", {}, "Standing"),
      table("standing", [...columns, action], all.filter(isStanding),
        ["None. Pin, boost or ban one of the ", h("a", {href: "#stories"}, "stories"), "."]),
      h("h2", {}, "Past"),
      table("past", columns, all.filter(each => !isStanding(each)).slice(0, 100), "None."),
    ];
  },
});
