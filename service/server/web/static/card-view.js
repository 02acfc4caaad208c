// Renders a trajectory as one card per step, for environments without a map.

import { createHtml } from "./dom.js";
import { clamp, formatInteger, formatNumber } from "./numbers.js";

// On a narrow viewport, the sticky controls would cover more than 6 cards.
const CARD_COUNT = matchMedia("(max-width: 40rem)").matches ? 6 : 12;

export class CardView {
  constructor(container) {
    this.list = createHtml("ol", { class: "step-cards" });
    container.append(this.list);
  }

  renderFrame(frame) {
    const start = clamp(frame.stepIndex - (frame.stepIndex % CARD_COUNT), 0, frame.episode.length + 1 - CARD_COUNT);
    this.list.replaceChildren(...frame.sliceSteps(start, start + CARD_COUNT).map((step) => createCard(frame, step)));
  }
}

function createCard(frame, step) {
  const isReached = frame.isBackward || step.index <= frame.stepIndex;
  const finalLabel = frame.episode.truncated ? "truncated" : "terminal";
  const transitionText = step.isExecuted ? `${step.action} → ${formatNumber(step.reward)}`.trim() : "";
  const card = createHtml(
    "li",
    { class: isReached ? "reached" : "", "aria-current": step.index === frame.stepIndex },
    createHtml("small", {}, step.isFinal ? finalLabel : `step ${formatInteger(step.index + 1)}`),
    createHtml("span", { class: "user-text" }, frame.episode.formatState(step.state)),
    createHtml("small", { class: "user-text" }, transitionText),
    createHtml("b", {}, step.hasReturn ? formatNumber(step.return) : ""),
  );
  if (step.hasReturn) Object.assign(card.style, frame.getReturnColors(step.return));
  return card;
}
