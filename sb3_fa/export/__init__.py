"""A trained model as one ONNX file, from raw observations to the env's own actions."""

from typing import Any

from sb3_fa.errors import require_extra
from sb3_fa.files import Destination


class Exports:
    """What every algorithm has for use outside Python."""

    def export(self, path: Destination, action_masks: bool = False) -> None:
        """Write one ONNX file, with all scaling, `VecNormalize` statistics and the mapping of actions inside.

        Its input `obs` is a batch of raw observations; a `Dict` has an input per key. Its outputs are `action` and
        `q_values`, or `value` for state values. It needs the `export` extra.

        :param action_masks: add an input of this name, with True for each action that may be chosen.
        """
        require_export()
        from sb3_fa.export.file import export_model

        model: Any = self
        export_model(model, path, action_masks)


def require_export() -> None:
    require_extra("export", "onnx", "onnxruntime", "onnxscript")
