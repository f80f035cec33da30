"""DQN's steps in the env: exploring, checking what comes back, and storing it."""

import operator
from abc import abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import GymEnv, RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import should_collect_more_steps
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.data.transitions import map_parts, parts_of, space_parts
from sb3_fa.features.layout import Layout
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.scaling import note_steps, scaling_modules
from sb3_fa.replay import ArrayReplayBuffer
from sb3_fa.replay.originals import original_observations, original_rewards, with_finals
from sb3_fa.rng import uniforms
from sb3_fa.rules.actors import act_on_rows
from sb3_fa.step import FINAL, NOW
from sb3_fa.training.deep.networks import Networks, is_finite
from sb3_fa.training.games import built_if_atari, game_as_before
from sb3_fa.training.interrupts import Interrupts
from sb3_fa.training.masks import MaskReader
from sb3_fa.training.schedules import falling
from sb3_fa.training.setup import Store
from sb3_fa.training.steppers import LastStep
from sb3_fa.training.wrapping import normalized_keys, vec_env_for


class Acting(Networks):
    """Keeps SB3's order of events and its hooks, so that callbacks and subclasses see what they do there."""

    exploration_steps: int | None
    _rng: np.ndarray
    _interrupts: Interrupts
    _store: Store
    _masks: MaskReader | None = None
    _has_own_predict = False
    #: False for a trained model, which follows its own policy while its buffer fills again.
    _starts_at_random = True
    #: The vector steps of the rollout under way.
    _steps_since_training = 0
    _is_scaled = False
    _last_obs: Any
    replay_buffer: Any
    _allowed: np.ndarray

    @staticmethod
    def _wrap_env(env: GymEnv | str, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return vec_env_for(built_if_atari(env), verbose, monitor_wrapper)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        super().set_env(game_as_before(env, self.observation_space, self.n_envs), force_reset)

    def _start_acting(self, env: VecEnv) -> None:
        self._cached_pair = self._masks = None
        self._allowed.fill(True)
        self._is_scaled = bool(scaling_modules(self.policy))
        self._has_own_predict = type(self).predict is not Networks.predict or not self._acts_on_values
        parts = parts_of(space_parts(self.observation_space)).items()
        self._discrete_parts = [(key, Layout(part)) for key, part in parts if not isinstance(part, spaces.Box)]
        self._check_step(self._last_obs, np.zeros(env.num_envs), [])
        self._last_obs = map_parts(np.array, self._last_obs)
        if (normalizer := self._vec_normalize_env) not in (None, env):
            self._last_original_obs = original_observations(normalizer, self._last_obs, normalizer.get_original_obs())
        if env.has_attr("action_masks"):
            self._masks = MaskReader(env, self._actions, self._allowed)
            self._masks.read([], [])
            self.replay_buffer.keep_masks()
        self._match_normalization()

    def _match_normalization(self) -> None:
        if self._features is not None and self._n_calls == self._n_updates == 0:
            self.policy.forget_bounds(normalized_keys(self._vec_normalize_env))

    @property
    def _is_warming_up(self) -> bool:
        """Whether linear features are still waiting for their ranges."""
        return self._features is not None and not self._features.ranges.is_warm

    def _follow_ranges(self, policy: FeaturePolicy, observations: VecEnvObs) -> None:
        if (timesteps_left := policy.timesteps_until_review(self.n_envs)) is not None:
            policy.ranges.see(policy.layout.rows_of(observations))
            policy.ranges.n_seen += self.n_envs
            if timesteps_left <= self.n_envs and policy.review_ranges():
                self._move_with_ranges()

    def _move_with_ranges(self) -> None:
        self.q_net_target.load_state_dict(self.policy.state_dict())
        self._store.forget_features()

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        is_random = (self._starts_at_random and self.num_timesteps < learning_starts) or self._is_warming_up
        if self._has_own_predict and not is_random:
            masks: dict[str, Any] = (
                {} if self._masks is None else {"action_masks": np.array(self._masks.given, dtype=bool)}
            )
            actions = self.predict(self._last_obs, deterministic=False, **masks)[0]
            return actions, self._as_stored(actions)
        epsilon = 1.0 if is_random else self.exploration_rate
        if not isinstance(self.replay_buffer, ArrayReplayBuffer):
            # Such a buffer draws from the global generator. Exploring from it too makes the whole run SB3's own.
            if is_random or np.random.rand() < epsilon:
                return super()._sample_action(self.num_timesteps + 1, action_noise, n_envs)
            epsilon = 0.0
        if (pair := self._cached_pair) is not None and pair.agent is not None and pair.looks_current:
            indices = pair.agent.act(self._last_obs, epsilon)
        else:
            allowed, draws, indices = self._allowed[NOW], uniforms(self._rng, self.n_envs), np.empty(self.n_envs, int)
            q = allowed if max(draws.tolist()) < epsilon else self._evaluate(self._last_obs)
            act_on_rows(q.astype(np.float64).reshape(allowed.shape), allowed, float(epsilon), draws, indices)
        actions = self._actions.at(indices)
        return actions, indices.copy() if self._actions.is_joint else actions

    def _as_stored(self, actions: np.ndarray) -> np.ndarray:
        return self._actions.indices_of(actions) if self._actions.is_joint else actions

    def _check_step(self, observations: VecEnvObs, rewards: np.ndarray, infos: list[dict]) -> None:
        finals = {env: info["terminal_observation"] for env, info in enumerate(infos) if "terminal_observation" in info}
        if (
            is_finite(rewards)
            and not self._fault(observations)
            and not (finals and any(map(self._fault, finals.values())))
        ):
            return
        self._last_obs = None  # the next `learn` resets the env
        for env, reward in enumerate(rewards):
            where = f"at timestep {self.num_timesteps}, in env {env},"
            if not np.isfinite(reward):
                raise ValueError(f"The reward {where} is NaN or infinite.")
            now = map_parts(operator.itemgetter(env), observations)
            for fault in filter(None, map(self._fault, [now, finals.get(env, now)])):
                raise ValueError(f"The observation {where} is {fault}.")

    def _fault(self, observations: Any) -> str | None:
        """What is wrong with one observation or a batch, if anything."""
        if not is_finite(observations):
            return "NaN or infinite"
        for key, layout in self._discrete_parts:
            rows = np.array(observations if key is None else observations[key], np.float64).reshape(-1, layout.size)
            if fault := layout.fault(rows):
                return f"invalid: {fault[1]}"
        return None

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: Any,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        """As in SB3, but a step is stored even if a callback or Ctrl-C stops the run there."""
        assert env.num_envs == 1 or train_freq.unit == TrainFrequencyUnit.STEP, (
            "You must use only one env when doing episodic training."
        )
        first_episode, continue_training = self._episode_num, True
        callback.on_rollout_start()
        while continue_training and should_collect_more_steps(
            train_freq, self._steps_since_training, num_collected_episodes := self._episode_num - first_episode
        ):
            self._interrupts.hold()
            if (last_step := self._take_steps(env, train_freq, log_interval)) is None:
                actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
                new_obs, rewards, dones, infos = env.step(actions)
                self.num_timesteps += env.num_envs
            else:
                actions, buffer_actions = last_step["actions"], self._as_stored(last_step["actions"])
                new_obs, rewards = last_step["new_obs"], last_step["rewards"]
                dones, infos = last_step["dones"], last_step["infos"]
            self._check_step(new_obs, rewards, infos)
            num_collected_steps = self._steps_since_training = self._steps_since_training + 1
            if self._masks is not None and last_step is None:
                self._masks.read([i for i, info in enumerate(infos) if info.get("TimeLimit.truncated")], infos)
            callback.update_locals(locals())
            try:
                self._interrupts.release()
                continue_training = callback.on_step()
            finally:
                self._interrupts.hold()
                self._finish_step(replay_buffer, buffer_actions, new_obs, rewards, dones, infos, log_interval)
            self._interrupts.release()
        n_timesteps = self._steps_since_training * env.num_envs
        if continue_training:
            self._steps_since_training = 0
            callback.on_rollout_end()
        return RolloutReturn(n_timesteps, self._episode_num - first_episode, continue_training)

    @abstractmethod
    def _take_steps(self, env: VecEnv, train_freq: TrainFreq, log_interval: int | None) -> LastStep | None:
        """Run ahead in compiled code, if that is possible, up to a step that is yet to be checked and stored."""

    def _finish_step(
        self, buffer: Any, actions: Any, new_obs: Any, rewards: Any, dones: Any, infos: Any, log_interval: int | None
    ) -> None:
        self._update_info_buffer(infos, dones)
        self._store_transition(buffer, actions, new_obs, rewards, dones, infos)
        if self._masks is not None:
            buffer.keep_masks()[buffer.pos - 1] = np.where(dones[:, None], self._allowed[FINAL], self._allowed[NOW])
        if self._features is not None:
            self._follow_ranges(self._features, new_obs)
        elif self._is_scaled:
            note_steps(self.policy, self._layout.rows_of(new_obs), rewards)
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        self._on_step()
        for _ in range(sum(dones.tolist())):
            self._episode_num += 1
            if log_interval is not None and self._episode_num % log_interval == 0:
                self.dump_logs()

    def _store_transition(
        self, replay_buffer: Any, buffer_action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any
    ) -> None:
        # SB3's own knows no Tuple, and no wrapper around `VecNormalize`.
        normalizer, next_obs = self._vec_normalize_env, new_obs
        if any(dones.tolist()):
            next_obs = with_finals(new_obs, dones, infos)
        # A VecEnv may overwrite its arrays on the next step.
        kept = map_parts(np.array, new_obs)
        if normalizer is None:
            replay_buffer.add(self._last_obs, next_obs, buffer_action, reward, dones, infos)
            self._last_original_obs, self._last_obs = self._last_obs, kept
            return
        now = inputs = normalizer.get_original_obs()
        if normalizer is self.env:
            reward = normalizer.get_original_reward()
        else:
            now, reward = original_observations(normalizer, new_obs, inputs), original_rewards(normalizer, reward)
        next_obs = now if next_obs is new_obs else original_observations(normalizer, next_obs, inputs)
        replay_buffer.add(self._last_original_obs, next_obs, buffer_action, reward, dones, infos)
        self._last_original_obs, self._last_obs = now, kept

    def _exploration_at(self, progress_remaining: float) -> float:
        if self.exploration_steps is None and self.exploration_fraction:
            return self.exploration_schedule(progress_remaining)
        ends = self.exploration_initial_eps, self.exploration_final_eps
        return falling(*ends, self.num_timesteps, self.exploration_steps or 0)
