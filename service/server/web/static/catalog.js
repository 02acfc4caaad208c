// Builds a spec from an environment and an algorithm that the user selects from the service's catalog.

import { fetchJson } from "./api.js";
import { createHtml, getElement } from "./dom.js";

const DEFAULT_ALGORITHM = "q_learning";
const SNAPSHOT_COUNT = 20;
// The snapshots of a job share the size limit of one table.
const MAX_SNAPSHOT_STATE_ACTIONS = 100_000;
// The options of the environments that have no default configuration.
const REQUIRED_OPTIONS = {
  MDP: {
    start: "working",
    transitions: [
      { state: "working", action: "run", next_state: "working", probability: 0.9, reward: 10 },
      { state: "working", action: "run", next_state: "broken", probability: 0.1, reward: 10 },
      { state: "broken", action: "wait", next_state: "broken", probability: 1, reward: 0 },
      { state: "broken", action: "repair", next_state: "working", probability: 1, reward: -20 },
    ],
  },
};

function buildSpec({ id, axes = [], actions = [] }, algorithm) {
  const stateActionCount = axes.reduce((count, axis) => count * axis.size, actions.length);
  const hasSnapshots = algorithm.kind !== "planning" && stateActionCount <= MAX_SNAPSHOT_STATE_ACTIONS;
  const spec = { environment: { id, ...REQUIRED_OPTIONS[id] }, algorithm: algorithm.name, hyperparameters: {} };
  return hasSnapshots ? { ...spec, snapshots: SNAPSHOT_COUNT } : spec;
}

function createHelp(description, listName, fields) {
  const summary = description?.split("\n\n")[0] ?? "";
  return createHtml("p", {}, `${summary} `, createHtml("small", {}, `${listName}: ${Object.keys(fields).join(", ")}`));
}

// Calls `onSelect` with a valid spec whenever the selection changes.
export async function initializeCatalog(onSelect) {
  const [environmentSelect, algorithmSelect] = [getElement("environment"), getElement("algorithm")];
  const lists = await Promise.all([fetchJson("/v1/environments"), fetchJson("/v1/algorithms")]);
  const [environments, algorithms] = lists.map((list) => list.items);
  environmentSelect.append(...environments.map(({ id }) => new Option(id)));
  for (const kind of new Set(algorithms.map((algorithm) => algorithm.kind))) {
    const options = algorithms.filter((algorithm) => algorithm.kind === kind).map(({ name }) => new Option(name));
    algorithmSelect.append(createHtml("optgroup", { label: kind }, ...options));
  }
  algorithmSelect.value = DEFAULT_ALGORITHM;

  function applySelection() {
    environmentSelect.value ||= environments[0].id;
    const environment = environments.find(({ id }) => id === environmentSelect.value);
    // A planner requires a transition table, which a simulator lacks.
    const planners = algorithmSelect.querySelector('[label="planning"]');
    planners.disabled = Boolean(environment.live);
    if (planners.disabled && planners.contains(algorithmSelect.selectedOptions[0])) algorithmSelect.value = DEFAULT_ALGORITHM;
    const algorithm = algorithms.find(({ name }) => name === algorithmSelect.value);
    getElement("catalog-help").replaceChildren(
      createHelp(environment.description, "Options", environment.options.properties),
      createHelp(algorithm.description, "Hyperparameters", algorithm.hyperparameters),
    );
    onSelect(buildSpec(environment, algorithm));
  }
  environmentSelect.addEventListener("change", applySelection);
  algorithmSelect.addEventListener("change", applySelection);
}
