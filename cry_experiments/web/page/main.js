// Asks the server what it serves, and shows that.

import { showUploadForm } from "./answers.js";
import { byId, element, request, setText } from "./elements.js";
import { showErrors } from "./errors.js";
import { stopRecording } from "./microphone.js";
import { stop } from "./sound.js";

const MILLISECONDS_BETWEEN_CHECKS = 3000;
let about = {};

// The model may change, with --follow or a restart of the server. A run doesn't.
async function keepRefreshing() {
  await refresh();
  if (!about.run) setTimeout(keepRefreshing, MILLISECONDS_BETWEEN_CHECKS);
}

async function refresh() {
  const latest = await request("about")
    .then((response) => response.json())
    .catch((error) => ({ ...about, notice: error.message }));
  // While no model is served, the last one's answers stay, and so does its card.
  latest.model ??= about.model;
  setText("notice", latest.notice);
  const earlier = about;
  about = latest;
  if (JSON.stringify([earlier.model, earlier.run]) !== JSON.stringify([about.model, about.run])) draw();
}

function draw() {
  const { model, run } = about;
  let title = "Cry";
  if (run) title = run.title;
  else if (model) title = model.of_cries ? "Cry analysis" : "Sound analysis";
  document.title = title;
  byId("title").textContent = title;
  showWarnings(about);

  if (model) {
    showModel(model);
    showUploadForm(about, refresh);
  }
  if (run) showErrors(run);
  byId("tabs").hidden = !(model && run);
  openTab(run ? "errors" : "ask");
}

function showModel({ title, scope, meanings, limits, card }) {
  byId("about").hidden = false;
  byId("to-card").hidden = false;
  setText("scope", scope);
  byId("meanings").replaceChildren(...meanings.flatMap(([name, line]) => [element("dt", "", name), element("dd", "", line)]));
  byId("model-limits").replaceChildren(...limits.map((limit) => element("p", "", limit)));
  setText("model-name", `Its name: ${title}`);
  byId("card").innerHTML = card; // the server has escaped its text
}

function showWarnings({ model, run }) {
  let warnings = [];
  if (model) warnings = model.warnings;
  else if (run && !run.above_chance) warnings = [run.sentence];
  byId("warnings").replaceChildren(element("strong", "", "Don't rely on its answers. "), warnings.join(" "));
  byId("warnings").hidden = !warnings.length;
}

function openTab(name) {
  stop();
  if (name !== "ask") stopRecording();
  for (const [tab, content] of Object.entries({ errors: about.run, ask: about.model })) {
    byId(tab).hidden = !content || tab !== name;
    byId(`${tab}-tab`).ariaPressed = String(tab === name);
    byId(`${tab}-tab`).onclick = () => openTab(tab);
  }
}

keepRefreshing();
