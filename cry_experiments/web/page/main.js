// Asks the server what it serves, and shows that.

import { showAsking } from "./answers.js";
import { ask, byId, element, say } from "./elements.js";
import { showErrors } from "./errors.js";
import { stop } from "./sound.js";

const MILLISECONDS_BETWEEN_TRIES = 5000;
let tab = "errors";

async function refresh() {
  const about = await ask("about").then((response) => response.json(), (error) => ({ notice: error.message }));
  const { model, run, notice } = about;
  const warnings = model?.warnings ?? (run && !run.above_chance ? [run.sentence] : []);
  byId("warnings").replaceChildren(element("strong", "", "Don't rely on its answers. "), warnings.join(" "));
  byId("warnings").hidden = !warnings.length;
  document.title = byId("title").textContent = run?.title ?? model?.title ?? "Cry";
  say("notice", notice);
  byId("about").hidden = byId("to-card").hidden = !model;
  byId("tabs").hidden = !(model && run);
  if (model) {
    byId("scope").textContent = model.scope;
    byId("card").innerHTML = model.card; // the server has escaped its text
    showAsking(about, refresh);
  }
  if (run) showErrors(run);
  const choose = (name) => {
    stop();
    tab = name;
    for (const [own, has] of [["errors", run], ["ask", model]]) {
      byId(own).hidden = !has || own !== tab;
      Object.assign(byId(`${own}-tab`), { ariaPressed: String(own === tab), onclick: () => choose(own) });
    }
  };
  choose(run ? tab : "ask");
  if (!model && !run) setTimeout(refresh, MILLISECONDS_BETWEEN_TRIES);
}

refresh();
