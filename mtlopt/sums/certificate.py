"""The certificate of a sum: its terms in the user's own data, the point, and each dual's basis."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction

import numpy as np
import scipy.sparse as sp
from flint import ctx
from scipy.sparse.csgraph import breadth_first_order, connected_components

from mtlopt.arrays import Array, Matrix
from mtlopt.certificates.archive import Document, as_read
from mtlopt.certificates.basis import Basis, low_digits, null_vector
from mtlopt.certificates.functions import stated
from mtlopt.core.evidence import Coordinate, Evidence
from mtlopt.core.partition import Leaf, Node, node_of
from mtlopt.language.loss import Loss
from mtlopt.linalg.affine import Affine, Point
from mtlopt.recheck import composites
from mtlopt.recheck import maps as checker
from mtlopt.recheck.arithmetic import BITS
from mtlopt.recheck.sums import terms_of
from mtlopt.sums.certificate_arguments import mean_prediction, stated_argument, uncentred
from mtlopt.sums.check import check
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.aliasing import Aliasing
from mtlopt.sums.proof.branches import has_slack_variables, lagrangian, plainest_multipliers
from mtlopt.sums.proof.correction import Columns
from mtlopt.sums.proof.exact_dual import ExactDuals
from mtlopt.sums.proof.free_directions import FreeDirections
from mtlopt.sums.proof.supports import on_part
from mtlopt.sums.proof.witness import Witness


def sum_document(form: Form, losses: Sequence[Loss], evidence: Evidence) -> Document:
    by_name, budget = {loss.name: loss for loss in losses}, form.budget
    arguments, terms, is_composite = {}, {}, bool(form.branches or form.constants)
    for s in sorted(form.summands, key=lambda s: s is budget):
        argument, constants = uncentred(form, s, by_name.get(s.term))
        arguments[s.name], shape = argument, argument.shape
        term: Document = {"name": s.name, "shape": shape}
        term["argument"] = stated_argument(argument, constants)
        if s is not budget:
            function = stated(s.function, shape, s.term, by_name.get(s.term))
            term |= {"weight": s.weight, "function": function}
        terms[s.name] = term | ({"branch": s.branch} if is_composite else {})
    k = 0 if budget is None else vars(budget.function)["k"]
    limit = None if budget is None else terms.pop(budget.name) | {"k": k}
    variables = list(form.shapes.items())
    problem = {"variables": variables, "terms": list(terms.values()), "row_budget": limit}
    point: Document = {"values": [evidence.point[name] for name in form.shapes]}
    if is_composite and budget is None:
        return _composite(form, problem, arguments, evidence.witness) | {"point": point}
    maps = _maps(as_read(problem))
    if form.constants:
        raise ValueError("a certificate cannot hold a constant beside at_most_rows: leave it out")
    if budget is None:
        witness = {"duals": [_Duals(form, arguments, maps).stated(evidence.witness)]}
    else:
        lengths = np.abs(budget.argument(evidence.point)).max(axis=1)
        point["rows"] = np.argsort(-lengths, kind="stable")[:k]
        witness = _search(form, lambda part: _Duals(part, arguments, maps), k, evidence)
    return {"family": "sum", "problem": problem, "point": point, "witness": witness}


def _maps(problem: Document) -> list[checker.Affine]:
    with ctx.workprec(BITS):
        return [term.argument for term in terms_of(problem)[0]]


def _composite(
    form: Form, problem: Document, arguments: dict[str, Affine], witness: Witness | None
) -> Document:
    """The duals are those of the Lagrangian, which leaves out the branches of multiplier 0."""
    multipliers = plainest_multipliers(form) if witness is None else witness.multipliers
    slacks = witness is not None and has_slack_variables(form)
    branches = [
        {"name": name, "maximum": None if is_bound else name, "constants": np.array(constants)}
        for name, constants, is_bound in form.branches
    ]
    problem = problem | {"branches": branches, "constants": np.array(form.constants)}
    proof: Document = {"multipliers": multipliers, "slacks": slacks, "duals": []}
    if (plain := lagrangian(form, multipliers, slacks)) is not None:
        used = {s.name: arguments.get(s.name, s.argument) for s in plain.summands}
        weights = {
            s.name: Fraction(s.weight) * Fraction(multipliers[s.branch])
            for s in form.summands
            if s.branch is not None
        }
        maps = _maps(composites.lagrangian(as_read(problem), proof))
        proof["duals"] = [_Duals(plain, used, maps).stated(witness, weights)]
    return {"family": "composite", "problem": problem, "witness": proof}


class _Duals:
    """`arguments` are the summands', uncentred, in the file's order. `maps` are the checker's."""

    def __init__(
        self, form: Form, arguments: dict[str, Affine], maps: list[checker.Affine]
    ) -> None:
        by_name = {summand.name: summand for summand in form.summands}
        self._form, self._arguments, self._maps = form, arguments, maps
        self._summands = [by_name[name] for name in arguments]
        ends = np.cumsum([math.prod(shape) for shape in form.shapes.values()])
        self._starts = dict(zip(form.shapes, np.append(0, ends).tolist(), strict=False))
        self._size = int(ends[-1])
        # Each group of a softmax's or Cox's entries has a further variable, its level.
        self._levels = sp.block_diag([_levels(s) for s in self._summands], format="csr")

    def stated(
        self, witness: Witness | None, weights: dict[str, Fraction] | None = None
    ) -> Document:
        """Pivots for the basic duals, then for the groups' levels, then for the free directions.

        `weights` are the exact ones, where a summand's own is rounded.
        """
        basis = Basis()
        if witness is None:
            return {"values": [[] for _ in self._summands], "null_vectors": []} | basis.stated()
        exact = {s.name: Fraction(s.weight) for s in self._summands} | (weights or {})
        values = [_exactly(s, witness.duals[s.name], exact[s.name]) for s in self._summands]
        y, widths = self._joined(witness.duals), self._joined(witness.widths)
        directions = ExactDuals(self._form).structure(witness.basic)[1]
        aliased = witness.aliasing.fixed if witness.aliasing else np.zeros(0, np.intp)
        fixed = self._places(directions.entries(aliased))
        basic = np.flatnonzero(self._joined(witness.basic))
        with_basic = {name: self._arguments[name] for name in witness.basic}
        basic_rows = self._times(sp.eye_array(self._size, format="csr"), with_basic)[basic]
        free, roots = _add_forest(basis, basic_rows, basic, fixed)
        # The widest entry of each group balances the others, and so moves against each of them.
        balancing, level = self._balancing(y, widths)
        basis.add(balancing[level], self._size + level)
        against = self._levels @ sp.eye_array(len(y), format="csr")[balancing]
        A = self._times(free, self._arguments)
        M, moved = self._conditioned(directions, witness.preconditioner, aliased)
        if np.array_equal(np.sort(roots), np.sort(moved)):
            B = M[:, M.shape[1] - len(moved) + np.argsort(moved)[np.argsort(np.argsort(roots))]]
        else:  # the first check leaves a tree's inner nodes free, and the forest does not
            B = self._times(free, {s.name: s.argument for s in self._summands})
        is_idle = abs(B).T @ (np.abs(y) + widths) == 0
        A, B = (abs(A) + against @ abs(A))[:, ~is_idle], (B - against @ B)[:, ~is_idle]
        basis.complete(A, B, widths * ~np.isin(np.arange(len(y)), balancing), roots[~is_idle])
        vectors = self._idle_vectors(free[:, is_idle], roots[is_idle], balancing)
        found = _null_vectors(self._form, directions, witness.aliasing)
        vectors += [self._null_vector(coordinate, x, balancing) for coordinate, x in found]
        stated = {"values": values, "null_vectors": vectors} | basis.stated()
        if M.shape[1]:
            g = np.zeros(self._size + len(balancing))
            low = low_digits(self._maps, values, g, stated, M, widths)
            stated["values"] = [[*parts, *more] for parts, more in zip(values, low, strict=True)]
        return stated

    def _conditioned(
        self, free: FreeDirections, R: Matrix | None, fixed: Array
    ) -> tuple[Matrix, Array]:
        """The first check's matrix of the free directions, on the rows of all the duals.

        Also the first entry of x that each column moves. The levels' columns come before those.
        """
        if not free.shapes:
            return sp.csr_array((self._levels.shape[0], 0)), np.zeros(0, np.intp)
        kept = np.setdiff1d(np.arange(free.count), fixed)
        M = (free.columns if R is None else Columns(*free.times(R))).matrix[:, kept]
        rows = self._joined(free.split(1 + np.arange(M.shape[0]))).astype(np.intp)
        moved = self._places(free.entries(kept))
        return sp.vstack([sp.csr_array((1, len(kept))), M], "csr")[rows], moved

    def _idle_vectors(self, directions: Matrix, roots: Array, balancing: Array) -> list[Document]:
        """Of directions that change nothing: a graph's component, or a column that is constant.

        Centring makes such a column zero. In the user's variables an intercept or level cancels it.
        """
        rows = self._by_variable(directions)
        for centring in (c for c in self._form.centrings if c.means is not None):
            shift = mean_prediction(centring).matrix(rows, len(roots))
            rows[centring.intercept] = rows[centring.intercept] - shift
        V = sp.vstack(list(rows.values()), format="csr")
        V = sp.vstack([V, -self._times(V, self._arguments)[balancing]], format="csc")
        V.eliminate_zeros()
        several = np.flatnonzero(np.diff(V.indptr) > 1)
        return [null_vector(f"x[{roots[k]}]", roots[k], V[:, [k]].toarray()) for k in several]

    def _places(self, coordinates: Iterable[Coordinate]) -> Array:
        """In the vector of all the variables."""
        starts, shapes = self._starts, self._form.shapes
        places = [starts[name] + np.ravel_multi_index(at, shapes[name]) for name, at in coordinates]
        return np.array(places, np.intp)

    def _by_variable(self, N: Matrix) -> dict[str, Matrix]:
        return {n: N[i : i + math.prod(self._form.shapes[n])] for n, i in self._starts.items()}

    def _joined(self, arrays: Point) -> Array:
        each = (np.broadcast_to(arrays.get(n, 0), a.shape) for n, a in self._arguments.items())
        return np.concatenate(list(each), axis=None).astype(float)

    def _times(self, N: Matrix, arguments: dict[str, Affine]) -> Matrix:
        """A N, with zeros in the rows of any other summands."""
        rows, count = self._by_variable(N), N.shape[1]
        parts = [
            arguments[name].matrix(rows, count) if name in arguments else own.matrix({}, count)
            for name, own in self._arguments.items()
        ]
        (product := sp.vstack(parts, format="csr")).eliminate_zeros()
        return product

    def _balancing(self, y: Array, widths: Array) -> tuple[Array, Array]:
        """The widest entry of each group, and the groups whose duals are not all fixed at zero."""
        entries, group = self._levels.nonzero()
        order = np.lexsort((-np.abs(y[entries]), -widths[entries], group))
        present, first = np.unique(group[order], return_index=True)
        widest = np.zeros(self._levels.shape[1], np.intp)
        widest[present] = entries[order[first]]
        return widest, np.flatnonzero(self._levels.T @ (np.abs(y) + widths))

    def _null_vector(self, name: Coordinate, x: Point, balancing: Array) -> Document:
        vector = np.concatenate(list(x.values()), axis=None)
        if len(balancing):
            image = self._joined({n: a.linear(x) for n, a in self._arguments.items()})
            vector = np.append(vector, -image[balancing])
        return null_vector(str(name), self._places([name])[0], vector)


def _add_forest(basis: Basis, A: Matrix, entries: Array, fixed: Array) -> tuple[Matrix, Array]:
    """Take a spanning forest of some rows, each of one non-zero or of two opposite ones.

    Returns:
        The indicator of each component that meets neither a row of one non-zero nor a fixed
        variable; and its root, whose equation becomes the sum of the component's.
    """
    ground, counts = A.shape[1], np.diff(A.indptr)
    entries, starts, counts = entries[counts > 0], A.indptr[:-1][counts > 0], counts[counts > 0]
    node = np.arange(ground + 1)
    node[fixed] = ground
    ends = (
        node[A.indices[starts]],
        node[np.where(counts > 1, A.indices[starts + counts - 1], ground)],
    )
    keys, first = np.unique(np.minimum(*ends) * (ground + 1) + np.maximum(*ends), True)
    graph = sp.csr_array((np.ones(len(keys)), np.divmod(keys, ground + 1)), (ground + 1,) * 2)
    label = connected_components(graph, directed=False)[1]
    free = np.flatnonzero((label != label[ground]) & (node != ground))
    _, lowest, column = np.unique(label[free], True, True)
    roots = free[lowest]
    ties = sp.csr_array((np.ones(len(roots)), (roots, 0 * roots + ground)), graph.shape)
    order, parent = breadth_first_order(graph + ties, ground, directed=False)
    children = order[:0:-1][~np.isin(order[:0:-1], roots)].astype(np.int64)
    pairs = np.sort([children, parent[children]], axis=0)
    basis.add(entries[first[np.searchsorted(keys, pairs[0] * (ground + 1) + pairs[1])]], children)
    return sp.csr_array((np.ones(len(free)), (free, column)), (ground, len(roots))), roots


def _null_vectors(
    form: Form, free: FreeDirections, aliasing: Aliasing | None
) -> Iterator[tuple[Coordinate, Point]]:
    """What each fixes at 0, and the vector in the user's variables, without levels."""
    if aliasing is None:
        return
    lifted = {name: (N @ aliasing.vectors).tocsc() for name, N in free.basis.items()}
    for k in range(len(aliasing.fixed)):
        for coordinate in free.entries(aliasing.fixed[k : k + 1]):
            own = {n: V[:, [k]].toarray().reshape(form.shapes[n]) for n, V in lifted.items()}
            yield coordinate, form.zeros() | own


def _levels(summand: Summand) -> Matrix:
    if (groups := summand.function.groups) is None:
        return sp.csr_array((math.prod(summand.argument.shape), 0))
    return sp.eye_array(groups.max() + 1, format="csr")[groups.ravel()]


def _exactly(summand: Summand, y: Array, weight: Fraction) -> list[Array]:
    """A linear term's dual is its weight times its slope, which takes a float for each factor."""
    if not summand.function.is_linear:
        return [y]
    exact = np.frompyfunc(Fraction, 1, 1)
    parts, rest = [], weight * exact(summand.function.gradient(y))
    for _ in range(2 + summand.roundings):
        parts.append(np.array(rest, float))
        rest = rest - exact(parts[-1])
    return parts


def _search(form: Form, duals_of: Callable[[Form], _Duals], k: int, evidence: Evidence) -> Document:
    assert form.budget is not None
    rows = np.arange(form.budget.argument.shape[0])
    root, leaves = node_of(rows[:0], rows, k), evidence.witness
    if not isinstance(leaves, list):
        leaves = [Leaf(root, evidence.dual, leaves)]
    leaves = [leaf for leaf in leaves if leaf.bound.lower < math.inf]
    duals = []
    for node, _, witness in leaves:
        # The check scales a witness into its domains, and a leaf keeps the one that it was given.
        restricted = form.restricted(node.allowed)
        checked = None if witness is None else check(on_part(form, node), witness).witness
        duals.append(duals_of(restricted).stated(checked) | {"rows": node.allowed})
    return {"duals": duals, "tree": np.array(list(_tree(root, [leaf.node for leaf in leaves])))}


def _tree(root: Node, leaves: list[Node]) -> Iterator[int]:
    """The splits that lead to these parts, in preorder."""
    inside, allowed = np.zeros((2, len(leaves), len(root.allowed)), bool)
    for i, leaf in enumerate(leaves):
        inside[i, leaf.inside] = allowed[i, leaf.allowed] = True
    pending = [(root, np.arange(len(leaves)))]
    while pending:
        node, near = pending.pop()
        if len(covering := near[allowed[near][:, node.allowed].all(axis=1)]):
            yield -1 - int(covering[0])
            continue
        is_decided = (inside[near] | ~allowed[near])[:, node.free]
        yield (j := int(node.free[is_decided.sum(axis=0).argmax()]))
        rest = node.free[node.free != j]
        pending += [
            (node_of(node.inside, rest, node.slots), near[~inside[near, j]]),
            (node_of(np.append(node.inside, j), rest, node.slots - 1), near[allowed[near, j]]),
        ]
