// Recordings that are dropped, chosen or recorded, and their answers.

import { button, byId, element, formatTime, paged, percent, request, setText } from "./elements.js";
import { readAudioResponse, soundView, stop } from "./sound.js";

const results = [];
const waitingFiles = [];
let about; // what the server says of its model and its limits
let refresh; // asks the server for that again
let shownResult = null;
let isBusy = false;
let recorder = null;

export function showUploadForm(latestAbout, refreshAbout) {
  about = latestAbout;
  refresh = refreshAbout;
  byId("invitation").textContent = about.model.of_cries ? "Drop a cry here, or record one" : "Drop a recording here";
  byId("limits").textContent =
    `Any audio or video, up to ${about.max_seconds / 60} minutes and ${about.max_bytes / 1e6}\u00a0MB. Nothing is kept.`;
}

async function fetchAnswer(file) {
  const refusal = (headline, detail) => ({
    statement: { kind: "unusable", answer: "not usable", headline, detail, probabilities: [] },
  });
  if (file.size > about.max_bytes) {
    const sizes = `It has ${Math.ceil(file.size / 1e6)} MB, and the limit is ${about.max_bytes / 1e6} MB.`;
    return refusal("This file is too large", `${sizes} Cut it into parts.`);
  }
  try {
    const answer = await readAudioResponse(await request("answer", "application/octet-stream", file));
    if (answer.model && answer.model !== about.model.id) await refresh();
    return answer;
  } catch (error) {
    return refusal("This file got no answer", error.message);
  }
}

// Answers files one at a time, and shows the result of the first.
async function addFiles(files) {
  waitingFiles.push(...files);
  if (isBusy) return;
  isBusy = true;
  let isFirst = true;
  while (waitingFiles.length) {
    const file = waitingFiles.shift();
    const more = waitingFiles.length ? `, with ${waitingFiles.length} more to come` : "";
    setText("progress", `Listening to ${file.name}${more}…`);
    if (isFirst) show(null);
    const answer = await fetchAnswer(file);
    const result = { name: file.name, timeline: [], notes: [], ...answer, answeredBy: about.model };
    results.push(result);
    addRow(result);
    if (isFirst) show(result);
    isFirst = false;
  }
  setText("progress", null);
  isBusy = false;
}

function show(result) {
  stop();
  shownResult?.row.removeAttribute("aria-current");
  shownResult = result;
  if (result) {
    result.row.setAttribute("aria-current", "true");
    byId("result").replaceChildren(resultView(result));
  } else {
    byId("result").replaceChildren();
  }
}

function resultView(result) {
  const { name, statement, timeline, notes } = result;
  const isWhole = timeline.length === 1 && timeline[0].end - timeline[0].start > 0.8 * result.seconds;
  return element(
    "article",
    `panel result ${statement.kind}`,
    element("p", "file", name),
    element("h2", "", statement.headline),
    element("p", "detail", statement.detail),
    result.sound && soundView(result),
    ...notes.map((note) => element("p", "quiet", note)),
    statement.probabilities.length && probabilityView(statement.probabilities),
    timeline.length && !isWhole && paged(timeline, (part, place) => partView(result, part, place), 20),
  );
}

function probabilityView(probabilities) {
  const rows = [...probabilities].sort((one, other) => other[1] - one[1]).flatMap(([name, share]) => {
    const bar = element("i", "");
    bar.style.width = percent(share);
    return [element("span", "", name), element("span", "bar", bar), element("span", "", share.toFixed(2))];
  });
  return element(
    "details",
    "",
    element("summary", "", "The model's own probabilities"),
    element("div", "shares", ...rows),
    element("p", "quiet", "They assume that the classes are equally common. How often it was right doesn't."),
  );
}

function partView(result, { start, end, statement }, place) {
  const name = `${result.part} ${place + 1}`;
  return element(
    "section",
    `part ${statement.kind}`,
    element("h3", "", element("span", "quiet", `${name}, ${formatTime(start)} to ${formatTime(end)}`), statement.headline),
    element("p", "quiet", statement.detail),
    soundView(result, { start, end, name, small: true }),
  );
}

function addRow(result) {
  const { kind, answer, how_often_right: right } = result.statement;
  const open = button("link", result.name, () => {
    show(result);
    byId("result").scrollIntoView({ block: "nearest" });
  });
  const cells = [open, element("span", `tag ${kind}`, answer), right == null ? "" : percent(right)];
  result.row = element("tr", "", ...cells.map((cell) => element("td", "", cell)));
  byId("rows").append(result.row);
  byId("overview").hidden = results.length < 2;
}

// A row for each recording, and then one for each of its episodes.
function tableRows({ name, statement, timeline, answeredBy }) {
  return [{ start: null, end: null, statement }, ...timeline].map(({ start, end, statement }) => ({
    file: name,
    start,
    end,
    answer: statement.answer,
    how_often_right: statement.how_often_right ?? null,
    explanation: statement.detail,
    model: answeredBy?.title ?? null,
    warning: answeredBy?.warnings.join(" ") ?? null,
    ...Object.fromEntries(statement.probabilities.map(([label, share]) => [`p_${label}`, share])),
  }));
}

async function download() {
  try {
    const table = await request("table", "application/json", JSON.stringify(results.flatMap(tableRows)));
    const href = URL.createObjectURL(await table.blob());
    Object.assign(element("a", ""), { href, download: "answers.csv" }).click();
  } catch (error) {
    setText("progress", error.message);
  }
}

async function record() {
  if (recorder) return recorder.stop();
  const control = byId("record");
  setText("microphone", null);
  if (!navigator.mediaDevices) {
    return setText("microphone", "A browser records only over HTTPS or on the server itself. Choose a recorded file.");
  }
  control.disabled = true;
  try {
    // These filters are made for speech, and the model learnt from sound without them.
    const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
    recorder = new MediaRecorder(await navigator.mediaDevices.getUserMedia({ audio }), { audioBitsPerSecond: 128000 });
  } catch (error) {
    return setText("microphone", `The microphone can't be used (${error.message}). Allow it, or choose a file.`);
  } finally {
    control.disabled = false;
  }
  stop();
  const chunks = [];
  const started = new Date();
  const tick = () => {
    const seconds = Math.floor((Date.now() - started) / 1000);
    control.textContent = `Stop ${formatTime(seconds)}`;
    if (seconds >= about.max_seconds - 60) recorder.stop();
  };
  const timer = setInterval(tick, 250);
  recorder.ondataavailable = ({ data }) => chunks.push(data);
  recorder.onstop = () => {
    clearInterval(timer);
    recorder.stream.getTracks().forEach((track) => track.stop());
    recorder = null;
    Object.assign(control, { textContent: "Record", className: "" });
    addFiles([new File(chunks, `Recording at ${started.toLocaleTimeString()}`)]);
  };
  recorder.start();
  control.className = "recording";
  tick();
}

// Returns the file that an entry of a drop stands for, or all files under a folder, with their paths as names.
async function readEntry(entry) {
  if (entry.isFile) {
    return new Promise((resolve) => entry.file(resolve, () => resolve(new File([], entry.name))));
  }
  const entries = await listFolder(entry);
  const visible = entries.filter(({ name }) => !name.startsWith(".")).sort((a, b) => a.name.localeCompare(b.name));
  const files = (await Promise.all(visible.map(readEntry))).flat();
  return files.map((file) => new File([file], `${entry.name}/${file.name}`));
}

async function listFolder(folder) {
  const reader = folder.createReader();
  const entries = [];
  while (true) {
    const batch = await new Promise((resolve) => reader.readEntries(resolve));
    if (!batch.length) return entries;
    entries.push(...batch);
  }
}

byId("choose").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  addFiles([...target.files]);
  target.value = "";
};
byId("record").onclick = record;
byId("download").onclick = download;
document.ondragover = (event) => {
  event.preventDefault();
  byId("drop").classList.add("over");
};
document.ondragleave = () => byId("drop").classList.remove("over");
document.ondrop = async (event) => {
  event.preventDefault();
  byId("drop").classList.remove("over");
  if (!about) return;
  if (!byId("tabs").hidden) byId("ask-tab").click();
  const found = [...event.dataTransfer.items].filter(({ kind }) => kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? readEntry(entry) : item.getAsFile();
  });
  addFiles((await Promise.all(found)).flat());
};
