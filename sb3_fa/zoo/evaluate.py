"""The `evaluate` command."""

import argparse
import contextlib
import json
import math
import sys
from typing import Any

import gymnasium as gym
from stable_baselines3.common.save_util import load_from_pkl

from sb3_fa.algorithms import LSTD, LSTDQ
from sb3_fa.analysis import evaluate_offline, start_value_interval, uncovered_share
from sb3_fa.analysis.offline import LOGGED
from sb3_fa.data import Transitions, as_transitions
from sb3_fa.features.layout import Layout
from sb3_fa.policies.target import Agent
from sb3_fa.policies.tiles import lean_tiles
from sb3_fa.training.loading import load_agent
from sb3_fa.training.rollout import collect
from sb3_fa.zoo.flags import LOG_FLAGS, without_repeats

_MOST_JOINT_DIMENSIONS, _MOST_DIMENSIONS = 2, 512


def run(args: argparse.Namespace) -> None:
    if not (args.data or (args.model and args.env)):
        raise ValueError("Give --model with --env, or give --data.")
    policy_kwargs = _mapping(args.policy_kwargs or "{}")
    agents = {str(path): load_agent(path, args.vec_normalize) for path in args.model}
    gammas = {agent.gamma for agent in agents.values() if agent.gamma is not None}
    if args.gamma is None and len(gammas) > 1:
        raise ValueError(f"The models were trained with the discounts {sorted(gammas)}. Choose one with --gamma.")
    gamma = next(iter(gammas), 0.99) if args.gamma is None else args.gamma
    is_by_features = any(
        getattr(args, flag) is not None for flag in ("policy", "policy_kwargs", "trace_decay", "ridge")
    )
    if is_by_features and args.horizon not in (None, math.inf):
        raise ValueError("Least squares estimate the endless return. Leave out --horizon, or their flags.")
    if args.data and not is_by_features:
        return _report(args, _data(args), agents, gamma, "the policy that made the data")
    for name, agent in agents.items() or [("the policy that made the data", None)]:
        data = (
            _data(args)
            if args.data
            else collect(agent, args.env, args.n_steps, args.seed, deterministic=not args.stochastic)
        )
        if is_by_features:
            _least_squares(args, data, name, agent, gamma, policy_kwargs)
        else:
            _report(args, data, {}, gamma, name)


def _data(args: argparse.Namespace) -> Transitions:
    env = gym.make(args.env) if args.env else None
    spaces: dict[str, Any] = (
        {} if env is None else {"observation_space": env.observation_space, "action_space": env.action_space}
    )
    columns = {flag: getattr(args, flag) for flag in LOG_FLAGS if getattr(args, flag) is not None}
    if args.data.suffix != ".pkl" and (columns or ".csv" in args.data.name.lower() or args.data.suffix == ".parquet"):
        columns |= {
            flag: names[0]
            for flag, names in columns.items()
            if flag != "action_names" and len(names) == 1 and isinstance(names, list)
        }
        return Transitions.from_log(args.data, **columns, **spaces)
    if columns:
        raise ValueError(f"--{next(iter(columns))} names a column of a log, and {args.data} is a replay buffer.")
    return as_transitions(load_from_pkl(args.data) if args.data.suffix == ".pkl" else args.data).replaced(**spaces)


def _report(args: argparse.Namespace, data: Transitions, agents: dict[str, Agent], gamma: float, maker: str) -> None:
    options = {"deterministic": not args.stochastic, "progress_bar": sys.stderr.isatty()}
    report = evaluate_offline(agents, data, gamma, args.horizon, args.level, args.seed, **options)
    horizon = report["horizon"].iloc[0]
    print(f"Data: {report.attrs['n_steps']:,} steps of {report.attrs['n_episodes']:,} episodes")
    length = "with no step limit" if horizon == math.inf else f"of at most {horizon:,.0f} steps"
    print(f"Return: of an episode {length}, from the data's start states; gamma: {gamma:g}")
    for name, row in report.iterrows():
        print(f"\nPolicy: {maker if name == LOGGED else name}")
        if not row["supported"]:
            print(
                f"The data cannot tell: {row['shortfall']}.\nThe rewards allow {row['low']:.6g} to {row['high']:.6g}."
            )
            continue
        print(_line("Start value", *row[["estimate", "low", "high"]], level=args.level))
        if name != LOGGED:
            print(_line("Gain over the data", *row[["gain", "gain_low", "gain_high"]], level=args.level))


def _line(what: str, *figures: Any, level: float) -> str:
    return "{}: {:.6g} ({:.0%} interval {:.6g} to {:.6g})".format(what, figures[0], level, *figures[1:3])


def _least_squares(
    args: argparse.Namespace, data: Transitions, name: str, agent: Agent | None, gamma: float, given: dict[str, object]
) -> None:
    if agent is not None and (data.observation_space is None or "observation_space" in data.guessed):
        data = data.replaced(observation_space=agent.policy.observation_space, action_space=agent.policy.action_space)
    if data.observation_space is None:
        raise ValueError(f"{args.data} carries no spaces. Name the task with --env.")
    policy, policy_kwargs = (args.policy, {}) if args.policy else _default_features(data.observation_space)
    settings: dict[str, Any] = {
        "gamma": gamma,
        "ridge": args.ridge or 0.0,
        "policy_kwargs": policy_kwargs | given,
    }
    model: LSTD | LSTDQ
    if agent and args.data:
        model = LSTDQ(policy, target_policy=agent, target_deterministic=not args.stochastic, **settings)
    else:
        model = LSTD(policy, trace_decay=0.9 if args.trace_decay is None else args.trace_decay, **settings)
    interval = start_value_interval(model, data, args.level, seed=args.seed)

    print(f"{type(model).__name__} with {policy} on {len(data):,} steps of {interval.n_episodes:,} episodes")
    print(f"Return: of an episode with no step limit, from the data's start states; gamma: {gamma:g}")
    print(f"Policy: {name}\n{_line('Start value', *interval, level=args.level)}")
    if isinstance(model, LSTDQ):
        print(f"Share of its actions that the data never cover: {uncovered_share(model, data):.2%}")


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
