"""A sum of terms as  min F(x) + G(z)  subject to  x = z,  and ADMM's two minimisations.

Both x and z are lists of copies. A mix m(w) is a linear combination of variables w of one shape.

    summand                      its copies       in G(z)           in F(x)
    f(m(w))                      p                p = m(w)          f(p)
    f(X m(w)), the first loss    q                q = X m(w)        f(q)
    f(A m(w)), any other map     p and q          p = m(w);  f(q)   q = A p

So the z-update finds the w nearest to all copies, by an average and one ridge regression; and the
x-update is a prox or a projection for each summand. A sum of squares needs no q, since its prox and
the projection are one least-squares problem. Each f(q) of G is a prox too.

The summands of maxima and bounds take one joint prox. So if any has its f(q) in G, all of them do.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.function import Shape
from mtlopt.linalg.affine import Affine, Point
from mtlopt.linalg.maps import Explicit
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.joint_prox import JointProx, first_multipliers
from mtlopt.sums.methods.newton_model import NewtonModel, has_model
from mtlopt.sums.methods.projections import Projection, ThroughDesign, private_variables, projection
from mtlopt.sums.methods.scales import Scales
from mtlopt.sums.repair import Proposal


@dataclass(eq=False)
class Copy:
    """The entries of x, z or u that stand for `argument`, under the penalty rho times `metric`."""

    span: slice
    argument: Affine
    rho: float
    metric: Array
    #: The summand whose function takes it as its argument, if any.
    summand: Summand | None = None

    def __post_init__(self) -> None:
        #: It follows the data's units.
        self.first_rho = self.rho

    def of(self, vector: Array) -> Array:
        return vector[self.span].reshape(self.argument.shape)

    def norm(self, vector: Array) -> float:
        return math.sqrt(self.rho * np.sum(self.metric * self.of(vector) ** 2))

    def prox(self, target: Array, multiplier: Array | float = 1.0) -> Array:
        if (summand := self.summand) is None:
            return self.of(target)
        step, argument = multiplier * summand.weight / (self.rho * self.metric), summand.argument
        if argument.routes or argument.offset is None:
            return summand.function.prox(self.of(target), step)
        return summand.function.prox(self.of(target) + argument.offset, step) - argument.offset


class Average:
    """The variables w of one shape, whose adjacent copies are C w:  w = (C' R C)^-1 C' R v.

    R holds the copies' rho. Where the loss moves its mix m'w by d, the w nearest to the copies
    moves by (C' R C)^-1 m k d, for the precision k = 1 / m'(C' R C)^-1 m.
    """

    def __init__(self, names: list[str], copies: list[Copy]) -> None:
        self.names, self.copies, self.shape = names, copies, copies[0].argument.shape
        self._span = slice(copies[0].span.start, copies[-1].span.stop)
        self._C = np.array([self._factors(copy.argument) for copy in copies])

    def _factors(self, mix: Affine) -> Array:
        return np.array([dict(mix.mix).get(name, 0.0) for name in self.names])

    def factorize(self, fitted: Affine | None) -> None:
        weighted = self._C.T * [copy.rho for copy in self.copies]
        inverse = np.linalg.inv(weighted @ self._C)
        self._averaging = inverse @ weighted
        if fitted is not None:
            self._m = self._factors(fitted)
            self.precision = 1 / float(self._m @ inverse @ self._m)
            self._gain = (inverse @ self._m * self.precision)[:, None]

    def take(self, v: Array) -> None:
        self._w = self._averaging @ v[self._span].reshape(len(self.copies), -1)

    def mix(self) -> Array:
        return (self._m @ self._w).reshape(self.shape)

    def move_mix(self, d: Array) -> None:
        self._w += self._gain * d.ravel()

    def write_copies(self, z: Array) -> None:
        np.matmul(self._C, self._w, out=z[self._span].reshape(len(self.copies), -1))

    def variables(self) -> dict[str, Array]:
        return dict(zip(self.names, self._w.reshape(-1, *self.shape), strict=True))


@dataclass(eq=False)
class Graph:
    """The set q = A p of a summand's linear map; or, with no q, its sum of squares."""

    summand: Summand
    projection: Projection
    #: Whether p and q have the same weight for each row, which the projection can then ignore.
    follows_rows: bool = False
    p: list[Copy] = field(default_factory=list)
    q: Copy | None = None

    def factorize(self, precisions: list[Array]) -> None:
        rho = 2 * self.summand.weight if self.q is None else self.q.rho
        self.projection.prepare([precision / rho for precision in precisions])

    def project(self, p: list[Array], target: Array, out: Array) -> list[Array]:
        """From those p and the target's q. It writes the new q, and returns the new p."""
        self.latest = self.projection(p, None if self.q is None else self.q.of(target))
        if self.q is not None:
            self.q.of(out)[...] = self.projection.output(self.latest)
        return self.latest


class Consensus:
    """The copies of one form. Given a point `around`, a smooth loss is its `model` there.

    Attributes:
        sqrt_rho: For each entry. It makes the norm of both minimisations the Euclidean one.
    """

    def __init__(self, form: Form, around: Point | None = None) -> None:
        self._modelled = next(filter(has_model, form.summands), None) if around else None
        self.model = (
            NewtonModel(form, self._modelled, around) if around and self._modelled else None
        )
        multipliers = first_multipliers(form)[0] if form.branches else np.ones(0)
        self.form, self._scales, self.size = form, Scales(form, multipliers), 0
        self.copies: list[Copy] = []
        self._proxes_of_x, self._proxes_of_z = list[Copy](), list[Copy]()
        self._graphs = [self._graph(s) for s in form.summands if s.argument.routes]
        self.loss = next(filter(_fits_beside_averages, self._graphs), None)
        held = [graph for graph in self._graphs if graph.summand.branch is not None]
        self._is_joint_in_z = any(graph is not self.loss for graph in held)
        if self._is_joint_in_z:
            mapped = {s: _with_a_map(s) for s in form.summands}
            self.form = form = form.with_summands(mapped.values())
            self._scales = Scales(form, multipliers)
            self._graphs += [self._graph(new) for old, new in mapped.items() if new is not old]
            free = (graph for graph in self._graphs if graph.summand.branch is None)
            self.loss = next(filter(_fits_beside_averages, free), None)
        self.others = [graph for graph in self._graphs if graph is not self.loss]
        private = private_variables(form)
        shapes = dict.fromkeys(shape for name, shape in form.shapes.items() if name not in private)
        self.averages = {shape: self._add_average(shape, private) for shape in shapes}
        for graph in (graph for graph in self._graphs if not self._is_squares(graph.summand)):
            summand = graph.summand
            graph.q = self._add_copy(summand.argument, *self._scales.of_argument(summand), summand)
            (self._proxes_of_x if graph is self.loss else self._proxes_of_z).append(graph.q)
        self.outputs = [graph.q for graph in self._graphs if graph.q is not None]
        self._held = [c for c in self.copies if c.summand and c.summand.branch is not None]
        summands = [copy.summand for copy in self._held if copy.summand]
        self._joint = JointProx(form, summands) if form.branches else None

    def z_update(self, v: Array, out: Array) -> None:
        for average in self.averages.values():
            average.take(v)
        if self.loss is not None:
            mixes = [average.mix() for average in self._fitted]
            fits = self.loss.project(mixes, v, out)
            for average, mix, fit in zip(self._fitted, mixes, fits, strict=True):
                average.move_mix(fit - mix)
        for average in self.averages.values():
            average.write_copies(out)
        self._take_proxes(self._proxes_of_z, v, out, self._is_joint_in_z)

    def x_update(self, target: Array, out: Array) -> None:
        self._take_proxes(self._proxes_of_x, target, out, not self._is_joint_in_z)
        for graph in self.others:
            projected = graph.project([copy.of(target) for copy in graph.p], target, out)
            for copy, value in zip(graph.p, projected, strict=True):
                copy.of(out)[...] = value

    def factorize(self) -> None:
        """Call before the first update, and after any rho has changed."""
        self.sqrt_rho, scales = np.empty(self.size), self._scales
        for copy in self.copies:
            copy.of(self.sqrt_rho)[...] = np.sqrt(copy.rho * copy.metric)
        mixes = {mix.shape: mix for mix in (self.loss.projection.inputs if self.loss else ())}
        for shape, average in self.averages.items():
            average.factorize(mixes.get(shape))
        self._fitted = [self.averages[shape] for shape in mixes]
        #: What ties each of the loss's inputs to the copies.
        self.precisions = [a.precision * scales.metric(a.shape) for a in self._fitted]
        if self.loss is not None:
            self.loss.factorize(self.precisions)
        for graph in self.others:
            cancels = graph.follows_rows
            graph.factorize([p.rho * (np.ones(()) if cancels else p.metric) for p in graph.p])

    def copies_at(self, w: Point) -> Array:
        return np.concatenate([copy.argument(w).ravel() for copy in self.copies])

    def variables(self) -> dict[str, Array]:
        """As the latest updates have them."""
        parts = [average.variables() for average in self.averages.values()]
        parts += [graph.projection.private for graph in self._graphs]
        return {name: value for part in parts for name, value in part.items()}

    def multipliers(self, duals: Point) -> Array:
        """rho u, from the summands' duals: u is a subgradient of G, and -u one of F."""
        y = np.zeros(self.size)
        for copy in self.copies:
            if copy.summand is not None:
                copy.of(y)[...] = duals[copy.summand.name] * (copy in self._proxes_of_z or -1)
        for graph in self.others:
            graph.summand.argument.add_adjoint(
                duals[graph.summand.name], sums := dict[str, Array]()
            )
            for copy in (copy for copy in graph.p if copy.argument.lone):
                copy.of(y)[...] = -sums[str(copy.argument.lone)]
        return y

    def proposal(self, z: Array, u: Array, x: Array) -> Proposal:
        """The latest point, with the subgradient that each prox found as its summand's dual."""
        w, duals, proxes = self.variables(), dict[str, Array](), dict[Summand, Array]()
        for copy in self.copies:
            if (summand := copy.summand) is not None:
                is_in_z = copy in self._proxes_of_z
                scaled = copy.of(u) if is_in_z else copy.of(z) - copy.of(u) - copy.of(x)
                duals[summand.name] = copy.rho * copy.metric * scaled
                proxes[summand] = copy.of(z if is_in_z else x)
        for graph in self._graphs:
            if self.model and graph.projection is self.model:
                duals[graph.summand.name] = self.model.dual()
            elif graph.q is None:
                gradient = graph.summand.function.gradient(graph.projection.output(graph.latest))
                duals[graph.summand.name] = graph.summand.weight * gradient
        w = structured(w, proxes)
        w |= {name: w[name] * (w[name].T != 0) for name in self.form.symmetric}
        for graph in self._graphs:
            if graph.q is None and isinstance(graph.projection, ThroughDesign):
                w |= graph.projection.refitted(w)
        return Proposal(w, duals, self._joint.multipliers if self._joint else None)

    def with_fitted_long_rows(self, w: Point) -> dict[str, Array] | None:
        """A long column magnifies a prox's error. Its row is better as the z-update has it."""
        if not (long := self._scales.long_rows):
            return None
        fitted = {n: a for each in self.averages.values() for n, a in each.variables().items()}
        return {**w, **{n: np.where(long[n], fitted[n], w[n]) for n in long.keys() & fitted.keys()}}

    def _take_proxes(self, copies: list[Copy], target: Array, out: Array, with_joint: bool) -> None:
        def prox(which: int, multiplier: Array | float) -> Array:
            copy = self._held[which]
            copy.of(out)[...] = z = copy.prox(target, multiplier)
            argument = copy.summand.argument  # type: ignore[union-attr]
            return z if argument.routes or argument.offset is None else z + argument.offset

        for copy in copies:
            if copy.summand is None or copy.summand.branch is None:
                copy.of(out)[...] = copy.prox(target)
        if self._joint and with_joint:
            self._joint.solve(prox)

    def _is_squares(self, summand: Summand) -> bool:
        # On the right, rows with their own steps would each need their own factorisation.
        by_row = self._scales.rows is not None and summand.argument.routes[0].map.right is not None
        is_squares = summand.function.squares is not None or summand is self._modelled
        return is_squares and not by_row and summand.branch is None

    def _graph(self, summand: Summand) -> Graph:
        if self.model and summand is self._modelled:
            return Graph(summand, self.model)
        scales, is_squares = self._scales, self._is_squares(summand)
        metric = summand.function.metric if is_squares else scales.of_argument(summand)[1]
        follows_rows = metric is scales.rows
        own = projection(self.form, summand, np.ones(()) if follows_rows else metric)
        return Graph(summand, own, follows_rows)

    def _add_average(self, shape: Shape, private: set[str]) -> Average:
        names = [n for n, own in self.form.shapes.items() if own == shape and n not in private]
        first, scales = len(self.copies), self._scales
        add = partial(self._add_copy, rho=(rho := scales.rho(shape)), metric=scales.metric(shape))
        for summand in self.form.summands:
            if not summand.argument.routes and summand.argument.shape == shape:
                mix = summand.argument.linear
                self._proxes_of_x.append(add(mix, rho=scales.of_mix(mix, rho), summand=summand))
        for graph in self.others:
            graph.p += [add(mix) for mix in graph.projection.inputs if mix.shape == shape]
            graph.p.sort(key=lambda p, own=graph.projection.inputs: own.index(p.argument))  # type: ignore[misc]
        # A variable with no copy of its own gets one under f = 0, to make C' R C regular.
        alone = {copy.argument.lone for copy in self.copies[first:]}
        self._proxes_of_x += [add(Affine.variable(n, shape)) for n in names if n not in alone]
        return Average(names, self.copies[first:])

    def _add_copy(
        self, argument: Affine, rho: float, metric: Array, summand: Summand | None = None
    ) -> Copy:
        start, self.size = self.size, self.size + math.prod(argument.shape)
        self.copies.append(Copy(slice(start, self.size), argument, rho, metric, summand))
        return self.copies[-1]


def _with_a_map(summand: Summand) -> Summand:
    """The identity, for one of a branch that has no other."""
    if summand.branch is None or (argument := summand.argument).routes:
        return summand
    every = np.arange(math.prod(argument.shape)).reshape(argument.shape)
    return replace(summand, argument=argument.through(Explicit.taking(every, argument.shape)))


def _fits_beside_averages(graph: Graph) -> bool:
    """Mixes of different shapes share no variable, so each has a precision of its own."""
    mixes = graph.projection.inputs
    has_design = any(outer.per_task for outer, _ in graph.summand.argument.routes)
    return has_design and len({mix.shape for mix in mixes}) == len(mixes)


def structured(x: Point, proxes: dict[Summand, Array]) -> dict[str, Array]:
    """The point, with the exact rank and zeros that each variable's own proxes gave it."""
    x = dict(x)
    for name in x:
        if own := [s for s in proxes if s.argument.lone == name and not s.function.smooth]:
            x[name] = proxes[max(own, key=lambda summand: summand.function.spectral)].copy()
            for summand in own:
                x[name][proxes[summand] == 0] = 0.0
    for summand, z in proxes.items():
        argument, zeros = summand.argument, dict[str, Array]()
        is_linear = all(node.offset is None for node in argument.nodes())
        if (
            (picked := argument.selected)
            and is_linear
            and not (argument.lone or summand.function.smooth)
        ):
            argument.add_adjoint(1.0 * (z == 0), zeros)
            x[picked] = x[picked] * (zeros[picked] == 0)
    return x
