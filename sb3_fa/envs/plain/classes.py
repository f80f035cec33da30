"""Translating what is done with objects whose identity varies. A method is known by its name alone."""

import ast
import dataclasses
import inspect
from abc import abstractmethod
from types import FunctionType
from typing import Any

from sb3_fa.envs.plain import objects
from sb3_fa.envs.plain.displays import Displays
from sb3_fa.envs.plain.known import Known, Value
from sb3_fa.envs.plain.source import Refusal, is_followed
from sb3_fa.envs.plain.translation import call


class Classes(Displays):
    @abstractmethod
    def call_value(self, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value: ...

    def attribute(self, owner: Value, attribute: str) -> Value:
        if isinstance(owner, Known) or (cls := self.class_with(attribute := self.mangled(attribute))) is None:
            return super().attribute(owner, attribute)
        member, owner = inspect.getattr_static(cls, attribute), self.translation.apply(objects.instance, owner, cls)
        if isinstance(member, property):
            return self.call_function(member.fget, [owner], {})
        return Known(member, None, owner) if isinstance(member, FunctionType) else Known(getattr(cls, attribute))

    def class_with(self, attribute: str) -> type | None:
        """The class that has a method, a property or a constant of this name."""
        classes = [
            cls
            for cls in self.translation.shapes
            if isinstance(cls, type) and hasattr(cls, attribute) and attribute not in _instance_attributes(cls)
        ]
        if len({id(inspect.getattr_static(cls, attribute)) for cls in classes}) > 1:
            raise Refusal(f"Several classes have a `{attribute}`", "Give those different names")
        return classes[0] if classes else None

    def constructed(self, cls: type, args: list[Value], keywords: dict[str, Value]) -> ast.expr:
        translation, values = self.translation, dict[str, Value]()
        if cls not in translation.shapes:
            translation.suspect(cls)
            raise Refusal(f"It makes a {cls.__name__}")
        first: Any = cls.__init__  # type: ignore[misc]
        if dataclasses.is_dataclass(cls) and cls.__dataclass_params__.init:  # type: ignore[attr-defined]
            given = inspect.signature(cls).bind(*args, **keywords).arguments
            for field in dataclasses.fields(cls):
                if field.name not in given and field.default_factory is not dataclasses.MISSING:
                    values[field.name] = self.call_value(Known(field.default_factory), [], {})
                elif field.name not in given and field.default is not dataclasses.MISSING:
                    values[field.name] = Known(field.default)
            # In the order in which they were written, and so are worked out.
            order = [*list(given)[: len(args)], *keywords]
            values = {key: given[key] for key in order} | values
            first, args, keywords = getattr(cls, "__post_init__", None), [], {}
        result: Value = translation.new_object(cls, values)
        if is_followed(first, translation.packages):
            result = self.call_function(first, [result, *args], keywords, returns_first=True)
        return call(translation.refer(objects.finished), translation.expression(result))


def _instance_attributes(cls: type) -> set[str]:
    names = (vars(base).get(key, ()) for base in cls.__mro__ for key in ("__static_attributes__", "__slots__"))
    fields = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    return {name for name in fields.union(*names) if not isinstance(getattr(cls, name, None), property)}
