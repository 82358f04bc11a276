import {api, field, h, headline, modules, percent, table} from "./parts.js";

// The story with this id, or else the most read one whose headline has these words.
async function storyFor(words) {
  const {stories} = await api("stories", {query: {q: words, limit: 200}});
  return stories.find(each => each.item === words) ?? stories[0];
}

export const reader = status => ({
  isStill: true,
  controls: [
    field("Reader's id, or a new reader if empty", h("input", {name: "user"}), "wide"),
    field("Why not this story? Its headline or id", h("input", {name: "story"}), "wide"),
    modules(status, "None") || field("Module", h("input", {name: "module"})),
    h("button", {class: "main"}, "Show the list"),
  ],
  async body({user, module, story}) {
    const asked = story.trim() && await storyFor(story.trim());
    const query = {user: user.trim(), module, item: asked?.item ?? ""};
    const list = await api("preview", {query}).catch(error => {
      if ([400, 404, 422].includes(error.status)) return error;
      throw error;
    });
    if (list instanceof Error) return h("p", {id: "why", class: "note"}, list.message);
    const reasons = new Map(list.explanations.map(each => [each.item, each.detail]));
    const why = asked ? [h("b", {}, asked.fields.title || asked.item), `: ${reasons.get(asked.item)}`]
      : "No story has this id, or these words in its headline.";
    return [
      story.trim() && h("p", {id: "why", class: "verdict"}, why),
      table("list", [
        ["Story", each => [`${each.position}. `, headline(each.item, each.fields)]],
        ["Why", each => reasons.get(each.item).replace(/^It is in position \d+\. /, ""), "fill"],
        ["Chance of this slot", each => percent(each.probability), "number"],
      ], list.items, "The list is empty, or this reader's bucket shows the site's own."),
      h("p", {class: "quiet"}, `From the bucket ${list.bucket}. Nothing was logged or learned.`),
    ];
  },
});
