"""Scoring an Atari agent by the protocol of the DQN papers."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from sb3_fa.envs.atari_games import SIDE
from sb3_fa.envs.atari_ids import game_spec, noted_preprocessing
from sb3_fa.errors import check_count, check_names, check_number
from sb3_fa.policies import AtariLinearPolicy
from sb3_fa.policies.normalizing import observation_normalizer
from sb3_fa.policies.target import Agent
from sb3_fa.training.games import make_game

type Baselines = Mapping[str, tuple[float, float]]
#: The scores of random and of human play in Mnih et al. (2013).
BASELINES = {
    "BeamRider": (354, 7456),
    "Breakout": (1.2, 31),
    "Enduro": (0, 368),
    "Pong": (-20.4, -3),
    "Qbert": (157, 18900),
    "Seaquest": (110, 28010),
    "SpaceInvaders": (179, 3690),
}
_MOST_ENVS, _N_ACTIONS = 10, 18


def human_normalized(game: str, score: float, baselines: Baselines = BASELINES) -> float:
    """The score on a scale from 0 for random play to 1 for human play."""
    check_names("game", [game], baselines)
    random, human = baselines[game]
    return (score - random) / (human - random)


class AtariScores(NamedTuple):
    """What `evaluate_atari` gives."""

    game: str
    #: The true score of each whole game.
    scores: np.ndarray
    mean: float
    #: Of the mean, over these games of one agent. NaN for a single game.
    standard_error: float
    #: The mean, from 0 for random to 1 for human play. None for a game with no baselines.
    human_normalized: float | None


def evaluate_atari(
    model: BaseAlgorithm | BasePolicy | Agent | None,
    env_id: str,
    n_episodes: int = 30,
    *,
    epsilon: float = 0.05,
    noop_max: int = 30,
    max_frames: int = 18_000,
    seed: int = 0,
    baselines: Baselines = BASELINES,
    **env_kwargs: object,
) -> AtariScores:
    """Play whole games with unclipped rewards, in a new env of the kind that the model reads.

    :param model: an SB3 model or policy, ours or another's, or what `load_agent` gives. None acts at random.
    :param env_id: the game, with its id's sticky actions.
    :param epsilon: the share of actions that are random. The others are greedy.
    :param noop_max: the most idle frames at the start of a game.
    :param max_frames: a game ends after this many frames. The default is five minutes.
    :param seed: seeds the games and the random actions. The model's own generators are left alone.
    :param baselines: the random and the human score, by game.
    :param env_kwargs: for the env, such as `frame_skip`. By default a model that learnt on one of our envs gets its
        settings, and any other network those of SB3's `AtariWrapper`.
    """
    n_episodes, seed = check_count("n_episodes", n_episodes), check_count("seed", seed, low=0)
    epsilon = check_number("epsilon", epsilon, 0, 1)
    if observation_normalizer(model):
        raise ValueError("The model was trained under `VecNormalize`, and this protocol shows the frames as they are.")
    policy: Any = getattr(model, "policy", model)
    if policy is not None and not hasattr(policy, "predict"):
        raise ValueError(f"`model` must be a model or a policy, not {model!r}. `load_agent` opens a checkpoint.")
    settings = {"noop_max": noop_max, "max_num_frames_per_episode": check_count("max_frames", max_frames)}
    env = _env_for(policy, env_id, n_episodes, {**settings, **env_kwargs})
    try:
        env.seed(seed * _MOST_ENVS)
        player: Any = _Player(_fitted_to(env, policy), env.action_space, epsilon, np.random.default_rng(seed))
        scores = np.array(evaluate_policy(player, env, n_episodes, return_episode_rewards=True)[0], dtype=np.float64)
    finally:
        env.close()
    game, mean = game_name(env_id), float(scores.mean())
    error = float(scores.std(ddof=1)) / math.sqrt(n_episodes) if n_episodes > 1 else math.nan
    normalized = human_normalized(game, mean, baselines) if game in baselines else None
    return AtariScores(game, scores, mean, error, normalized)


def game_name(env_id: str) -> str:
    """Such as "SpaceInvaders", for any of its ids."""
    return re.sub("(?:^|_)(.)", lambda match: match[1].upper(), game_spec(env_id).kwargs["game"])


def _env_for(policy: BasePolicy | None, env_id: str, n_episodes: int, given: dict[str, Any]) -> VecEnv:
    whole_games = {"terminal_on_life_loss": False, "clip_reward": False}
    if policy is None:
        return make_game(env_id, **{**whole_games, **given})
    space, has_every_action = policy.observation_space, policy.action_space == spaces.Discrete(_N_ACTIONS)
    settings = {**noted_preprocessing(space, env_id), "full_action_space": has_every_action}
    if isinstance(policy, AtariLinearPolicy):
        if "frame_skip" not in settings | given:
            raise ValueError("The model learnt on an env of your own, and does not know its `frame_skip`. Give that.")
        return make_game(env_id, **{**settings, "features": policy.kind, **given})
    if space.shape is None or space.shape[1:] != (SIDE, SIDE):
        raise ValueError(f"The model reads {space}. It needs stacked 84×84 frames, or AtariLinearPolicy.")
    # A network is faster on a batch. With equal shares, no env plays on for long after its last game.
    n_envs = max(n for n in range(1, _MOST_ENVS + 1) if n_episodes % n == 0)
    return make_game(env_id, **{"n_envs": n_envs, "n_stack": space.shape[0], **settings, **whole_games, **given})


def _fitted_to(env: VecEnv, policy: BasePolicy | None) -> BasePolicy | None:
    if isinstance(policy, AtariLinearPolicy) and policy.observation_space != env.observation_space:
        policy = policy.reading(env.observation_space)
    ours = env.observation_space, env.action_space
    if policy is not None and (policy.observation_space, policy.action_space) != ours:
        raise ValueError(
            f"The model is for {policy.observation_space} and {policy.action_space}, but the game gives {ours[0]} and "
            f"{ours[1]}. It must be trained on this game."
        )
    return policy


class _Player(NamedTuple):
    """ε-greedy, with a draw for each env."""

    policy: BasePolicy | None
    action_space: Any
    epsilon: float
    rng: np.random.Generator

    def predict(self, observations: np.ndarray, **kwargs: Any) -> tuple[np.ndarray, Any]:
        random = self.rng.integers(self.action_space.n, size=len(observations))
        if self.policy is None:
            return random, None
        greedy, state = self.policy.predict(observations, **kwargs)
        return np.where(self.rng.random(len(random)) < self.epsilon, random, greedy), state
