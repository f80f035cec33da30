"""The `evaluate` command."""

import argparse
import contextlib
import json

import gymnasium as gym
from stable_baselines3.common.save_util import load_from_pkl

from sb3_fa.algorithms import LSTD, LSTDQ
from sb3_fa.analysis import start_value_interval, uncovered_share
from sb3_fa.data import Transitions, as_transitions
from sb3_fa.features.layout import Layout
from sb3_fa.policies.tiles import lean_tiles
from sb3_fa.training.loading import load_agent
from sb3_fa.training.rollout import collect
from sb3_fa.zoo.flags import without_repeats

_MOST_JOINT_DIMENSIONS, _MOST_DIMENSIONS = 2, 512


def run(args: argparse.Namespace) -> None:
    if not (args.data or (args.model and args.env)):
        raise ValueError("Give --model with --env, or give --data.")
    given = _mapping(args.policy_kwargs or "{}")
    agent = load_agent(args.model, args.vec_normalize) if args.model else None
    gamma = next(g for g in (args.gamma, agent and agent.gamma, 0.99) if g is not None)
    if args.data:
        data = as_transitions(load_from_pkl(args.data)) if args.data.suffix == ".pkl" else Transitions.load(args.data)
    else:
        data = collect(agent, args.env, args.n_steps, args.seed, deterministic=not args.stochastic)
    env = gym.make(args.env) if args.env else None
    spaces = env or (data if data.observation_space is not None or agent is None else agent.policy)
    if spaces.observation_space is None:
        raise ValueError(f"{args.data} carries no spaces. Name the task with --env.")
    data.observation_space, data.action_space = spaces.observation_space, spaces.action_space

    policy, policy_kwargs = (args.policy, {}) if args.policy else _default_features(spaces.observation_space)
    policy_kwargs.update(given)
    settings = {"gamma": gamma, "ridge": args.ridge, "policy_kwargs": policy_kwargs}
    model: LSTD | LSTDQ
    if agent and args.data:
        model = LSTDQ(policy, target_policy=agent, target_deterministic=not args.stochastic, **settings)
    else:
        model = LSTD(policy, trace_decay=args.trace_decay, **settings)
    interval = start_value_interval(model, data, args.level, seed=args.seed)

    print(f"{type(model).__name__} with {policy} on {len(data):,} steps of {interval.n_episodes:,} episodes")
    print(f"Policy: {args.model or 'the one that made the data'}; gamma: {gamma:g}")
    print(f"Start value: {interval.estimate:.6g} ({args.level:.0%} interval {interval.low:.6g} to {interval.high:.6g})")
    if isinstance(model, LSTDQ):
        print(f"Share of its actions that the data never cover: {uncovered_share(model, data):.2%}")
    print("The interval covers sampling error, not the bias of the features.")


def _mapping(text: str) -> dict[str, object]:
    with contextlib.suppress(json.JSONDecodeError):
        if isinstance(given := json.loads(text, object_pairs_hook=without_repeats), dict):
            return given
    raise ValueError(f'--policy-kwargs takes a mapping in JSON, such as {{"n_tilings": 16}}, not {text}.')


def _default_features(space: gym.Space) -> tuple[str, dict[str, object]]:
    """Joint tiles are too many for more than a few dimensions, so those are tiled in pairs, or one by one."""
    layout = Layout(space)
    if layout.discrete.all():
        return "LinearPolicy", {}
    if layout.size > _MOST_DIMENSIONS:
        raise ValueError(f"There are no default features for {layout.size:,} dimensions. Choose some with --policy.")
    return "TilePolicy", {} if layout.size <= _MOST_JOINT_DIMENSIONS else lean_tiles(layout.size)
