"""What of a user's code decides a model, whatever its comments and layout."""

import ast
import contextlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator
from pathlib import Path

from ...models.placements import PLACEMENTS
from ...norms import NORMS
from ...registry import is_built_in

DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def deciding_code(user_dir: Path, used: Collection[type]) -> list[str]:
    """The top-level statements that act on import or define a used class, and those that they name in turn."""
    own = [cls for cls in used if not is_built_in(cls)]
    imported = _imported_files(user_dir.resolve(), own)
    files = sorted(imported | {path.resolve() for path in user_dir.rglob("*.py")})
    optional = {cls.__name__ for cls in (*NORMS.values(), *PLACEMENTS.values())}
    statements = {statement: path for path in files for statement in _statements(path)}
    named, kept = {cls.__name__ for cls in own}, set()
    while True:
        # A file that has not been imported yet counts only if a function imports it.
        reached = (s for s, path in statements.items() if s not in kept and (path in imported or path.stem in named))
        new = [statement for statement in reached if _acts(statement, optional) or _defined(statement) & named]
        if not new:
            return [ast.unparse(statement) for statement in statements if statement in kept]
        kept.update(new)
        for node in (node for statement in new for node in ast.walk(statement)):
            for part in ("id", "attr", "name", "module"):
                named.update((getattr(node, part, None) or "").split("."))


def _imported_files(user_dir: Path, own: list[type]) -> set[Path]:
    """Those in the folder, and what they and the classes draw on that is neither installed nor ours."""
    elsewhere = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        Path(__file__).parents[2],
    ]
    waiting = [module for module in list(sys.modules.values()) if _file(module).is_relative_to(user_dir)]
    waiting += [sys.modules[cls.__module__] for cls in own]
    found = set()
    while waiting:
        module = waiting.pop()
        if (path := _file(module)).suffix == ".py" and path not in found:
            found.add(path)
            for used in filter(None, map(inspect.getmodule, list(vars(module).values()))):
                if not any(_file(used).is_relative_to(Path(folder).resolve()) for folder in elsewhere):  # type: ignore[arg-type]
                    waiting.append(used)
    return found


def _file(module: object) -> Path:
    name = getattr(module, "__dict__", {}).get("__file__")
    return Path(name).resolve() if isinstance(name, str) and Path(name).is_absolute() else Path()


def _statements(path: Path) -> Iterator[ast.stmt]:
    """Without docstrings, and with one name to an import."""
    with contextlib.suppress(SyntaxError):  # such a file was not imported
        module = ast.parse(path.read_bytes())
        for node in ast.walk(module):
            if isinstance(node, (ast.Module, *DEFINITIONS)) and ast.get_docstring(node) is not None:
                del node.body[0]
        for statement in module.body:
            if isinstance(statement, ast.ImportFrom):
                yield from (ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names)
            else:
                yield statement


def _acts(statement: ast.stmt, optional: set[str]) -> bool:
    """Whatever is registered with fairseq counts, but a norm or a placement only where it is used."""
    if isinstance(statement, DEFINITIONS):
        return (
            any("register" in ast.unparse(each) for each in statement.decorator_list) and statement.name not in optional
        )
    return not _defined(statement)


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        if all(isinstance(target, ast.Name) for target in targets):
            return set(map(ast.unparse, targets))
    return set()
