// The dialog in which an editor tests a story's headlines.
import {api, ask, button, field, fill, h, number, percent, table} from "./parts.js";

export async function headlines(story, status) {
  const standings = h("div"), rate = status.learns_clicks ? percent : number;
  const chance = ({chance_of_best: p}) =>
    p > 0.99 ? "over 99%" : p < 0.01 ? "under 1%" : `${Math.round(100 * p)}%`;
  const report = error => fill(standings, h("p", {class: "alarm", role: "alert"}, error.message));
  const withdraw = ({item}) => api("headlines", {method: "DELETE", query: {item}})
    .then(() => dispatchEvent(new Event("changed"))).then(show).catch(report);
  async function show() {
    const found = await api("headlines", {query: {item: story.item}});
    fill(standings, table("headlines", [
      ["Headline", each => each.title || each.item],
      [status.learns_clicks ? "Expected click rate" : "Score", each => rate(each.score), "number"],
      ["Chance of being best", each => found.length > 1 && chance(each), "number"],
      ["", each => each.added && button("Withdraw", () => withdraw(each))],
    ], found, "The story is not live."));
  }
  await show().catch(report);
  const controls = [
    standings,
    field("Another headline", h("input", {name: "title", required: true, maxlength: 500}), "wide"),
    h("p", {class: "quiet"}, "Each reader keeps seeing one. New readers move to the best."),
  ];
  ask("Headlines", controls, "Add",
    ({title}) => api("headlines", {method: "POST", body: {item: story.item, title}}));
}
