"""Small random envs, of the operations in which Numba and Python most easily part."""

import random
import runpy

TEMPLATE = """
import collections, dataclasses, math
import gymnasium as gym
import numpy as np

TABLE = {{0: 1.5, 1: -2.0, 2: 0.25}}

@dataclasses.dataclass
class Job:
    size: float
    due: int

class Generated(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (12,), np.float64)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.i, self.x, self.mixed = 0, -3, 0.5, 0
        self.floats, self.ints = np.array([0.1, -2.5, 3], np.float32), np.array([4, -7, 1], np.{int_type})
        self.items, self.recent = [1, 2, 3], collections.deque([0.5], maxlen=3)
        self.jobs, self.counts = [Job(1.0, 2)], collections.defaultdict(int)
        self.counts[1] = 2
        return self.observe(), {{}}

    def observe(self):
        sums = sum(self.items), sum(self.recent), sum(k * job.size + job.due for k, job in enumerate(self.jobs))
        counts = len(self.counts), sum(self.counts.values())
        return np.array([self.i, self.x, self.mixed, *sums, *self.floats, self.ints.sum(), *counts])

    def step(self, action):
        rng = self.np_random
        self.t += 1
{body}
        self.i, self.x, self.mixed = self.i % 201 - 100, round(float(self.x) % 50 - 25, 2), min(max(self.mixed, -9), 9)
        self.floats[:] = np.floor(self.floats.clip(-20, 20) * 8) / 8
        return self.observe(), self.x, self.i == 7, self.t >= 60, {{}}
"""
CHOICES = {
    "I": [
        *("action", "self.i", "self.t", "-4", "3", "len(self.items)", "self.items[-1]", "int(self.ints[-action])"),
        *("int(rng.integers(-5, 6))", "rng.poisson(2.0)", "self.jobs[0].due", "self.counts.get(action, -1)"),
        *("(<I> + <I>)", "(<I> * <I> % 97)", "(<I> // 3)", "(<I> % -4)", "(<I> // (abs(<I>) + 1))", "int(<X>)"),
        *("round(<X>)", "math.floor(<X>)", "min(<I>, <I>)", "(<I> if <B> else <I>)", "(<B> + 1)", "(<I> & 5)"),
        *("(<I> >> 1)", "divmod(<I>, -3)[1]", "int(np.argmax(self.floats))", "(<I> or 2)", "int(np.sign(<X>))"),
    ],
    "X": [
        *("self.x", "0.5", "-2.5", "self.mixed", "self.floats[action - 1]", "self.recent[0]", "TABLE[action]"),
        *("round(rng.normal(), 1)", "rng.choice([0.5, 2.0], p=[0.3, 0.7])", "self.jobs[-1].size", "<I> / 4"),
        *("(<X> + <X>)", "(<X> * <I>)", "(<X> // 1.5)", "(<X> % -2.5)", "(<I> / 2)", "max(<X>, <I>)", "abs(<X>)"),
        *("np.clip(<X>, -1, 4)", "(<X> if <B> else <I>)", "(2.0 ** -action)", "self.floats.max()", "-<X>"),
        *("sorted(self.recent)[0]", "max(self.jobs, key=lambda job: job.due).size", "math.copysign(1.5, <X>)"),
    ],
    "B": [
        *("(action == 1)", "(rng.random() < 0.4)", "(self.t > 20)", "(<I> < <X>)", "(<I> in self.items)"),
        *("(not <B>)", "(<B> and <B>)", "(<B> or <B>)", "(-3 <= <I> < 5)", "any(k > self.i for k in self.items)"),
    ],
    "S": [
        *("self.i = <I>", "self.i -= <I>", "self.x += <X>", "self.x = <X>", "self.mixed = <X>", "self.mixed += <I>"),
        *("self.floats[action] = <X>", "self.floats = self.floats[::-1] * 0.5", "self.floats += <I>"),
        *("self.ints[<I> % 3] = <I> % 100", "self.ints = self.ints // 2 - action", "self.recent.append(<X>)"),
        *("self.recent.appendleft(<I>)", "self.recent.rotate(<I>)", "self.items = [*self.items[1:], <I> % 50]"),
        *("self.items.insert(1, self.items.pop())", "self.items.sort(reverse=True)", "self.counts[<I> % 4] += 1"),
        *("self.counts.pop(action, 0)", "self.jobs.append(Job(<X>, <I>)); del self.jobs[:-4]"),
        *("self.jobs.append(self.jobs.pop(0))", "self.jobs[<I> % len(self.jobs)].size = <X> % 7"),
        *("self.jobs.sort(key=lambda job: -job.size)", "self.i, self.x = int(self.x), self.i / 2"),
        *("if <B>: <S>", "for _ in range(action): <S>", "if (k := <I>) > 2: self.i = k"),
    ],
}


def filled(text, rng, depth):
    for kind, choices in CHOICES.items():
        while f"<{kind}>" in text:
            fitting = [
                c for c in choices if (depth > 0 or "<" not in c) and (kind != "S" or text == "<S>" or ": " not in c)
            ]
            text = text.replace(f"<{kind}>", filled(rng.choice(fitting), rng, depth - 1), 1)
    return text


def generated_env(seed, folder):
    rng = random.Random(seed)
    body = "\n".join(f"        {filled('<S>', rng, 3)}" for _ in range(12))
    (path := folder / f"generated_{seed}.py").write_text(
        TEMPLATE.format(body=body, int_type=rng.choice(["int8", "int64"]))
    )
    return runpy.run_path(str(path))["Generated"]
