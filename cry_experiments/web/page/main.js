// Asks the server what it serves, and shows that.

import { showUploadForm } from "./answers.js";
import { byId, element, request, setText } from "./elements.js";
import { showErrors } from "./errors.js";
import { stop } from "./sound.js";

const MILLISECONDS_BETWEEN_TRIES = 5000;
let currentTab = "errors";

async function refresh() {
  const about = await request("about").then((response) => response.json(), (error) => ({ notice: error.message }));
  const { model, run, notice } = about;
  const title = run?.title ?? model?.title ?? "Cry";
  document.title = title;
  byId("title").textContent = title;
  setText("notice", notice);
  showWarnings(about);

  byId("about").hidden = !model;
  byId("to-card").hidden = !model;
  if (model) {
    byId("scope").textContent = model.scope;
    byId("card").innerHTML = model.card; // the server has escaped its text
    showUploadForm(about, refresh);
  }
  if (run) showErrors(run);

  byId("tabs").hidden = !(model && run);
  openTab(run ? currentTab : "ask", about);
  if (!model && !run) setTimeout(refresh, MILLISECONDS_BETWEEN_TRIES);
}

function showWarnings({ model, run }) {
  let warnings = [];
  if (model) warnings = model.warnings;
  else if (run && !run.above_chance) warnings = [run.sentence];
  byId("warnings").replaceChildren(element("strong", "", "Don't rely on its answers. "), warnings.join(" "));
  byId("warnings").hidden = !warnings.length;
}

function openTab(name, about) {
  stop();
  currentTab = name;
  for (const [tab, content] of Object.entries({ errors: about.run, ask: about.model })) {
    byId(tab).hidden = !content || tab !== name;
    byId(`${tab}-tab`).ariaPressed = String(tab === name);
    byId(`${tab}-tab`).onclick = () => openTab(tab, about);
  }
}

refresh();
