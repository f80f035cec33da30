"""Compiled twins of Gymnasium's classic control tasks. Their parameters are read from Gymnasium's own env."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv, MountainCarEnv
from gymnasium.spaces import flatdim

from sb3_fa.envs.compiled_env import Dynamics
from sb3_fa.jit import jit_helper, jit_methods
from sb3_fa.rng import uniform


@jit_helper
def _between(low: float, high: float, rng: np.ndarray) -> float:
    return low + (high - low) * uniform(rng)


@jit_helper
def _clipped(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@jit_methods
class MountainCar(NamedTuple):
    """Moore's (1990) car in a valley. The state is its position and velocity."""

    min_position: float
    max_position: float
    max_speed: float
    goal_position: float
    goal_velocity: float
    force: float
    gravity: float

    def reset(self, state: np.ndarray, rng: np.ndarray) -> None:
        state[0], state[1] = _between(-0.6, -0.4, rng), 0.0

    def step(self, state: np.ndarray, action: int, rng: np.ndarray) -> tuple[float, bool]:
        push = (action - 1) * self.force - self.gravity * math.cos(3 * state[0])
        speed = _clipped(state[1] + push, self.max_speed)
        x = state[0] + speed
        if self.min_position < x < min(self.goal_position, self.max_position):
            state[0], state[1] = x, speed
            return -1.0, False
        state[0] = min(max(x, self.min_position), self.max_position)
        state[1] = max(speed, 0.0) if x <= self.min_position else speed
        return -1.0, state[0] >= self.goal_position and state[1] >= self.goal_velocity

    def observe(self, state: np.ndarray, observation: np.ndarray) -> None:
        observation[0], observation[1] = state[0], state[1]


@jit_methods
class CartPole(NamedTuple):
    """Barto, Sutton and Anderson's (1983) pole. The state is the cart's place and speed, the pole's angle and spin."""

    gravity: float
    masspole: float
    total_mass: float
    length: float
    polemass_length: float
    force_mag: float
    tau: float
    x_threshold: float
    theta_threshold_radians: float
    is_explicit_euler: bool
    rewards_only_falls: bool

    def reset(self, state: np.ndarray, rng: np.ndarray) -> None:
        for i in range(4):
            state[i] = _between(-0.05, 0.05, rng)

    def step(self, state: np.ndarray, action: int, rng: np.ndarray) -> tuple[float, bool]:
        speed, spin = state[1], state[3]
        cos, sin = math.cos(state[2]), math.sin(state[2])
        drive = ((2 * action - 1) * self.force_mag + self.polemass_length * (spin * spin) * sin) / self.total_mass
        inertia = self.length * (4 / 3 - self.masspole * (cos * cos) / self.total_mass)
        spin_rate = (self.gravity * sin - cos * drive) / inertia
        state[1] += self.tau * (drive - self.polemass_length * spin_rate * cos / self.total_mass)
        state[3] += self.tau * spin_rate
        state[0] += self.tau * (speed if self.is_explicit_euler else state[1])
        state[2] += self.tau * (spin if self.is_explicit_euler else state[3])
        has_fallen = abs(state[0]) > self.x_threshold or abs(state[2]) > self.theta_threshold_radians
        if self.rewards_only_falls:
            return -1.0 if has_fallen else 0.0, has_fallen
        return 1.0, has_fallen

    def observe(self, state: np.ndarray, observation: np.ndarray) -> None:
        for i in range(4):
            observation[i] = state[i]


_Quad = tuple[float, float, float, float]


@jit_helper
def _moved(point: _Quad, rate: _Quad, time: float) -> _Quad:
    return point[0] + time * rate[0], point[1] + time * rate[1], point[2] + time * rate[2], point[3] + time * rate[3]


@jit_helper
def _wrapped(angle: float) -> float:
    return angle - 2 * math.pi * np.rint(angle / (2 * math.pi))


@jit_methods
class Acrobot(NamedTuple):
    """Sutton's (1996) two-link pendulum. The state is the two joint angles, then their speeds."""

    dt: float
    LINK_LENGTH_1: float
    LINK_MASS_1: float
    LINK_MASS_2: float
    LINK_COM_POS_1: float
    LINK_COM_POS_2: float
    LINK_MOI: float
    MAX_VEL_1: float
    MAX_VEL_2: float
    torque_noise_max: float
    torques: np.ndarray
    follows_book: bool

    def reset(self, state: np.ndarray, rng: np.ndarray) -> None:
        for i in range(4):
            state[i] = np.float32(_between(-0.1, 0.1, rng))

    def rates(self, point: _Quad, torque: float) -> _Quad:
        """The equations of motion: the time derivative of the state."""
        shoulder, elbow, shoulder_speed, elbow_speed = point
        coupling = self.LINK_MASS_2 * self.LINK_LENGTH_1 * self.LINK_COM_POS_2
        cos, sin = coupling * math.cos(elbow), coupling * math.sin(elbow)
        outer_inertia = self.LINK_MASS_2 * self.LINK_COM_POS_2**2 + self.LINK_MOI
        inner_inertia = self.LINK_MASS_1 * self.LINK_COM_POS_1**2 + self.LINK_MASS_2 * self.LINK_LENGTH_1**2
        total_inertia = inner_inertia + self.LINK_MOI + outer_inertia + 2 * cos
        shared_inertia = outer_inertia + cos
        inner_moment = self.LINK_MASS_1 * self.LINK_COM_POS_1 + self.LINK_MASS_2 * self.LINK_LENGTH_1
        elbow_load = 9.8 * self.LINK_MASS_2 * self.LINK_COM_POS_2 * math.sin(shoulder + elbow)
        shoulder_load = 9.8 * inner_moment * math.sin(shoulder) + elbow_load
        shoulder_load -= sin * elbow_speed * (elbow_speed + 2 * shoulder_speed)
        if self.follows_book:
            elbow_load += sin * shoulder_speed**2
        share = shared_inertia / total_inertia
        elbow_rate = (torque + share * shoulder_load - elbow_load) / (outer_inertia - share * shared_inertia)
        return shoulder_speed, elbow_speed, -(shared_inertia * elbow_rate + shoulder_load) / total_inertia, elbow_rate

    def step(self, state: np.ndarray, action: int, rng: np.ndarray) -> tuple[float, bool]:
        torque = self.torques[action]
        if self.torque_noise_max > 0:
            torque += _between(-self.torque_noise_max, self.torque_noise_max, rng)
        # One step of the classical Runge-Kutta method.
        start = end = probe = (state[0], state[1], state[2], state[3])
        for weight, reach in ((1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1.0), (1 / 6, 0.0)):
            rate = self.rates(probe, torque)
            end, probe = _moved(end, rate, weight * self.dt), _moved(start, rate, reach * self.dt)
        state[0], state[1] = _wrapped(end[0]), _wrapped(end[1])
        state[2], state[3] = _clipped(end[2], self.MAX_VEL_1), _clipped(end[3], self.MAX_VEL_2)
        is_high_enough = -math.cos(state[0]) - math.cos(state[0] + state[1]) > 1.0
        return 0.0 if is_high_enough else -1.0, is_high_enough

    def observe(self, state: np.ndarray, observation: np.ndarray) -> None:
        for joint in range(2):
            observation[2 * joint], observation[2 * joint + 1] = math.cos(state[joint]), math.sin(state[joint])
            observation[4 + joint] = state[2 + joint]


def _copy_of(env: object, twin: Any, **others: object) -> Dynamics:
    return twin(**{name: float(getattr(env, name)) for name in twin._fields if name not in others}, **others)


def _cart_pole(env: CartPoleEnv) -> Dynamics:
    is_euler = env.kinematics_integrator == "euler"
    return _copy_of(env, CartPole, is_explicit_euler=is_euler, rewards_only_falls=bool(env._sutton_barto_reward))


def _acrobot(env: AcrobotEnv) -> Dynamics:
    torques = np.array(env.AVAIL_TORQUE, dtype=np.float64).reshape(flatdim(env.action_space))
    return _copy_of(env, Acrobot, torques=torques, follows_book=env.book_or_nips != "nips")


#: For each of Gymnasium's classes: the size of its state, and how to get its dynamics.
TWINS: dict[type, tuple[int, Callable[[Any], Dynamics]]] = {
    MountainCarEnv: (2, lambda env: _copy_of(env, MountainCar)),
    CartPoleEnv: (4, _cart_pole),
    AcrobotEnv: (4, _acrobot),
}
