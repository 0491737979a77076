// Recording from the microphone. It is on only while its Stop button is on the page.

import { announce, byId, formatTime, setText } from "./elements.js";
import { stop } from "./sound.js";

let recorder = null;

export const isRecording = () => recorder !== null;

// Ends any recording, because its tab is being left.
export function stopRecording() {
  if (!recorder) return;
  recorder.stop();
  announce(`The recording has stopped. It is under "${byId("ask-tab").textContent}".`);
}

// Starts a recording or ends it. However it ends, `onRecorded` gets its file.
export async function toggleRecording(maxSeconds, onRecorded) {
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
  if (byId("ask").hidden) return release(); // its tab was left while the browser asked for permission

  stop();
  const chunks = [];
  const started = new Date();
  const tick = () => {
    const seconds = Math.floor((Date.now() - started) / 1000);
    control.textContent = `Stop ${formatTime(seconds)}`;
    if (seconds >= maxSeconds - 60) recorder.stop();
  };
  const timer = setInterval(tick, 250);
  recorder.ondataavailable = ({ data }) => chunks.push(data);
  recorder.onstop = () => {
    clearInterval(timer);
    release();
    Object.assign(control, { textContent: "Record", className: "" });
    onRecorded(asFile(chunks, started));
  };
  recorder.start();
  control.className = "recording";
  tick();
}

function release() {
  recorder.stream.getTracks().forEach((track) => track.stop());
  recorder = null;
}

// The file is in the browser's own format, and its name is one that any system can save it under.
function asFile(chunks, started) {
  const type = chunks[0]?.type || "audio/webm";
  const extension = type.split(/[/;]/)[1];
  const localTime = new Date(started - 60_000 * started.getTimezoneOffset()).toISOString();
  const name = `Recording ${localTime.slice(0, 10)} at ${localTime.slice(11, 19).replaceAll(":", ".")}`;
  return new File(chunks, `${name}.${extension}`, { type });
}
