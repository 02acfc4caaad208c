"""Runs one job: builds the problem, runs the algorithm, then emits and scores the tables."""

import time
from collections.abc import Callable
from functools import partial

import orjson

from service.core.arrays import Array, Json
from service.core.cache import SizedLruCache
from service.core.episodes import EpisodeBatch, Episodes
from service.core.limits import Limits
from service.core.mdp import Mdp
from service.core.problem import Problem
from service.core.progress import CancellationCheck, Progress
from service.core.simulator import Simulator
from service.datasets.offline_dataset import OfflineDataset
from service.results.outputs import EpisodeSelection, FinalArrays, Output, ResultMetadata
from service.runner import costs
from service.runner.checkpoints import Checkpointer, CheckpointStore
from service.runner.context import RunContext, Tables
from service.runner.diagnostics import diagnose_result
from service.runner.dispatch import RUN_FUNCTIONS
from service.runner.evaluation import evaluate_greedy_policy
from service.runner.monte_carlo import replay_action_sequences
from service.runner.offline import OfflineAnalysis
from service.runner.policies import resolve_policy
from service.runner.recording import OutputSink, Recorder
from service.runner.scoring import score_tables
from service.runner.snapshots import SnapshotRecorder
from service.spec.job import Spec

# The estimate includes the alias table, sparse matrices and solutions cached with each model.
BYTES_PER_OUTCOME = 64
BYTES_PER_PAIR = 48
_problem_cache = SizedLruCache(256 * 2**20)


class JobRunner:
    """Runs a resolved spec.

    Args:
        spec: The job to run.
        limits: The limits on training, recording and scoring.
        check_cancelled: Called periodically. It raises to stop the job.
        emit: Receives each output as soon as it is complete.
        checkpoint_store: Where a learner's run is saved and resumed from.
    """

    def __init__(
        self,
        spec: Spec,
        limits: Limits,
        check_cancelled: CancellationCheck,
        emit: OutputSink,
        checkpoint_store: CheckpointStore | None = None,
    ) -> None:
        hyperparameters = spec.hyperparameters
        if spec.source.is_cost:
            hyperparameters = costs.convert_hyperparameters_to_rewards(hyperparameters)
            emit = partial(_emit_as_costs, emit)
        self._spec, self._emit = spec, emit
        # The user's own trajectories are all recorded by default.
        mode = "all" if spec.predicts_from_trajectories and spec.record == "auto" else spec.record
        min_step_count = spec.hyperparameters.steps or spec.hyperparameters.episodes or 0
        self._recorder = Recorder(mode, emit, limits, min_step_count)
        learner_buffer_steps = limits.max_held_episode_steps if spec.algorithm.is_monte_carlo else 0
        self._offline: OfflineAnalysis | None = None
        if isinstance(spec.source, OfflineDataset) and not spec.predicts_from_trajectories:
            self._offline = OfflineAnalysis(spec, spec.source, check_cancelled)
        self._context = RunContext(
            problem=self._offline.problem if self._offline else _build_problem(spec),
            hyperparameters=hyperparameters,
            seed=_derive_seed(spec),
            step_limit=spec.source.step_limit,
            limits=limits,
            check_cancelled=check_cancelled,
            on_episodes=self._recorder.add_batch,
            max_buffered_steps=max(learner_buffer_steps, self._recorder.max_episode_length),
            snapshot_count=spec.snapshot_count,
            find_source_array=_get_source_arrays(spec),
        )
        # The conservative model is no ground truth. A learner's score on it only feeds warnings.
        self._has_exact_answer = hyperparameters.estimator != "conservative"
        self._snapshots = SnapshotRecorder(
            self._context, spec.algorithm.tables, emit, self._has_exact_answer
        )
        self._checkpointer = Checkpointer(
            self._context, {**self._recorder.parts, "snapshots": self._snapshots}, checkpoint_store
        )

    @property
    def progress(self) -> Progress:
        return self._context.progress

    def run(self) -> dict[str, Json]:
        """Emit every output, and return the job's `result` object."""
        context = self._context
        default_hooks = context.on_snapshot, context.on_chunk, context.on_training_start
        context.on_snapshot = self._snapshots.add_snapshot
        context.on_chunk = self._checkpointer.save_if_due
        context.on_training_start = self._checkpointer.start_training
        try:
            return self._compute_result()
        finally:
            # These hooks form reference cycles, which would keep the job's arrays in memory.
            context.on_snapshot, context.on_chunk, context.on_training_start = default_hooks

    def emit_partial_tables(self) -> None:
        """After an interruption, emit what a learner has learned, for `start_from` to continue."""
        if tables := self._checkpointer.build_tables():
            self._emit_tables(tables, EpisodeSelection(), [])

    def _compute_result(self) -> dict[str, Json]:
        spec, context, summaries = self._spec, self._context, self._recorder.summaries
        start_time = time.perf_counter()
        if spec.predicts_from_trajectories:
            context.episodes = self._load_episodes()
            self._recorder.add_batch(EpisodeBatch.from_episodes(context.episodes))
        elif self._offline:
            context.policy = self._offline.policy
        elif spec.policy:
            context.policy = resolve_policy(spec.policy, context.problem)
        if spec.behavior_policy:
            context.behavior_policy = resolve_policy(spec.behavior_policy, context.problem)
        tables = RUN_FUNCTIONS[spec.algorithm.name](context)
        elapsed_seconds = time.perf_counter() - start_time - self._snapshots.elapsed_seconds
        elapsed_seconds += self._checkpointer.resumed_seconds
        if self._offline:
            tables["action_counts"] = self._offline.action_counts
            context.result_fields["estimate"] = self._offline.estimate_values(tables)
        self._emit_tables(tables, self._recorder.close(), self._snapshots.close())
        if isinstance(context.problem.dynamics, Simulator) and "policy" in tables:
            context.result_fields["evaluation"] = evaluate_greedy_policy(
                context, tables["policy"], elapsed_seconds
            )

        is_planner, is_score_shown = spec.algorithm.kind == "planning", self._has_exact_answer
        score = None
        if isinstance(context.problem.dynamics, Mdp) and (is_score_shown or not is_planner):
            score = score_tables(context, tables, elapsed_seconds, planned=is_planner)
        warnings = context.warnings | dict(diagnose_result(spec, context, tables, summaries, score))
        result = {
            "tables": spec.table_names,
            "episodes": summaries.episode_count,
            "steps": max(summaries.step_count, context.progress.steps),
            "updates": context.progress.updates,
            "seconds": round(elapsed_seconds, 6),
            "mean_reward_last_100": summaries.mean_recent_reward,
            "warnings": [{"code": code, "message": message} for code, message in warnings.items()],
        }
        if spec.hyperparameters.exploring_starts:
            result["exploring_episodes"] = context.progress.episodes - summaries.episode_count
        result |= context.result_fields | ({"exact": score} if score and is_score_shown else {})
        return costs.convert_result_to_costs(result) if spec.source.is_cost else result

    def _load_episodes(self) -> Episodes:
        """Return the dataset's episodes, or those produced by replaying the action sequences."""
        if isinstance(self._spec.source, OfflineDataset):
            return self._spec.source.episodes
        assert self._spec.trajectories is not None
        sequences = self._spec.trajectories.value
        return replay_action_sequences(self._context, sequences.lengths, sequences.actions)

    def _emit_tables(
        self, tables: Tables, selection: EpisodeSelection, snapshot_names: list[str]
    ) -> None:
        """Emit the metadata and `tables`. `snapshot_names` are the arrays emitted earlier."""
        spec = self._spec
        source_name = "a log" if isinstance(spec.source, OfflineDataset) else spec.source.id
        self._emit(
            ResultMetadata(
                spec.name or f"{spec.algorithm.name} on {source_name}",
                spec.algorithm.name,
                spec.hyperparameters.to_json(),
                [*tables, *snapshot_names],
                selection,
                self._context.problem.space,
                snapshot_count=spec.snapshot_count,
            )
        )
        self._emit(FinalArrays(tables))


def _emit_as_costs(emit: OutputSink, output: Output) -> None:
    emit(costs.convert_output_to_costs(output))


def _derive_seed(spec: Spec) -> int:
    """Offset the seed on a warm start, so that the source job's episodes are not sampled again."""
    source_visit_count = spec.start_from.visits if spec.start_from else None
    return spec.seed + ((source_visit_count or 0) << 64)


def _get_source_arrays(spec: Spec) -> Callable[[str], Array | None]:
    """Return the lookup of the arrays to start from. Prediction that inherits logs needs none."""
    job = spec.start_from
    is_prediction_on_log = spec.predicts_from_trajectories and isinstance(
        spec.source, OfflineDataset
    )
    if job is None or (is_prediction_on_log and job.lists_all_its_data):
        return lambda name: None
    return job.find_array


def _build_problem(spec: Spec) -> Problem:
    source = spec.source
    if isinstance(source, OfflineDataset):
        return Problem(source.space, None)
    # The episode loop applies the step limit, so it is not part of the cache key.
    options = source.to_json()
    del options["max_episode_steps"]
    return _problem_cache.get_or_compute(orjson.dumps(options), source.build, _estimate_bytes)


def _estimate_bytes(problem: Problem) -> int:
    outcome_count = problem.dynamics.n_outcomes if isinstance(problem.dynamics, Mdp) else 0
    return BYTES_PER_OUTCOME * outcome_count + BYTES_PER_PAIR * problem.space.n_pairs
