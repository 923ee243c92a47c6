"""What of a user's code decides a model, whatever its comments and layout."""

import ast
import contextlib
import inspect
from collections.abc import Collection, Iterator
from pathlib import Path

from ...models.placements import PLACEMENTS
from ...norms import NORMS
from ...registry import is_built_in

DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def deciding_code(user_dir: Path, used: Collection[type]) -> list[str]:
    """The top-level statements that act on import or define a used class, and those that they name in turn."""
    own = [cls for cls in used if not is_built_in(cls)]
    files = sorted({path.resolve() for path in (*user_dir.rglob("*.py"), *(Path(inspect.getfile(c)) for c in own))})
    optional = {cls.__name__ for cls in (*NORMS.values(), *PLACEMENTS.values())}
    statements = [statement for path in files for statement in _statements(path)]
    named, kept = {cls.__name__ for cls in own}, set()
    while True:
        new = [s for s in statements if s not in kept and (_acts(s, optional) or _defined(s) & named)]
        if not new:
            return [ast.unparse(statement) for statement in statements if statement in kept]
        kept.update(new)
        for node in (node for statement in new for node in ast.walk(statement)):
            named.update(getattr(node, part) for part in ("id", "attr", "name") if hasattr(node, part))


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
    """A decorator may register anything, but a norm or a placement counts only where it is used."""
    if isinstance(statement, DEFINITIONS):
        return bool(statement.decorator_list) and statement.name not in optional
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
