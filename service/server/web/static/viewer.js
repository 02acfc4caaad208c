// Playback controls of the episode viewer. One slider position covers both passes: the forward pass
// replays the steps, and the backward pass computes their returns.

import { fetchText } from "./api.js";
import { CardView } from "./card-view.js";
import { getElement } from "./dom.js";
import { Episode } from "./episode.js";
import { MapView } from "./map-view.js";
import { clamp } from "./numbers.js";
import { getIntegerParameter, updateQuery } from "./query.js";
import { renderStepDetails } from "./step-details.js";
import { sleep } from "./timers.js";

const FORWARD_STEP_MS = 260;
const BACKWARD_STEP_MS = 620;
const PAUSE_BETWEEN_PASSES_MS = 1400;
const MIN_FRAME_MS = 40;
const RETRY_DELAY_MS = 2000;

const viewer = getElement("viewer");
const slider = getElement("position");
const playButton = getElement("play");
const errorMessage = getElement("viewer-error");
const episode = new Episode(JSON.parse(viewer.dataset.config));
const [forwardEndPosition, maxPosition] = [episode.length, 2 * episode.length];
let viewPromise = null;
let retryTimer;
let position = 0;
// Identifies the running playback loop; null while paused. A loop exits when its token is replaced.
let playbackToken = null;

async function createTrajectoryView() {
  if (!episode.mapUrl) return new CardView(getElement("trajectory"));
  const mapText = await fetchText(episode.mapUrl);
  return new MapView(getElement("trajectory"), mapText.split("\n"));
}

function getTrajectoryView() {
  viewPromise ??= createTrajectoryView().catch((error) => {
    viewPromise = null;
    throw error;
  });
  return viewPromise;
}

async function setPosition(requestedPosition) {
  const targetPosition = (position = clamp(requestedPosition, 0, maxPosition));
  slider.value = targetPosition;
  updateQuery({ position: targetPosition || "" });
  clearTimeout(retryTimer);
  try {
    const [view, frame] = await Promise.all([getTrajectoryView(), episode.loadFrame(targetPosition)]);
    if (targetPosition !== position) return;
    view.renderFrame(frame);
    renderStepDetails(frame);
    slider.setAttribute("aria-valuetext", getElement("step-summary").textContent);
    viewer.dataset.phase = frame.isBackward ? "backward" : "forward";
    errorMessage.hidden = true;
  } catch (error) {
    if (targetPosition !== position) return;
    setPlaybackToken(null);
    Object.assign(errorMessage, { hidden: false, textContent: `${error.message} Retrying…` });
    retryTimer = setTimeout(() => setPosition(position), RETRY_DELAY_MS);
  }
}

function setPlaybackToken(token) {
  playbackToken = token;
  playButton.textContent = token ? "Pause" : "Play";
  // Playback updates the text faster than a screen reader can announce it.
  getElement("step-details").setAttribute("aria-live", token ? "off" : "polite");
}

async function startPlayback(startPosition) {
  const token = Symbol();
  setPlaybackToken(token);
  await setPosition(startPosition);
  while (playbackToken === token && position < maxPosition) {
    const stepMs = (position < forwardEndPosition ? FORWARD_STEP_MS : BACKWARD_STEP_MS) / getElement("speed").value;
    const isBetweenPasses = position === forwardEndPosition && startPosition !== forwardEndPosition;
    const delayMs = isBetweenPasses ? PAUSE_BETWEEN_PASSES_MS : Math.max(stepMs, MIN_FRAME_MS);
    await sleep(delayMs);
    const nextPosition = position + Math.max(Math.round(MIN_FRAME_MS / stepMs), 1);
    if (playbackToken === token) {
      await setPosition(position < forwardEndPosition ? Math.min(nextPosition, forwardEndPosition) : nextPosition);
    }
  }
  if (playbackToken === token) setPlaybackToken(null);
}

function pauseAtPosition(requestedPosition) {
  setPlaybackToken(null);
  setPosition(requestedPosition);
}

const togglePlayback = () => (playbackToken ? setPlaybackToken(null) : startPlayback(position < maxPosition ? position : 0));
const showPreviousFrame = () => pauseAtPosition(position - 1);
const showNextFrame = () => pauseAtPosition(position + 1);
const startBackwardPass = () => startPlayback(forwardEndPosition);
const KEY_BINDINGS = { ArrowLeft: showPreviousFrame, ArrowRight: showNextFrame, p: togglePlayback, w: startBackwardPass };

playButton.addEventListener("click", togglePlayback);
getElement("previous").addEventListener("click", showPreviousFrame);
getElement("next").addEventListener("click", showNextFrame);
getElement("compute-returns").addEventListener("click", startBackwardPass);
slider.addEventListener("input", () => pauseAtPosition(slider.valueAsNumber));
document.addEventListener("keydown", (event) => {
  const hasModifier = event.altKey || event.ctrlKey || event.metaKey;
  if (hasModifier || event.target.matches("select") || !Object.hasOwn(KEY_BINDINGS, event.key)) return;
  event.preventDefault();
  KEY_BINDINGS[event.key]();
});
// The user may have moved the slider before this script loaded.
setPosition(slider.valueAsNumber || getIntegerParameter("position", 0));
