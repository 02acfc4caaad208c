// The visits to each state over a whole episode, as of one playback frame. A summary has the `state`, the
// `lastReward` of the forward pass, and the `returnCount`, `returnSum` and `latestReturn` of the backward pass.

const getKey = (state) => JSON.stringify(state);

export class VisitIndex {
  // Converts the service's totals for the steps before and after the loaded ones to summaries by key.
  static parseOuterVisits({ before = [], after = [] }) {
    const indexSummaries = (summaries) => new Map(summaries.map((summary) => [getKey(summary.state), summary]));
    return {
      before: indexSummaries(before.map(([state, lastReward]) => ({ state, lastReward, returnCount: 0, returnSum: 0 }))),
      after: indexSummaries(after.map(([state, returnCount, latestReturn, returnSum]) => ({ state, returnCount, latestReturn, returnSum }))),
    };
  }

  constructor({ before, after }, loadedSteps, isBackward) {
    const [loaded, later] = [new Map(), isBackward ? after : new Map()];
    for (const step of loadedSteps.filter(({ isExecuted }) => isExecuted).reverse()) {
      const key = getKey(step.state);
      if (!loaded.has(key)) loaded.set(key, { state: step.state, lastReward: step.reward, returnCount: 0, returnSum: 0, ...later.get(key) });
      if (!step.hasReturn) continue;
      const summary = loaded.get(key);
      summary.returnCount += 1;
      summary.returnSum += step.return;
      summary.latestReturn = step.return;
    }
    // In ascending order of precedence.
    this.layers = [before, later, loaded];
  }

  // Returns undefined if `state` has not been visited.
  getSummary(state) {
    const key = getKey(state);
    return this.layers.reduce((summary, layer) => layer.get(key) ?? summary, undefined);
  }

  // A state may occur several times, and its last summary applies.
  *iterateSummaries() {
    for (const layer of this.layers) yield* layer.values();
  }
}
