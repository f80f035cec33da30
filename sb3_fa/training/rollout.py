"""Running a policy only to write its steps down."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_fa.data import Transitions
from sb3_fa.data.steps import Steps
from sb3_fa.data.transitions import map_parts
from sb3_fa.errors import check_count, check_flag, check_memory
from sb3_fa.features.actions import Actions
from sb3_fa.features.layout import Layout
from sb3_fa.policies.base import NO_RANGES
from sb3_fa.policies.target import FixedPolicy, fixed_policy
from sb3_fa.rng import rng_state
from sb3_fa.rules.learner import new_controls
from sb3_fa.rules.recording import NotingActor
from sb3_fa.step import Step
from sb3_fa.training.games import game_as_before
from sb3_fa.training.interrupts import Interrupts
from sb3_fa.training.pacing import NEVER
from sb3_fa.training.recording import new_tapes, recording_learner, taped_steps
from sb3_fa.training.roles import Roles
from sb3_fa.training.steppers import Progress, make_stepper
from sb3_fa.training.wrapping import normalized_keys, vec_env_for


def collect(
    policy: object, env: GymEnv | str, n_steps: int, seed: int | None = None, *, deterministic: bool = True
) -> Transitions:
    """Reset the env and run a policy on it. With several envs, each one's steps come in turn.

    The data hold the env's action masks, and each action's probability unless the policy is a function.

    :param policy: any form that `target_policy` takes. None acts uniformly at random.
    :param env: a Gymnasium id, an env or a VecEnv.
    :param n_steps: the number of transitions.
    :param seed: seeds the env and the policy's draws.
    :param deterministic: whether a model acts greedily.
    """
    n_steps, deterministic = check_count("n_steps", n_steps), check_flag("deterministic", deterministic)
    env = vec_env_for(game_as_before(env, getattr(getattr(policy, "policy", policy), "observation_space", None)))
    choices = Actions(env.action_space, needs_values=False)
    if isinstance(env.action_space, spaces.Box) and not env.action_space.is_bounded():
        raise ValueError(f"Continuous actions need finite bounds, which {env.action_space} lacks.")
    layout, n_envs, normalizer = Layout(env.observation_space), env.num_envs, unwrap_vec_normalize(env)
    row_bytes = sum(part.space.dtype.itemsize * math.prod(part.space.shape) for part in layout.parts)
    check_memory(f"Collecting {n_steps:,} steps", n_steps * 2 * (2 * row_bytes + 18), "Lower `n_steps`.")
    shown_by = normalizer if normalized_keys(normalizer) else None
    followed = fixed_policy("policy", policy, deterministic, layout, choices, shown_by)
    if seed is not None:
        env.seed((seed := check_count("seed", seed, low=0)) * n_envs)
    roles = Roles(env, followed.choices, rng_state(np.random.SeedSequence(seed).spawn(1)[0]))

    # The last vector step may go beyond the count.
    lengths = (n_steps + np.arange(n_envs)[::-1]) // n_envs
    blocks: list[list[tuple]] = [[] for _ in lengths]
    for first, streams, masks in rollout(followed, roles, int(lengths[0])):
        for number, (tape, steps, length) in enumerate(zip(blocks, streams, lengths, strict=True)):
            before, after, actions, rewards, terminated, ends, chances = steps.rows(0, length - first)
            if followed.is_discrete:
                actions = roles.actions.at(actions[:, 0].astype(np.int64))
            seen = layout.unflatten(before), actions, rewards.copy(), layout.unflatten(after)
            now, final = masks[:, number, : len(ends) + 1]
            then = np.where(ends[:, None], final[1:], now[1:]) | terminated[:, None]
            tape.append((*seen, terminated, ends & ~terminated, chances.copy(), now[:-1].copy(), then))
    columns = zip(*(block for tape in blocks for block in tape), strict=True)
    fields = [map_parts(lambda *arrays: np.concatenate(arrays), *column) for column in columns]
    cuts = np.cumsum(lengths)[:-1] - 1
    cuts = cuts[cuts < n_steps - 1]
    fields[5][cuts] = ~fields[4][cuts]
    extras = {"probabilities": fields[6]} if followed.knows_probabilities else {}
    extras |= {"action_masks": fields[7], "next_action_masks": fields[8]} if fields[7].size else {}
    return Transitions(*fields[:6], **extras, observation_space=env.observation_space, action_space=env.action_space)


def rollout(policy: FixedPolicy, roles: Roles, n_steps: int) -> Iterator[tuple[int, list[Steps], np.ndarray]]:
    """Reset the env, and take `n_steps` vector steps. Yields each block's start, each env's steps, and their masks.

    Those are views. The steps' ratios are their probabilities, and the masks are a `NotingActor`'s.
    """
    env, layout, progress = roles.env, policy.layout, Progress()
    tapes, step = new_tapes(layout, env.num_envs, n_steps), Step.zeros(env.num_envs, layout.size)
    capacity = tapes.rewards.shape[1]
    actor: Any = roles.follow(policy)
    masks = np.ones((2, env.num_envs, capacity + 1, roles.actions.n * (roles.is_masked and policy.is_discrete)), bool)
    actor = NotingActor(actor, tapes.lengths, masks) if policy.is_discrete else actor
    learner = recording_learner(tapes, roles, actor, step, layout, new_controls(), NO_RANGES)
    observations, roles.chosen = env.reset(), []
    stepper = make_stepper(roles, layout, learner, step)
    stepper.start(observations, 0)
    for first in range(0, n_steps, capacity):
        while n_left := min(capacity, n_steps - first) - int(tapes.lengths[0]):
            stepper.run(progress, n_left, NEVER, Interrupts())
            progress.infos.clear()
        streams = taped_steps(tapes)
        if roles.chosen:
            chosen = np.stack(roles.chosen, axis=1)
            streams = [steps._replace(actions=actions) for steps, actions in zip(streams, chosen, strict=True)]
        yield first, streams, masks
        masks[:, :, 0] = masks[:, :, -1]
        tapes.lengths[:], roles.chosen = 0, []
