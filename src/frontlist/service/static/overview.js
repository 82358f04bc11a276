import {api, count, h} from "./parts.js";
import {verdict} from "./lists.js";
import {storyTable} from "./stories.js";

function firstSteps(status) {
  const script = new URL("frontlist.js", location.href);
  const steps = [
    [status.live > 0, "Add stories.",
      " Start the service with --feed and your feed's address, or send them to PUT /v1/items."],
    [status.lists > 0, "Show a list.",
      " Start it with --origin and your site's address, and put this in your pages:",
      h("pre", {}, `<ol data-frontlist></ol>\n<script async src="${script}"></script>`)],
    [status.clicks > 0, "Report clicks.", " The script does that, or use POST /v1/feedback."],
  ];
  return steps.some(([isDone]) => !isDone) && [
    h("h2", {}, "First steps"),
    h("ol", {id: "steps"}, steps.map(([isDone, step, ...how]) =>
      h("li", {}, h("b", {}, step), isDone ? h("span", {class: "good"}, " Done.") : how))),
  ];
}

export const overview = () => ({
  async body(_, status) {
    const [found, standing, result] = await Promise.all([
      api("stories", {query: {order: "trend", live: true, limit: 5}}),
      api("overrides"), api("experiment"),
    ]);
    const figures = {
      [`Live stories, of ${count(status.items)}`]: status.live,
      "Page views in 24 hours": status.reads,
      "Lists in 24 hours": status.lists,
      [`${status.learns_clicks ? "Clicks" : "Ratings"} in 24 hours`]: status.clicks,
    };
    const isWell = !Object.keys(status.alarms).length;
    return [
      h("dl", {class: "figures"},
        h("div", {}, h("dt", {}, "Health"), h("dd", {id: "health", class: isWell ? "good" : "bad"},
          isWell ? "Working" : "Has a fault")),
        Object.entries(figures).map(([label, value]) =>
          h("div", {}, h("dt", {}, label), h("dd", {}, count(value))))),
      firstSteps(status), verdict(result),
      h("h2", {}, "Most read now"), storyTable(found.stories, standing, status),
    ];
  },
});
