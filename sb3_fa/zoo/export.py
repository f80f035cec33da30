"""The `export` command."""

import argparse
from pathlib import Path

from sb3_fa import algorithms
from sb3_fa.export import require_export
from sb3_fa.files import with_default_suffix
from sb3_fa.training.checkpoint import open_checkpoint
from sb3_fa.training.loading import is_evaluator, load_agent


def run(args: argparse.Namespace) -> None:
    require_export()
    from sb3_fa.export.file import export_policy

    source = Path(with_default_suffix(args.model, ".zip"))
    out = args.out or source.with_suffix(".onnx")
    if out.resolve() == source.resolve():
        raise ValueError(f"--out would replace the model {source}.")
    with open_checkpoint(source) as checkpoint:
        names, evaluates = checkpoint.header.get("algorithms", ()), is_evaluator(checkpoint)
    if names and not hasattr(algorithms, names[0]):
        raise ValueError(
            f"{source} was saved by {names[0]}, which may act in its own way. Use its `load` and `export`."
        )
    if not evaluates:
        agent = load_agent(source, args.vec_normalize)
        export_policy(agent.policy, out, agent.normalizer, args.action_masks)
    elif args.vec_normalize is not None:
        raise ValueError("An evaluator is exported with the `VecNormalize` that its file holds.")
    else:
        getattr(algorithms, names[0]).load(source, device="cpu").export(out, args.action_masks)
    print(f"Wrote {out if out.suffix else f'{out}.onnx'}")
