// Plays a rater one stretch after another, and shows what the decisions say. It moves on only once the server has saved.

import { button, byId, element, paged, request, setText } from "./elements.js";
import { readAudioResponse, soundView, stop } from "./sound.js";

let rater = sessionStorage.getItem("rater") ?? ""; // it outlasts a reload, and a new tab asks again
let turn = null; // what the server last told this rater
let isBusy = false;

const post = (route, fields) => request(`labelling/${route}`, "application/json", JSON.stringify({ rater, ...fields }));
const ask = async (route, fields) => (await post(route, fields)).json();

// Does one thing at a time. A key that is pressed meanwhile would be about a stretch that hasn't been heard.
async function act(action, failure = "") {
  if (isBusy) return;
  isBusy = true;
  document.body.ariaBusy = "true";
  try {
    await action();
    setText("problem", null);
  } catch (error) {
    setText("problem", `${failure} ${error.message}`);
  }
  isBusy = false;
  document.body.ariaBusy = "false";
}

function showSection(shown) {
  stop();
  for (const id of ["enter", "listen", "figures"]) byId(id).hidden = id !== shown;
  byId("listen-tab").ariaPressed = String(shown !== "figures");
  byId("figures-tab").ariaPressed = String(shown === "figures");
  byId("who").hidden = !rater;
}

// Returns a stretch's player, or why it has none.
async function loadSound(stretch, options) {
  const recording = await post("sound", { stretch }).then(readAudioResponse).catch((error) => ({ problem: error.message }));
  return recording.problem ? element("p", "placeholder", recording.problem) : soundView(recording, options);
}

// Listening

async function openListening() {
  if (rater) {
    await showTurn(await ask("next"));
  } else {
    showSection("enter");
    byId("name").focus();
  }
}

async function showTurn(next) {
  const sound = next.stretch && (await loadSound(next.stretch, { name: "the stretch" }));
  turn = next;
  rater = turn.rater;
  sessionStorage.setItem("rater", rater);
  showSection("listen");
  byId("title").textContent = turn.title;
  byId("rater").textContent = rater;
  byId("question").textContent = turn.stretch ? "Is there a cry in this?" : "You have heard them all";

  const [name, done, total] = describeProgress(turn);
  byId("count").textContent = `${name}: ${done} of ${total} done`;
  Object.assign(byId("done"), { max: total, value: done });
  byId("saved").textContent = turn.last ? `Last saved: ${turn.last.label}` : "";
  byId("undo").disabled = !turn.last;

  const buttons = turn.answers.map(([label, key]) => {
    const answer = button("", label, () => decide(turn.stretch, label));
    if (key) answer.prepend(Object.assign(element("kbd", "", key.toUpperCase()), { ariaHidden: "true" }));
    return answer;
  });
  byId("answers").replaceChildren(...(turn.stretch ? buttons : []));
  byId("stretch").replaceChildren(...(sound ? [sound] : []));
  togglePlaying();
}

function describeProgress({ stretch, done, total, sample, sample_done: sampleDone }) {
  if (!stretch) return ["All", done, total];
  if (sampleDone < sample) return ["Random sample", sampleDone, sample];
  return ["Doubtful episodes", done - sample, total - sample];
}

const togglePlaying = () => byId("stretch").querySelector(".play")?.click();
const decide = (stretch, label) => act(async () => showTurn(await ask("decide", { stretch, label })), "Not saved.");
const undo = () => turn.last && decide(turn.last.item, null);

function onKey(event) {
  if (byId("listen").hidden || event.altKey) return;
  // The digits' keys work without Shift on a French keyboard too.
  const key = event.code.match(/^Digit(\d)$/)?.[1] ?? event.key.toLowerCase();
  const hasModifier = event.ctrlKey || event.metaKey;
  const [label] = turn.answers.find((answer) => answer[1] === key) ?? [];
  let action = null;
  if (key === "z" || key === "backspace") action = undo;
  else if (key === " " && !hasModifier) action = togglePlaying;
  else if (label && turn.stretch && !hasModifier) action = () => decide(turn.stretch, label);
  if (!action) return;
  event.preventDefault();
  document.activeElement.blur(); // or the space bar would also press the button that was clicked last
  if (!event.repeat) action();
}

// The figures, and settling

async function openFigures() {
  const { summary, answers, disagreements } = await ask("figures");
  showSection("figures");
  showSummary(summary);
  const heading = element("h2", "", "Disagreements");
  const advice = element("p", "quiet", "Choose the answer that stands. The raters' own answers are kept.");
  const list = paged(disagreements, (disagreement) => disagreementView(disagreement, answers), 5);
  byId("disagreements").replaceChildren(...(disagreements.length ? [heading, advice, list] : []));
}

function showSummary(summary) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const parts = summary.map(({ heading, text, columns, rows }) => {
    if (heading) return element("h2", "", heading);
    if (text) return element("p", "quiet", text);
    return element("table", "", row("th", columns), ...rows.map((cells) => row("td", cells)));
  });
  byId("summary").replaceChildren(...parts);
}

function disagreementView({ stretch, place, ratings, settled }, answers) {
  const sound = element("p", "quiet placeholder", "Loading…");
  loadSound(stretch, { small: true, name: place }).then((view) => sound.replaceWith(view));

  const buttons = answers.map(([label]) => button("", label, () => act(() => settle(label), "Not saved.")));
  const showSettled = () => buttons.forEach((one, index) => (one.ariaPressed = String(answers[index][0] === settled)));
  async function settle(pressed) {
    const label = pressed === settled ? null : pressed; // a second press takes it back
    showSummary((await ask("settle", { stretch, label })).summary);
    settled = label;
    showSettled();
  }
  showSettled();

  const title = element("h3", "", ratings.map(([name, label]) => `${name}: ${label}`).join(" · "));
  const choices = element("div", "answers", ...buttons);
  return element("article", "panel error", element("p", "file", place), title, sound, choices);
}

byId("enter").onsubmit = (event) => {
  event.preventDefault();
  act(async () => showTurn(await ask("next", { rater: byId("name").value })));
};
byId("leave").onclick = () => act(() => {
  rater = "";
  byId("name").value = "";
  sessionStorage.removeItem("rater");
  return openListening();
});
byId("undo").onclick = undo;
byId("listen-tab").onclick = () => act(openListening);
byId("figures-tab").onclick = () => act(openFigures);
document.onkeydown = onKey;
act(openListening);
