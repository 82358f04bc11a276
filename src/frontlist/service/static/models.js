import {api, ask, button, count, h, moment, table} from "./parts.js";

function compared({comparison}) {
  if (!comparison) return "";
  const word = comparison.high < 0 ? "Better" : comparison.low > 0 ? "Worse" : "No clear change";
  const span = `${comparison.low.toFixed(4)} to ${comparison.high.toFixed(4)}`;
  return [word, h("small", {}, `${span} in loss`)];
}

function section(model, {serving, pending, versions, rollbacks, last_attempt: last}, isAdmin) {
  const send = (route, more) => () => api(route, {method: "POST", body: {model, ...more}});
  const retrain = () => ask(`Retrain ${model}`,
    h("p", {}, "Lists are served meanwhile. A version that predicts worse is not used."),
    "Retrain", send("retrain"));
  const serve = version => ask(`Serve ${version}`,
    h("p", {}, "It first learns what has happened since it was made."),
    "Serve it", send("rollback", {version}));
  const events = [
    ...rollbacks.map(each => [each.time, `Rolled back from ${each.left} to ${each.version}.`]),
    ...last ? [[last.time, `Retraining: ${last.result}, as ${last.reason}.`]] : [],
  ].sort(([a], [b]) => b - a);
  return [
    h("h2", {}, `The model “${model}”`),
    pending && h("p", {class: "note"}, "A change of version is under way."),
    table(null, [
      ["Version", each => [each.name, each.name === serving && h("span", {class: "tag"}, "Serving")]],
      ["Made", each => moment(each.created)],
      ["Fitted on", each => each.file ? `${count(each.events)} events` : "Nothing: it only counts"],
      ["Against the one before", compared],
      ["", each => isAdmin && each.name !== serving &&
        h("div", {class: "actions"}, button("Serve this", () => serve(each.name)))],
    ], [...versions].reverse()),
    h("ul", {}, events.map(([time, text]) => h("li", {}, `${moment(time)}: ${text}`))),
    isAdmin ? button("Retrain", retrain, {disabled: pending})
      : h("p", {class: "quiet"}, "Retraining and rollback need the admin key."),
  ];
}

export const models = () => ({
  async body(_, {role}) {
    const found = Object.entries(await api("models"));
    return found.map(([name, model]) => section(name, model, role === "admin"));
  },
});
