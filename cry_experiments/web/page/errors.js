// A run's errors, to listen to.

import { byId, element, paged, request } from "./elements.js";
import { readAudioResponse, soundView, stop } from "./sound.js";

const FILTERS = ["subject", "label", "predicted"];

export function showErrors(run) {
  const isNumeric = run.errors.some((error) => "error" in error);
  for (const key of FILTERS) {
    const select = byId(`by-${key}`);
    const options = filterOptions(run.errors, key);
    select.replaceChildren(new Option("All", ""), ...options);
    select.parentElement.hidden = !options.length || (isNumeric && key !== "subject");
    select.onchange = () => drawList(run, isNumeric);
  }
  byId("run-sentence").textContent = run.sentence;
  drawList(run, isNumeric);
}

// Returns an option for each value that the errors have under a key, the commonest first.
function filterOptions(errors, key) {
  const counts = new Map();
  for (const error of errors) {
    if (error[key]) counts.set(error[key], (counts.get(error[key]) ?? 0) + 1);
  }
  const sorted = [...counts].sort((one, other) => other[1] - one[1]);
  return sorted.map(([name, count]) => new Option(`${name} (${count})`, name));
}

function passesFilters(error) {
  return FILTERS.every((key) => {
    const wanted = byId(`by-${key}`).value;
    return wanted === "" || wanted === error[key];
  });
}

function drawList(run, isNumeric) {
  stop();
  const chosen = run.errors.filter(passesFilters);
  byId("error-count").textContent = describeCount(chosen.length, run, isNumeric);
  byId("error-list").replaceChildren(paged(chosen, errorView, 10));
}

function describeCount(shown, run, isNumeric) {
  if (!run.errors.length) return `No errors among ${run.clips} held-out clips.`;
  const count = shown === run.errors.length ? shown : `${shown} of ${run.errors.length}`;
  if (isNumeric) return `${count} held-out clips, the largest error first.`;
  return `${count} errors among ${run.clips} held-out clips, the most confident first.`;
}

function errorView({ number, clip, subject, label, predicted, probability, part }) {
  const format = (value) => (typeof value === "number" ? String(Number(value.toPrecision(4))) : value);
  const facts = [clip, subject && `subject ${subject}`, part === "test" && "test part"].filter(Boolean).join(" · ");
  const sound = element("p", "quiet placeholder", "Loading…");
  request(`errors/${number}`)
    .then(readAudioResponse)
    .then((recording) => {
      if (recording.problem) throw new Error(recording.problem);
      sound.replaceWith(soundView(recording, { small: true, name: clip }));
    })
    .catch((error) => (sound.textContent = error.message));
  const confidence = probability && element("span", "quiet", `probability ${probability.toFixed(2)}`);
  const title = element("h3", "", `Labelled ${format(label)}, answered ${format(predicted)}`, confidence);
  return element("article", "panel error", element("p", "file", facts), title, sound);
}
