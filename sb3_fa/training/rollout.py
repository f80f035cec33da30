"""Gathering a data set by running a policy."""

import math
from typing import Any

import numpy as np

from sb3_fa.data import Transitions
from sb3_fa.data.steps import Steps
from sb3_fa.data.transitions import map_parts
from sb3_fa.errors import check_count, check_memory
from sb3_fa.rules.learner import SAMPLED
from sb3_fa.training.games import game_as_before
from sb3_fa.training.offline import PredictionAlgorithm
from sb3_fa.training.recording import RecordingRun
from sb3_fa.training.roles import Roles
from sb3_fa.training.run import Method

# A model must have features. These are the cheapest, and need no warm-up.
_ONE_TILE = {"n_tilings": 1, "n_tiles": 1, "low": 0, "high": 1}


def collect(policy: Any, env: Any, n_steps: int, seed: int | None = None, *, deterministic: bool = True) -> Transitions:
    """Reset the env and run a policy on it. With several envs, each one's steps come in turn.

    :param policy: any form that `target_policy` takes. None acts uniformly at random.
    :param env: a Gymnasium id, an env or a VecEnv.
    :param n_steps: the number of transitions.
    :param seed: seeds the env and the policy's draws.
    :param deterministic: whether a model acts greedily.
    """
    n_steps = check_count("n_steps", n_steps)
    env = game_as_before(env, getattr(getattr(policy, "policy", policy), "observation_space", None))
    settings = {"target_policy": policy, "target_deterministic": deterministic, "policy_kwargs": _ONE_TILE}
    collector = _Collector("TilePolicy", env, seed=seed, **settings)
    row_bytes = sum(part.space.dtype.itemsize * math.prod(part.space.shape) for part in collector.policy.layout.parts)
    check_memory(f"Collecting {n_steps:,} steps", n_steps * 2 * (2 * row_bytes + 18), "Lower `n_steps`.")
    return collector.learn(n_steps, log_interval=None).transitions(n_steps)


class _Collector(PredictionAlgorithm):
    def _new_run(self) -> RecordingRun:
        self._tapes: list[list[tuple[Any, ...]]] = [[] for _ in range(self.n_envs)]
        self._chosen: list[np.ndarray] = []
        return RecordingRun(self)

    def _refuse_unused(self, **arguments: Any) -> None:
        """`collect` gives every option, whatever the form of the policy."""

    def _method(self) -> Method:
        return Method(SAMPLED, self.gamma)

    def _new_actor(self, roles: Roles) -> Any:
        actor, choose = super()._new_actor(roles), roles.chooser
        if choose is not None:

            def choose_and_note(rows: np.ndarray) -> np.ndarray:
                self._chosen.append(choose(rows))
                return self._chosen[-1].copy()

            roles.chooser = choose_and_note
        return actor

    def _absorb(self, streams: list[Steps]) -> list[int]:
        unflatten = self.policy.layout.unflatten
        for tape, steps in zip(self._tapes, streams, strict=False):
            actions = self.policy.env_actions(steps.actions[:, 0])
            seen = unflatten(steps.observations), actions, steps.rewards, unflatten(steps.next_observations)
            tape.append((*seen, steps.terminated, steps.ends & ~steps.terminated))
        return [steps.size for steps in streams]

    def transitions(self, n_steps: int) -> Transitions:
        self._run.hand_over(is_last=False)  # type: ignore[attr-defined]
        # The last vector step may have gone beyond the count.
        lengths = (n_steps + np.arange(self.n_envs)[::-1]) // self.n_envs
        is_wanted = (np.arange(self.num_timesteps // self.n_envs) < lengths[:, None]).ravel()
        blocks = zip(*(block for tape in self._tapes for block in tape), strict=True)
        fields = [map_parts(lambda *arrays: np.concatenate(arrays)[is_wanted], *field) for field in blocks]
        if self._chosen:
            fields[1] = np.concatenate(np.stack(self._chosen, axis=1))[is_wanted]
        cuts = np.cumsum(lengths)[:-1] - 1
        cuts = cuts[cuts < n_steps - 1]
        fields[5][cuts] = ~fields[4][cuts]
        return Transitions(*fields, observation_space=self.observation_space, action_space=self.action_space)
