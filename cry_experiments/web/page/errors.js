// A run's errors, to listen to.

import { ask, byId, element, paged } from "./elements.js";
import { heardIn, soundView, stop } from "./sound.js";

const FILTERS = ["subject", "label", "predicted"];

export function showErrors(run) {
  const isNumeric = run.errors.some((error) => "error" in error);
  const draw = () => {
    stop();
    const chosen = run.errors.filter((error) => FILTERS.every((key) => ["", error[key]].includes(byId(`by-${key}`).value)));
    const counted = chosen.length === run.errors.length ? chosen.length : `${chosen.length} of ${run.errors.length}`;
    byId("error-count").textContent = !run.errors.length
      ? `No errors among ${run.clips} held-out clips.`
      : isNumeric
        ? `${counted} held-out clips, the largest error first.`
        : `${counted} errors among ${run.clips} held-out clips, the most confident first.`;
    byId("error-list").replaceChildren(paged(chosen, errorView, 10));
  };
  for (const key of FILTERS) {
    const select = byId(`by-${key}`), counts = new Map();
    for (const error of run.errors) if (error[key]) counts.set(error[key], (counts.get(error[key]) ?? 0) + 1);
    const options = [...counts].sort((one, other) => other[1] - one[1]);
    select.replaceChildren(new Option("All", ""), ...options.map(([name, count]) => new Option(`${name} (${count})`, name)));
    select.parentElement.hidden = !options.length || (isNumeric && key !== "subject");
    select.onchange = draw;
  }
  byId("run-sentence").textContent = run.sentence;
  draw();
}

function errorView({ number, clip, subject, label, predicted, probability, part }) {
  const text = (value) => (typeof value === "number" ? String(Number(value.toPrecision(4))) : value);
  const facts = [clip, subject && `subject ${subject}`, part === "test" && "test part"].filter(Boolean).join(" · ");
  const sound = element("p", "quiet placeholder", "Loading…");
  ask(`errors/${number}`)
    .then(heardIn)
    .then((heard) => {
      if (heard.problem) throw new Error(heard.problem);
      sound.replaceWith(soundView(heard, { small: true, name: clip }));
    })
    .catch((error) => (sound.textContent = error.message));
  const sureness = probability && element("span", "quiet", `probability ${probability.toFixed(2)}`);
  const title = element("h3", "", `Labelled ${text(label)}, answered ${text(predicted)}`, sureness);
  return element("article", "panel error", element("p", "file", facts), title, sound);
}
