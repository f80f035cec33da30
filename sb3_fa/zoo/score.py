"""The `score` command."""

import argparse

from sb3_fa.analysis import evaluate_atari
from sb3_fa.training.loading import load_agent


def run(args: argparse.Namespace) -> None:
    settings = {name: value for name, value in vars(args).items() if name not in ("env", "model") and value is not None}
    result = evaluate_atari(args.model and load_agent(args.model), args.env, **settings)
    player = f"{args.model}, with ε = {args.epsilon:g}" if args.model else "random play"
    print(f"{result.game}, {player}: {', '.join(f'{score:g}' for score in result.scores)}")
    print(f"Mean of {len(result.scores)}: {result.mean:.1f} (standard error {result.standard_error:.1f})")
    if result.human_normalized is not None:
        print(f"Human-normalised: {result.human_normalized:.1%}")
