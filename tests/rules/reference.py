"""The textbook's algorithms with dense vectors and whole episodes, replayed over a recorded run."""

import itertools

import numpy as np


def episodes_of(log):
    ends = [i + 1 for i, step in enumerate(log) if step.terminated or step.truncated]
    return [log[start:end] for start, end in itertools.pairwise([0, *ends, len(log)]) if start < end]


class Reference:
    """`gradient(s, a)` is the feature vector of a pair, shaped like the flat weights `w`.

    Each rule is a generator that yields after every step, so that several envs can take turns.
    """

    def __init__(self, gradient, w, step, n_actions, gamma, epsilon, bootstrap):
        self.gradient, self.w, self.step = gradient, w.copy(), step
        self.n_actions, self.gamma, self.epsilon, self.kind = n_actions, gamma, epsilon, bootstrap
        self.average_reward = 0.0

    def q(self, observation):
        return np.array([self.w @ self.gradient(observation, action) for action in range(self.n_actions)])

    def bootstrap(self, episode, t):
        """The estimate for the state after step t."""
        if episode[t].terminated:
            return 0.0
        q = self.q(episode[t].next_observation)
        if self.kind == "expected":
            return (1 - self.epsilon) * q.max() + self.epsilon * q.mean()
        if self.kind == "sampled" and t + 1 < len(episode):
            return q[episode[t + 1].action]
        # The action drawn after a truncation is not recorded, so sampled runs with truncations are greedy.
        return q.max()

    def n_step(self, episode, n, beta=0.0):
        for t, step in enumerate(episode):
            is_last = step.terminated or step.truncated
            due = range(max(t - n + 1, 0), t + 1) if is_last else [t - n + 1] if t >= n - 1 else []
            tail, baseline = self.bootstrap(episode, t), self.average_reward
            for tau in due:
                rewards = sum(self.gamma ** (i - tau) * (episode[i].reward - baseline) for i in range(tau, t + 1))
                x = self.gradient(episode[tau].observation, episode[tau].action)
                error = rewards + self.gamma ** (t + 1 - tau) * tail - self.w @ x
                self.w += self.step * error * x
                self.average_reward += beta * error
            yield

    def traces(self, episode, decay, kind, n_envs=1):
        z, q_old, left_at = np.zeros_like(self.w), 0.0, self.w.copy()
        for t, step in enumerate(episode):
            x = self.gradient(step.observation, step.action)
            q, q_next = self.w @ x, self.bootstrap(episode, t)
            error = step.reward + self.gamma * q_next - q
            explores = t + 1 < len(episode) and self.q(step.next_observation)[episode[t + 1].action] < q_next
            z *= self.gamma * decay
            if kind == "dutch" and t > 0 and q != left_at @ x:
                # Another env has moved this estimate, so the trace makes room for the steps of all of them.
                own = x @ (self.step * x)
                z += (1 - n_envs / (1 + (n_envs - 1) * own) * (z @ (self.step * x))) * x
                self.w += self.step * error * z
            elif kind == "dutch":
                z += (1 - z @ (self.step * x)) * x
                self.w += self.step * ((error + q - q_old) * z - (q - q_old) * x)
            else:
                z = np.where(x != 0, x, z) if kind == "replacing" else z + x
                self.w += self.step * error * z
            if self.kind == "max" and explores:
                z[:] = 0
            q_old, left_at = q_next, self.w.copy()
            yield
