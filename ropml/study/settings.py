"""Reading a study's params.yaml."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from ropml.errors import InputError
from ropml.settings import Settings
from ropml.study.paths import PARAMS

MAX_YAML_DEPTH = 20  # far below the depth at which DVC's parser overflows the stack

S = TypeVar("S", bound=Settings)


def read_yaml(path: Path, is_generated: bool = False) -> Any:
    """Parse `path`. An `is_generated` file gets the fast C parser, which deep nesting can crash."""
    depth_message = f"{path} is nested more than {MAX_YAML_DEPTH} levels deep. Flatten it."
    try:
        # ruamel parses YAML 1.2, as DVC does. PyYAML parses 1e-4 as a string.
        content = YAML(typ="safe", pure=not is_generated).load(path.read_text(encoding="utf-8"))
    except RecursionError:
        raise InputError(depth_message) from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text, which DVC needs: {error}") from error
    except (YAMLError, ValueError, TypeError) as error:  # the last two for 2031-13-45 or {[{}]: 1}
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if _is_too_deep(content):
        raise InputError(depth_message)
    return content


def _is_too_deep(content: Any) -> bool:
    """Breadth first and by identity, since an alias can repeat a node or make it contain itself."""
    nodes = [content]
    for _ in range(MAX_YAML_DEPTH + 1):
        containers = {id(node): node for node in nodes if isinstance(node, dict | list)}.values()
        nodes = [
            child
            for node in containers
            for child in (node.values() if isinstance(node, dict) else node)
        ]
    return bool(nodes)


def read_params(path: Path = PARAMS) -> dict[str, Any]:
    params = read_yaml(path)
    if not isinstance(params, dict):
        raise InputError(f"{path} has no sections. `ropml init` writes one to copy from.")
    return params


def read_section(name: str, settings_class: type[S], path: Path = PARAMS) -> S:
    """Validate the section `name`. `InputError` lists every invalid setting."""
    try:
        return settings_class.model_validate(read_params(path).get(name, {}))
    except ValidationError as error:
        messages = (
            f"{'.'.join([name, *map(str, detail['loc'])])}: {detail['msg']}"
            for detail in error.errors()
        )
        raise InputError(f"{path}: {'; '.join(messages)}") from error
