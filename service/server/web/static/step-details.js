// Renders the details of the current step: its description, the return equation and the step table.

import { createHtml, getElement } from "./dom.js";
import { clamp, formatInteger, formatNumber } from "./numbers.js";

const TABLE_ROW_COUNT = 7;

// Returns [summary, explanation] for a frame of the forward pass.
function describeForwardStep(frame) {
  const { episode, stepIndex, currentStep, truncationPenalty } = frame;
  const stateText = episode.formatState(currentStep.state);
  if (stepIndex === 0) {
    return [`The episode starts at ${stateText}.`, `A return is the discounted sum of all subsequent ${episode.rewardName}s, so it is unknown until the episode ends.`];
  }
  const { action, reward } = frame.getStep(stepIndex - 1);
  const stepLabel = `Step ${formatInteger(stepIndex)} of ${formatInteger(episode.length)}`;
  const summary = `${stepLabel}: ${action || "the transition"} gives ${episode.rewardName} ${formatNumber(reward)} and leads to ${stateText}.`;
  if (!currentStep.isFinal) return [summary, `The forward pass only records states and ${episode.rewardName}s.`];
  if (truncationPenalty !== undefined) {
    return [summary, `The episode was truncated, so the backward pass starts from the truncation penalty, ${formatNumber(truncationPenalty)}.`];
  }
  if (episode.truncated) return [summary, `The episode was truncated, so the returns omit all ${episode.rewardName}s after this step.`];
  return [summary, "The return of a terminal state is 0. The backward pass starts here."];
}

// Returns [summary, explanation] for a frame of the backward pass.
function describeBackwardStep(frame) {
  const { episode, stepIndex, currentStep } = frame;
  const summary = `Return of step ${formatInteger(stepIndex + 1)}, at ${episode.formatState(currentStep.state)}.`;
  const { returnCount, returnSum } = frame.visits.getSummary(currentStep.state);
  if (stepIndex === 0) {
    const usage = episode.unusedReturnsNote ?? "Monte Carlo estimates a state's value as its mean return over many episodes.";
    return [summary, `All returns are computed. ${usage}`];
  }
  if (returnCount > 1) {
    const usage = episode.unusedReturnsNote ?? "Every-visit Monte Carlo uses all; first-visit uses only the earliest.";
    return [summary, `This state has ${formatInteger(returnCount)} returns (mean ${formatNumber(returnSum / returnCount)}). ${usage}`];
  }
  return [summary, `A step's return is its ${episode.rewardName} plus the discounted return of the next step.`];
}

function renderEquation(frame) {
  const { isBackward, currentStep, stepIndex } = frame;
  const nextStep = frame.getStep(stepIndex + 1);
  const terms = { return: currentStep.return, reward: currentStep.reward, "next-return": nextStep?.return };
  for (const [name, value] of Object.entries(terms)) {
    getElement(`equation-${name}`).textContent = isBackward ? formatNumber(value) : "?";
  }
  getElement("equation").classList.toggle("unknown", !isBackward);
  applyReturnColors(getElement("equation-return"), frame, currentStep);
  applyReturnColors(getElement("equation-next-return"), frame, nextStep);
}

function applyReturnColors(element, frame, step) {
  Object.assign(element.style, step?.hasReturn ? frame.getReturnColors(step.return) : { background: "", color: "" });
  return element;
}

function renderStepTable(frame) {
  const { episode, stepIndex } = frame;
  const start = clamp(stepIndex - (TABLE_ROW_COUNT >> 1), 0, episode.length + 1 - TABLE_ROW_COUNT);
  const rows = frame.sliceSteps(start, start + TABLE_ROW_COUNT).map((step) => {
    const isReached = frame.isBackward || step.index <= stepIndex;
    const isReturnVisible = step.hasReturn || (step.isFinal && isReached);
    const returnCell = createHtml("td", { class: "number" }, isReturnVisible ? formatNumber(step.return) : "");
    return createHtml(
      "tr",
      { "aria-current": step.index === stepIndex },
      createHtml("td", { class: "number muted" }, step.isFinal ? "final" : formatInteger(step.index + 1)),
      createHtml("td", {}, isReached ? episode.formatState(step.state) : ""),
      createHtml("td", {}, step.isExecuted ? step.action : ""),
      createHtml("td", { class: "number" }, step.isExecuted ? formatNumber(step.reward) : ""),
      applyReturnColors(returnCell, frame, step),
    );
  });
  getElement("step-rows").replaceChildren(...rows);
}

export function renderStepDetails(frame) {
  const [summary, explanation] = frame.isBackward ? describeBackwardStep(frame) : describeForwardStep(frame);
  getElement("step-summary").textContent = summary;
  getElement("step-explanation").textContent = explanation;
  renderEquation(frame);
  if (frame.episode.mapUrl) renderStepTable(frame);
}
