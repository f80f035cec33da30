"""The linear agents against the emulator alone, which is given the same actions in a new game."""

import functools
import time
from typing import Any

import gymnasium as gym

from benchmarks.atari import GAMES, env_id
from benchmarks.timing import Jobs, figures, megabytes, repeating
from sb3_fa import Sarsa, make_atari_linear_env

_WARM_STEPS, _TIMED_STEPS = 2000, 3000
_AGENTS = {
    "Basic": {"features": "basic"},
    "RAM": {"features": "ram"},
    "RAM, with its background": {"features": "ram", "remove_background": False},
    "BASS": {"features": "bass"},
    "Blob-PROST": {"features": "blob-prost"},
}


def new_agent(env: Any, policy_kwargs: dict[str, Any]) -> Sarsa:
    settings: Any = {"gamma": 0.98, "trace_decay": 0.9, "exploration_steps": 0, "exploration_final_eps": 0.01}
    return Sarsa("AtariLinearPolicy", env, policy_kwargs=policy_kwargs, seed=0, **settings)


def share_of_emulator(game: str, policy_kwargs: dict[str, Any], n_steps: int = _TIMED_STEPS) -> float:
    env, actions, times = make_atari_linear_env(env_id(game), policy_kwargs["features"]), [], []

    def note(action: Any) -> Any:
        actions.append(action)
        times.append(time.perf_counter())
        return action

    new_agent(gym.wrappers.TransformAction(env, note, None), policy_kwargs).learn(_WARM_STEPS + n_steps + 1)
    env.reset(seed=0)
    start = time.perf_counter()
    emulate(env.unwrapped.ale, actions[-n_steps:])
    return (time.perf_counter() - start) / (times[-1] - times[-n_steps - 1])


def emulate(ale: Any, actions: list[int]) -> None:
    codes = ale.getMinimalActionSet()
    for action in actions:
        for _ in range(5):
            ale.act(codes[action])
        if ale.game_over():
            ale.reset_game()


def agent_and_emulator(game: str, features: str, n_steps: int = 600) -> Jobs:
    agent = new_agent(env_id(game), {"features": features}).learn(_WARM_STEPS)
    ale = make_atari_linear_env(env_id(game), features).unwrapped.ale
    learning = repeating(lambda: agent.learn(n_steps, reset_num_timesteps=False), 1, n_steps)
    return learning, repeating(lambda: emulate(ale, [1] * n_steps), 1, n_steps)


def print_peak_memory(game: str) -> None:
    new_agent(env_id(game), _AGENTS["Blob-PROST"]).learn(5000)
    print(megabytes())


def atari_linear() -> None:
    print("\n### Linear Atari agents, as a share of the emulator's own rate\n")
    print(f"| Features | {' | '.join(GAMES)} |\n|---|{'--:|' * len(GAMES)}")
    for name, policy_kwargs in _AGENTS.items():
        n_steps = _TIMED_STEPS if name in ("Basic", "RAM", "Blob-PROST") else 500
        shares = map(functools.partial(share_of_emulator, policy_kwargs=policy_kwargs, n_steps=n_steps), GAMES)
        print(f"| {name} | {' | '.join(f'{share:.0%}' for share in shares)} |", flush=True)
    code = "from benchmarks.atari.speed import print_peak_memory; print_peak_memory({!r})"
    print(f"| Blob-PROST's memory, GB | {' | '.join(f'{figures(code.format(g))[0] / 1000:.1f}' for g in GAMES)} |")


SECTIONS = [atari_linear]
