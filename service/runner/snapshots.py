"""Saves a job's tables during training, and scores each snapshot against the exact solution."""

import time

import numpy as np

from service.algorithms.planning.policies import to_action_probabilities
from service.algorithms.planning.tables import aggregate_by_observation
from service.core.arrays import FloatArray
from service.core.bundle import ArrayBundle
from service.core.mdp import Mdp
from service.results.history import HISTORY_ARRAY_NAME
from service.results.outputs import NamedArray, get_snapshot_array_name
from service.runner.context import RunContext, Tables
from service.runner.recording import OutputSink
from service.runner.scoring import JOB_POLICY, MIN_TIMEOUT_SECONDS, OPTIMAL_POLICY, ExactEvaluator
from service.runner.value_error import compute_rms_error


class SnapshotRecorder:
    """Receives the tables at each snapshot of a run.

    Args:
        context: The job's context.
        table_names: The tables to save.
        emit: Receives each saved table, and the history.
        has_exact_answer: False if the job's model is only an estimate to learn from.

    Attributes:
        elapsed_seconds: The time spent on snapshots, which is not training time.
    """

    def __init__(
        self,
        context: RunContext,
        table_names: tuple[str, ...],
        emit: OutputSink,
        has_exact_answer: bool,
    ) -> None:
        self._context, self._table_names, self._emit = context, table_names, emit
        model = context.problem.dynamics
        self._is_scored = (
            has_exact_answer
            and isinstance(model, Mdp)
            and model.n_outcomes <= context.limits.max_exact_outcomes
        )
        self._policy: FloatArray | None = None
        self._policy_values: FloatArray | None = None
        self._rows: list[tuple[int, int, float | None, float | None]] = []
        self._array_names: list[str] = []
        self.elapsed_seconds = 0.0

    def add_snapshot(self, tables: Tables) -> None:
        """Emit and score `tables`, the state of the run at `context.progress`."""
        start_time, progress = time.perf_counter(), self._context.progress
        for name in self._table_names:
            self._array_names.append(get_snapshot_array_name(name, len(self._rows)))
            self._emit(NamedArray(self._array_names[-1], tables[name].copy()))
        rms_error, gap = self._score_tables(tables) if self._is_scored else (None, None)
        self._rows.append((progress.episodes, progress.steps, rms_error, gap))
        self.elapsed_seconds += time.perf_counter() - start_time

    def close(self) -> list[str]:
        """Emit the history, if there are snapshots, and return the names of all emitted arrays."""
        if not self._rows:
            return []
        self._emit(NamedArray(HISTORY_ARRAY_NAME, np.array(self._rows, np.float64)))
        return [*self._array_names, HISTORY_ARRAY_NAME]

    def export_state(self) -> ArrayBundle:
        """Return everything that `restore_state` needs to continue from here."""
        metadata = {"count": len(self._rows), "rows": self._rows, "names": self._array_names}
        return ArrayBundle({}, metadata | {"seconds": self.elapsed_seconds})

    def restore_state(self, state: ArrayBundle) -> None:
        self._rows, self._array_names = state.metadata["rows"], state.metadata["names"]
        self.elapsed_seconds = state.metadata["seconds"]

    def _score_tables(self, tables: Tables) -> tuple[float | None, float | None]:
        """Return the RMS error of the values and the gap of the policy."""
        context, is_control = self._context, "policy" in tables
        policy = context.policy
        if is_control:
            policy = to_action_probabilities(tables["policy"], context.problem.action_mask)
        if policy is None:
            return None, None
        evaluator = ExactEvaluator(context, MIN_TIMEOUT_SECONDS)
        if self._policy is None or not np.array_equal(policy, self._policy):
            self._policy = policy
            self._policy_values = evaluator.compute_policy_values(policy, self._policy_values)
        optimal_values = evaluator.compute_optimal_values()
        # One timeout ends the scoring, which would otherwise repeat it for every snapshot.
        self._is_scored = time.monotonic() < evaluator.deadline

        rms_error = gap = None
        reference = optimal_values if is_control else self._policy_values
        if reference is not None:
            reference = aggregate_by_observation(evaluator.model, policy, reference)
            rms_error = compute_rms_error(context, tables["values"], reference)
        optimal_value = evaluator.compute_start_value(OPTIMAL_POLICY, optimal_values)
        policy_value = evaluator.compute_start_value(JOB_POLICY, self._policy_values)
        if optimal_value is not None and policy_value is not None:
            gap = evaluator.compute_gap(optimal_value, policy_value)
        return rms_error, gap
