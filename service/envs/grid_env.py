"""A Gymnasium environment that samples from the model of a map."""

from typing import Any

import gymnasium

from service.core.arrays import Array, FloatArray
from service.envs.base import EnvironmentConfig

STEPS_PER_CELL = 200
"""The default step limit of an episode, per cell of the map."""


class GridEnv(gymnasium.Env[Any, Any]):
    """Observations are (row, col).

    Args:
        config: Provides the model and the step limit.
        characters: The ASCII code that `render` shows for each cell, with shape (rows, cols).
        render_mode: "ansi" or None.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}

    def __init__(
        self, config: EnvironmentConfig, characters: Array, render_mode: str | None
    ) -> None:
        self._model = config.build().model
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Tuple(
            map(gymnasium.spaces.Discrete, characters.shape)
        )
        self.action_space = gymnasium.spaces.Discrete(self._model.n_actions)
        self.layout = [bytes(row).decode() for row in characters]
        self._step_limit = config.step_limit
        [self._start_states] = self._model.start.nonzero()
        self._state, self._step_count = int(self._start_states[0]), 0

    @property
    def position(self) -> tuple[int, int]:
        return divmod(self._state, len(self.layout[0]))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[tuple[int, int], dict[str, Any]]:
        super().reset(seed=seed)
        start_index = self._sample_index(self._model.start[self._start_states])
        self._state, self._step_count = int(self._start_states[start_index]), 0
        return self.position, {}

    def step(self, action: int) -> tuple[tuple[int, int], float, bool, bool, dict[str, Any]]:
        model = self._model
        if not 0 <= action < model.n_actions:
            raise gymnasium.error.InvalidAction(
                f"Expected an action from 0 to {model.n_actions - 1}; got {action}."
            )
        row = self._state * model.n_actions + int(action)
        start, stop = model.row_offsets[row : row + 2].tolist()
        reward, terminated = 0.0, True
        if start < stop:
            outcome = start + self._sample_index(model.probability[start:stop])
            self._state = int(model.next_state[outcome])
            reward, terminated = float(model.reward[outcome]), bool(model.terminated[outcome])
        self._step_count += 1
        return self.position, reward, terminated, self._step_count >= self._step_limit, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        row, col = self.position
        lines = self.layout.copy()
        lines[row] = f"{lines[row][:col]}@{lines[row][col + 1 :]}"
        return "\n".join(lines) + "\n"

    def _sample_index(self, probabilities: FloatArray) -> int:
        if len(probabilities) == 1:
            return 0
        return int(self.np_random.choice(len(probabilities), p=probabilities))
