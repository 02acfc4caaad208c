// Steps a job's plots through its snapshots, or through the decisions of a finite horizon.

import { getElement } from "./dom.js";
import { ErrorCurve } from "./error-curve.js";
import { clamp, formatCount, formatInteger } from "./numbers.js";
import { getIntegerParameter, updateQuery } from "./query.js";
import { refreshRegions } from "./regions.js";
import { sleep } from "./timers.js";

const PLAYBACK_MS = 8000;
const [MIN_FRAME_MS, MAX_FRAME_MS] = [250, 1000];

const [player, slider, playButton, errorMessage] = ["player", "frame", "play", "player-error"].map(getElement);
const { parameter, frameCount, history, unit } = JSON.parse(player.dataset.config);
const errorCurves = getElement("error-curves") ? ErrorCurve.createAll(getElement("error-curves").firstElementChild, history, unit) : [];
let shownFrame = Number(slider.defaultValue);
let isLoading = false;
// Identifies the running playback loop; null while paused.
let playbackToken = null;

function describeFrame(frame) {
  if (!history) return `Time ${formatInteger(frame)}: ${formatCount(frameCount - frame, "decision")} left`;
  const { episodes, steps } = history[frame];
  return `After ${formatCount(episodes, "episode")}, ${formatCount(steps, "step")}`;
}

function labelFrame(frame) {
  getElement("frame-label").textContent = describeFrame(frame);
  slider.setAttribute("aria-valuetext", describeFrame(frame));
  for (const curve of errorCurves) curve.markSnapshot(frame);
}

// The images are decoded before they replace the current ones, so that playback does not flicker.
async function showFrame(frame) {
  const images = [...player.querySelectorAll("img")];
  const newImages = images.map(({ src, alt }) => Object.assign(new Image(), { alt, src: `${src.split("?")[0]}?${parameter}=${frame}` }));
  await Promise.all(newImages.map((image) => image.decode()));
  images.forEach((image, index) => image.replaceWith(newImages[index]));
  shownFrame = frame;
  labelFrame(frame);
  if (parameter === "time" && getElement("state-table")) await refreshRegions({ time: frame });
  else updateQuery({ [parameter]: frame });
}

// The service renders each frame, so one is requested at a time and those that the slider passes are skipped.
async function followSlider() {
  if (isLoading) return;
  isLoading = true;
  try {
    while (shownFrame !== slider.valueAsNumber) await showFrame(slider.valueAsNumber);
    errorMessage.hidden = true;
  } catch {
    setPlaybackToken(null);
    slider.value = shownFrame;
    Object.assign(errorMessage, { hidden: false, textContent: "The plot could not be loaded. Move the slider to retry." });
  }
  isLoading = false;
}

function setPlaybackToken(token) {
  playbackToken = token;
  playButton.textContent = token ? "Pause" : "Play";
}

async function startPlayback() {
  const token = Symbol();
  setPlaybackToken(token);
  let frame = slider.valueAsNumber < frameCount - 1 ? slider.valueAsNumber + 1 : 0;
  for (; frame < frameCount && playbackToken === token; frame++) {
    slider.value = frame;
    await Promise.all([followSlider(), sleep(clamp(PLAYBACK_MS / frameCount, MIN_FRAME_MS, MAX_FRAME_MS))]);
  }
  if (playbackToken === token) setPlaybackToken(null);
}

playButton.addEventListener("click", () => (playbackToken ? setPlaybackToken(null) : startPlayback()));
slider.addEventListener("input", () => {
  setPlaybackToken(null);
  followSlider();
});
// The user may have moved the slider before this script loaded.
slider.value = getIntegerParameter(parameter, slider.valueAsNumber);
labelFrame(shownFrame);
followSlider();
