"""Environments whose `step` crashes the worker process or blocks."""

import os
import signal
import time

import gymnasium

ENTRIES = f"{__name__}:Crashing-v0,{__name__}:Hanging-v0"


class FaultyEnvironment(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, should_crash):
        self.should_crash = should_crash

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        if self.should_crash:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600)


gymnasium.register("Crashing-v0", FaultyEnvironment, kwargs={"should_crash": True})
gymnasium.register("Hanging-v0", FaultyEnvironment, kwargs={"should_crash": False})
