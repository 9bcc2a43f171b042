"""A declared sum of terms as flat, plain arrays, and back."""

import inspect
import json
from itertools import count, takewhile
from typing import Any

import numpy as np

from mtlopt.arrays import Matrix, one_of
from mtlopt.core.problem import Problem, program_of
from mtlopt.data.binary import MOST_GROWTH
from mtlopt.data.schema import positions
from mtlopt.data.tasks import Tasks
from mtlopt.exchange.packing import (
    Flat,
    packed,
    packed_data,
    plain,
    targets_of,
    under,
    unpacked,
    unpacked_data,
)
from mtlopt.language.comparisons import Comparison
from mtlopt.language.constraints import constraint
from mtlopt.language.expressions import Expression, sum_of_blocks
from mtlopt.language.layout import layout_of_data
from mtlopt.language.loss import Loss, task_of, task_part
from mtlopt.language.maxima import bound, maximum
from mtlopt.language.notation import Reader, written
from mtlopt.language.penalties import row_sparse
from mtlopt.language.penalty import base_of
from mtlopt.language.statement import Statement
from mtlopt.language.summarized import require_digits
from mtlopt.language.terms import Objective, Offset, Term, built_in, leaves_of, varied
from mtlopt.language.traversal import is_sum_of

DECLARED = "declared"
_POWER = " ** "
#: `row_sparse` with a p other than 2, under a label that a reader who would ignore p refuses.
_ROW_LP = "row_lp"
_BY_TASK, _CONSTANT = " by task", "constant"
#: A file leaves these out where they have these values.
_DEFAULTS = {"offset": None, "reduce": "sum", "tasks": None, "over": "tasks", "p": None}
# An expression holds no array that shows its size, so a few bytes could ask for any.
_MOST_ENTRIES = MOST_GROWTH // 40


def flat_sum(problem: Problem) -> dict[str, Any]:
    if (program := program_of(problem)).family != "sum":
        raise ValueError("problem must come from a named formulation or be a sum of terms")
    flat = {"formulation": DECLARED, **_Packer(program.statement).flat()}
    return flat | ({"n_constraints": len(problem.constraints)} if problem.constraints else {})


def rebuilt_sum(flat: Flat) -> Problem:
    unpacker = _Unpacker(flat)
    terms, n_constraints = unpacker.terms(flat), plain(flat.get("n_constraints", 0))
    if n_constraints not in range(len(terms) + 1):
        raise ValueError(f"n_constraints is {n_constraints}, but there are {len(terms)} terms")
    split = len(terms) - n_constraints
    given = [term.comparison if isinstance(term, constraint) else term for term in terms[split:]]
    predict: Any = None
    if "predict" in flat:
        predict = unpacker.term(str(plain(flat["predict"])), under("predict_", flat))
    return Problem(Objective(terms[:split]), given, predict=predict)


def _parameters(kind: type[Term]) -> list[str]:
    owners = (kind, Loss) if issubclass(kind, Loss) else (kind,)
    names = dict.fromkeys(name for owner in owners for name in inspect.signature(owner).parameters)
    return [name for name in names if name not in ("data", "block", "name", "options")]


def _data_prefix(number: int) -> str:
    return "" if number == 1 else f"data{number}_"


class _Packer:
    """It numbers the data sets and the constants as it meets them, the first loss's data first."""

    def __init__(self, statement: Statement) -> None:
        self._statement = statement
        self._terms = {f"term{i}": term for i, term in enumerate(statement.terms, start=1)}
        self._terms |= {"predict": statement.predict} if statement.predict else {}
        self._losses = [term for term in leaves_of(self._terms.values()) if isinstance(term, Loss)]
        self._data: list[Tasks] = [loss.data for loss in self._losses[:1]]
        self._constants: list[Matrix] = []

    def flat(self) -> dict[str, Any]:
        terms: dict[str, Any] = {}
        for prefix, term in self._terms.items():
            terms |= self._labelled(prefix, term)
        for loss in self._losses:
            require_digits(loss.data, loss.intercept is not False, f"export {loss.name}")
        flat: dict[str, Any] = {}
        for number, data in enumerate(self._data, start=1):
            y = targets_of(data, (loss for loss in self._losses if loss.data is data))
            flat |= {_data_prefix(number) + k: v for k, v in packed_data(data, y).items()}
        return flat | terms | {f"constant{i}": c for i, c in enumerate(self._constants, start=1)}

    def _labelled(self, prefix: str, term: Term) -> dict[str, Any]:
        if isinstance(term, Offset):
            return {prefix: _CONSTANT, f"{prefix}_value": term.value}
        term, power = base_of(term)
        if type(term) not in built_in().values():
            raise ValueError(f"cannot export {term.name}: an instance holds built-in terms only")
        own = {f"{prefix}_{key}": value for key, value in self._term(term).items()}
        # A reader that knows no parts must refuse one, and not take it for the whole loss.
        part = _BY_TASK * (task_of(term) is not None)
        label = _ROW_LP if type(term) is row_sparse and term.p != 2 else type(term).__name__
        label += f"{_POWER}{power!r}".removesuffix(".0") * (power != 1)
        return {prefix: label + part} | own

    def _term(self, term: Any) -> dict[str, Any]:
        if isinstance(term, maximum | bound):
            own: dict[str, Any] = {"name": term.name}
            own |= {"limit": term.limit} if isinstance(term, bound) else {"weight": term.weight}
            for k, terms in enumerate(term.sums, start=1):
                for i, each in enumerate(terms, start=1):
                    own |= self._labelled(f"sum{k}_term{i}", each)
            return own
        if isinstance(term, constraint):
            left, right = map(self._text, (term.comparison.left, term.comparison.right))
            return {"left": left, "relation": term.comparison.relation, "right": right}
        block, own = term.block, {"weight": term.weight, "name": term.name}
        if is_sum_of(block, block.names) and not self._statement.layout.views:
            own["blocks"] = json.dumps(block.names)
        else:
            own["expression"] = self._text(block)
        if isinstance(term, Loss) and (number := self._key_of(term.data)) > 1:
            own["data"] = number
        if (task := task_of(term)) is not None:
            own["task"] = task
        for name in _parameters(type(term)):
            value = getattr(term, name)
            if isinstance(value, Expression):
                own[f"{name}_expression"] = self._text(value)
            elif name == "tasks" and value is not None:
                own[name] = positions(value, term.data.names)
            elif name == "p" and type(term) is row_sparse and value == 2:
                continue
            elif not (isinstance(value, str) and value == _DEFAULTS.get(name)):
                own |= packed(name, value, self._statement.layout.tasks)
        return own

    def _text(self, expression: Expression) -> str:
        return json.dumps(written(expression, self._key_of, self._statement.layout))

    def _key_of(self, value: Matrix | Tasks) -> Any:
        known: list[Any] = self._data if isinstance(value, Tasks) else self._constants
        if not any(each is value for each in known):
            known.append(value)
        number = 1 + list(map(id, known)).index(id(value))
        return number if isinstance(value, Tasks) else f"constant{number}"


class _Unpacker:
    def __init__(self, flat: Flat) -> None:
        self._flat, self._data = flat, dict[int, Tasks]()
        layout = layout_of_data(self._stored(1)) if "n_tasks" in flat else None
        most = max(_MOST_ENTRIES, *(value.size for value in flat.values()))
        self._reader = Reader(self._stored, layout, most)

    def terms(self, flat: Flat) -> list[Term]:
        keys = takewhile(flat.__contains__, (f"term{i}" for i in count(1)))
        return [self.term(str(plain(flat[key])), under(f"{key}_", flat)) for key in keys]

    def term(self, label: str, own: Flat) -> Term:
        if label == _CONSTANT:
            return Offset(plain(own["value"]))
        if label.endswith(_BY_TASK):
            whole = self.term(label.removesuffix(_BY_TASK), own)
            return varied(task_part(whole, plain(own["task"])), name=whole.name)
        label, is_raised, power = label.partition(_POWER)
        kinds = {**built_in(), _ROW_LP: row_sparse}
        kind: Any = kinds[one_of(label, "term", kinds)]
        if kind in (maximum, bound):
            sums = list(takewhile(bool, (self.terms(under(f"sum{k}_", own)) for k in count(1))))
            if kind is bound:
                return bound(sums, float(plain(own["limit"])), str(plain(own["name"])))
            return plain(own["weight"]) * maximum(
                map(Objective, sums), name=str(plain(own["name"]))
            )
        if kind is constraint:
            relation = one_of(plain(own["relation"]), "relation", ("<=", ">=", "=="))
            left, right = self._read(own["left"]), self._read(own["right"], relation != "==")
            return constraint(Comparison(left, relation, right))
        if "expression" in own:
            block = self._read(own["expression"])
        else:
            block = sum_of_blocks(json.loads(plain(own["blocks"])))
        given = {"data": self._stored(plain(own.get("data", 1)))} if issubclass(kind, Loss) else {}
        for name in _parameters(kind):
            if name in own or name not in _DEFAULTS or (name == "p" and label != "row_sparse"):
                given[name] = self._argument(name, own, given.get("data"), block)
        term = kind(block=block, name=str(plain(own["name"])), **given)
        return plain(own["weight"]) * (term ** float(power) if is_raised else term)

    def _argument(self, name: str, own: Flat, data: Any, block: Expression) -> Any:
        if f"{name}_expression" in own:
            return self._read(own[f"{name}_expression"])
        match name:
            case "offset" | "event":
                return np.reshape(own[name], data.y.shape)
            case "tasks":
                return [plain(task) for task in np.ravel(own[name])]
            case "C" | "R":
                return own[name]
            case "graph" | "tree":  # it has a node for each column
                return unpacked(name, own, self._reader.shape_of(block)[-1])
        return unpacked(name, own, 0)

    def _read(self, text: Any, infinite: bool = False) -> Expression:
        return self._reader.read(json.loads(plain(text)), infinite=infinite)

    def _stored(self, key: str | int) -> Any:
        if isinstance(key, str):
            return self._flat[key]
        if key not in self._data:
            self._data[key] = unpacked_data(under(_data_prefix(key), self._flat))
        return self._data[key]
