// The viewer's data model: an episode whose steps are fetched in pages, and one playback frame of it.

import { fetchJson } from "./api.js";
import { clamp, formatNumber } from "./numbers.js";
import { VisitIndex } from "./visits.js";

const PAGE_SIZE = 2000;
// The color scale spans the returns within this many steps of the current step, so that
// neighboring returns remain distinguishable in a long episode.
const COLOR_SCALE_RADIUS = 200;

// Returns the promise in `cache` for `pageIndex`, or else of `load()`. A rejected promise is evicted.
function getOrLoad(cache, pageIndex, load) {
  if (!cache.has(pageIndex)) {
    cache.set(pageIndex, load());
    cache.get(pageIndex).catch(() => cache.delete(pageIndex));
  }
  return cache.get(pageIndex);
}

export class Episode {
  // Page index -> promise of the API response.
  #pageCache = new Map();
  // Page index -> promise of the visits outside that page and its neighbors.
  #outerVisitCache = new Map();

  // `viewerConfig` has stepsUrl, visitsUrl, mapUrl, length, truncated, gamma, axes, colorRamp,
  // rewardName and unusedReturnsNote.
  constructor(viewerConfig) {
    Object.assign(this, viewerConfig);
  }

  #fetchPage(pageIndex) {
    return getOrLoad(this.#pageCache, pageIndex, () => fetchJson(`${this.stepsUrl}?cursor=${pageIndex * PAGE_SIZE}&limit=${PAGE_SIZE}`));
  }

  async #fetchOuterVisits(start, stop) {
    const hasOuterSteps = start > 0 || stop < this.length;
    return VisitIndex.parseOuterVisits(hasOuterSteps ? await fetchJson(`${this.visitsUrl}?start=${start}&stop=${stop}`) : {});
  }

  // `position` is in [0, length] for the forward pass and in (length, 2 * length] for the backward pass.
  async loadFrame(position) {
    const isBackward = position > this.length;
    const stepIndex = isBackward ? 2 * this.length - position : position;
    const currentPageIndex = Math.floor(stepIndex / PAGE_SIZE);
    const pageIndices = [currentPageIndex - 1, currentPageIndex, currentPageIndex + 1].filter(
      (pageIndex) => pageIndex === 0 || (pageIndex > 0 && pageIndex * PAGE_SIZE < this.length),
    );
    const [start, stop] = [pageIndices[0] * PAGE_SIZE, (pageIndices.at(-1) + 1) * PAGE_SIZE];
    const [outerVisits, ...pages] = await Promise.all([
      getOrLoad(this.#outerVisitCache, currentPageIndex, () => this.#fetchOuterVisits(start, stop)),
      ...pageIndices.map((pageIndex) => this.#fetchPage(pageIndex)),
    ]);
    for (const cache of [this.#pageCache, this.#outerVisitCache]) {
      for (const pageIndex of cache.keys()) {
        if (Math.abs(pageIndex - currentPageIndex) > 2) cache.delete(pageIndex);
      }
    }
    return new Frame(this, stepIndex, isBackward, start, pages, outerVisits);
  }

  formatState(state) {
    if (state === null) return "the final state";
    if (!this.axes) return Array.isArray(state) ? state.join(", ") : String(state);
    if (this.mapUrl) return `(${state.join(", ")})`;
    const components = this.axes.map(({ name, labels, first: firstCoordinate }, axis) => {
      const label = labels?.[state[axis] - firstCoordinate] ?? state[axis];
      return `${name.replaceAll("_", " ")}\u00a0${typeof label === "number" ? formatNumber(label, 2) : label}`;
    });
    return components.join(", ");
  }
}

// The loaded steps around `stepIndex`. A step `isExecuted` once the forward pass has taken its action,
// and `hasReturn` once the backward pass has reached it.
class Frame {
  minReturn = Infinity;
  maxReturn = -Infinity;

  constructor(episode, stepIndex, isBackward, startIndex, pages, outerVisits) {
    const { action_names: actionNames, final_state: finalState, truncation_penalty: truncationPenalty } = pages[0];
    Object.assign(this, { episode, stepIndex, isBackward, truncationPenalty });

    this.steps = pages.flatMap(({ steps }) => steps).map((step, offset) => ({
      ...step,
      index: startIndex + offset,
      action: String((episode.axes ? actionNames[step.action] : step.action) ?? ""),
      isExecuted: isBackward || startIndex + offset < stepIndex,
      hasReturn: isBackward && startIndex + offset >= stepIndex,
    }));
    this.visits = new VisitIndex(outerVisits, this.steps, isBackward);
    const nearbySteps = this.sliceSteps(stepIndex - COLOR_SCALE_RADIUS, stepIndex + COLOR_SCALE_RADIUS);
    this.extendColorScale(nearbySteps.map((step) => step.return));
    if (startIndex + this.steps.length === episode.length) {
      // The final state is represented as one more step, without an action or a reward.
      this.steps.push({ state: finalState, action: "", return: truncationPenalty ?? 0, index: episode.length, isFinal: true });
    }
  }

  getStep(index) {
    return this.steps[index - this.steps[0].index];
  }

  get currentStep() {
    return this.getStep(this.stepIndex);
  }

  // Returns the loaded steps whose index is in [start, end).
  sliceSteps(start, end) {
    const startIndex = this.steps[0].index;
    return this.steps.slice(Math.max(start - startIndex, 0), end - startIndex);
  }

  extendColorScale(returns) {
    [this.minReturn, this.maxReturn] = [Math.min(this.minReturn, ...returns), Math.max(this.maxReturn, ...returns)];
  }

  // Returns the CSS `background` and text `color` for `returnValue`.
  getReturnColors(returnValue) {
    const { colorRamp } = this.episode;
    const returnRange = this.maxReturn - this.minReturn;
    const fraction = returnRange > 0 ? (returnValue - this.minReturn) / returnRange : 0.5;
    return colorRamp[Math.round(clamp(fraction, 0, 1) * (colorRamp.length - 1))];
  }
}
