"""A sum of terms as two easy proximal steps, on a state made of links.

A link carries one array under its own penalty rho: a copy of a mix of the variables, or the output
of a summand's linear map. Every link meets both sides once.

    link                       near side                        far side
    copy, for f(mix)           the hub                          f's prox
    copy, for f(A mix)         the hub                          projection on A's graph
    output of that A           f's prox                         the same projection
    output of the first loss   the hub                          the loss's prox

The hub finds the variables nearest to all of their copies, and to the first loss's output. A sum of
squares needs no output link, since its prox and the projection are one least-squares problem.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.function import Shape
from mtlopt.linalg.affine import Affine, Point
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import Projection, ThroughDesign, private_variables, projection
from mtlopt.sums.methods.scales import Scales
from mtlopt.sums.repair import Proposal

Step = Callable[[Array, Array], None]  # reads one vector over all links, and writes another


@dataclass(eq=False)
class Link:
    """A stretch of the state, which carries `argument` under the penalty rho times `metric`."""

    span: slice
    argument: Affine
    rho: float
    metric: Array
    #: The summand whose prox it feeds, if any, and whether that is on the near side.
    summand: Summand | None = None
    is_near: bool = False

    def __post_init__(self) -> None:
        #: The first rho, which follows the data's units.
        self.guess = self.rho

    def of(self, vector: Array) -> Array:
        return vector[self.span].reshape(self.argument.shape)

    def norm(self, vector: Array) -> float:
        return math.sqrt(self.rho * np.sum(self.metric * self.of(vector) ** 2))


class Group:
    """The variables of one shape, and the adjacent links that carry copies of their mixes."""

    def __init__(self, names: list[str], links: list[Link]) -> None:
        self.names, self.links = names, links
        self.span = slice(links[0].span.start, links[-1].span.stop)
        self._copying = np.array([self.factors(link.argument) for link in links])

    def factors(self, mix: Affine) -> Array:
        return np.array([dict(mix.mix).get(name, 0.0) for name in self.names])

    def prepare(self, fitted: Affine | None) -> float:
        """Returns how stiffly the copies hold a mix that the hub is to fit."""
        weighted = self._copying.T * [link.rho for link in self.links]
        inverse = np.linalg.inv(weighted @ self._copying)
        self._averaging = inverse @ weighted
        if fitted is None:
            return 0.0
        self._fitted = self.factors(fitted)
        stiffness = 1 / float(self._fitted @ inverse @ self._fitted)
        self._sharing = (inverse @ self._fitted * stiffness)[:, None]
        return stiffness

    def average(self, source: Array) -> None:
        self.values = self._averaging @ source[self.span].reshape(len(self.links), -1)

    def mixed(self) -> Array:
        return (self._fitted @ self.values).reshape(self.links[0].argument.shape)

    def move(self, change: Array) -> None:
        """Change the fitted mix, in the way that the copies resist least."""
        self.values += self._sharing * change.ravel()

    def spread(self, result: Array) -> None:
        np.matmul(self._copying, self.values, out=result[self.span].reshape(len(self.links), -1))


@dataclass(eq=False)
class Mapped:
    """A summand with a linear map inside. The first loss has no `inputs`: the hub feeds it."""

    summand: Summand
    projection: Projection
    inputs: list[Link]
    output: Link | None = None

    def prepare(self, stiffness: list[Array]) -> None:
        pull = 2 * self.summand.weight if self.output is None else self.output.rho
        self.projection.prepare([c / pull for c in stiffness])

    def project(self, values: list[Array], source: Array, result: Array) -> list[Array]:
        target = None if self.output is None else self.output.of(source)
        self.latest = self.projection(values, target)
        if self.output is not None:
            self.output.of(result)[...] = self.projection.output(self.latest)
        return self.latest

    def __call__(self, source: Array, result: Array) -> None:
        values = self.project([link.of(source) for link in self.inputs], source, result)
        for link, value in zip(self.inputs, values, strict=True):
            link.of(result)[...] = value


class Network:
    # No step may refer to `self`: the cycle would keep the data alive long after the solve.

    def __init__(self, form: Form) -> None:
        self.form, self.scales, self.size = form, Scales(form), 0
        self.links: list[Link] = []
        self._near: list[Step] = []
        self._far: list[Step] = []
        mapped = [self._mapped(summand) for summand in form.summands if summand.argument.routes]
        self._hub = next(filter(_suits_hub, mapped), None)
        self._others = [each for each in mapped if each is not self._hub]
        private = private_variables(form)
        shapes = dict.fromkeys(shape for name, shape in form.shapes.items() if name not in private)
        self.groups = {shape: self._add_group(shape, private) for shape in shapes}
        self._far += self._others
        for each in mapped:
            if not self._is_squares(each.summand):
                rho, metric = self.scales.of_argument(each.summand)
                each.output = self._add_link(each.summand.argument, rho, metric)
                self._add_prox(each.output, each.summand, is_near=each is not self._hub)
        self.outputs = [each.output for each in mapped if each.output is not None]
        self._buffers = np.empty((3, self.size))

    def _is_squares(self, summand: Summand) -> bool:
        # On the right, rows with their own steps would each need their own factorisation.
        by_row = self.scales.rows is not None and summand.argument.routes[0].map.right is not None
        return summand.function.squares is not None and not by_row

    def _mapped(self, summand: Summand) -> Mapped:
        metric = (
            summand.function.metric
            if self._is_squares(summand)
            else self.scales.of_argument(summand)[1]
        )
        follows_rows = metric is self.scales.rows
        by_row = self.scales.rows is not None and not follows_rows
        own = projection(self.form, summand, np.ones(()) if follows_rows else metric, by_row)
        return Mapped(summand, own, [])

    def _add_group(self, shape: Shape, private: set[str]) -> Group:
        names = [n for n, own in self.form.shapes.items() if own == shape and n not in private]
        first, scales = len(self.links), self.scales
        add = partial(self._add_link, rho=scales.rho(shape), metric=scales.metric(shape))
        for summand in self.form.summands:
            if not summand.argument.routes and summand.argument.shape == shape:
                self._add_prox(add(summand.argument.linear), summand, is_near=False)
        for each in self._others:
            each.inputs += [add(mix) for mix in each.projection.inputs if mix.shape == shape]
            each.inputs.sort(key=lambda link, own=each.projection.inputs: own.index(link.argument))  # type: ignore[misc]
        # A variable that no link has to itself gets an idle one, to make the hub's system regular.
        alone = {link.argument.lone for link in self.links[first:]}
        for name in (name for name in names if name not in alone):
            self._far.append(partial(_pass_through, add(Affine.variable(name, shape))))
        return Group(names, self.links[first:])

    def _add_link(self, argument: Affine, rho: float, metric: Array) -> Link:
        start, self.size = self.size, self.size + math.prod(argument.shape)
        self.links.append(Link(slice(start, self.size), argument, rho, metric))
        return self.links[-1]

    def _add_prox(self, link: Link, summand: Summand, *, is_near: bool) -> None:
        link.summand, link.is_near = summand, is_near
        offset = None if summand.argument.routes else summand.argument.offset
        (self._near if is_near else self._far).append(partial(_prox, link, summand, offset))

    def prepare(self) -> None:
        """Call after any link's rho has changed."""
        #: Turns the metric in which both sides are proximal steps into the Euclidean one.
        self.scale = np.empty(self.size)
        for link in self.links:
            link.of(self.scale)[...] = np.sqrt(link.rho * link.metric)
        fitted = {mix.shape: mix for mix in (self._hub.projection.inputs if self._hub else ())}
        holds = {shape: group.prepare(fitted.get(shape)) for shape, group in self.groups.items()}
        self._fitted = [self.groups[shape] for shape in fitted]
        if self._hub is not None:
            self._hub.prepare([holds[shape] * self.scales.metric(shape) for shape in fitted])
        for each in self._others:
            cancels = each.output is not None and each.output.metric is self.scales.rows
            each.prepare(
                [link.rho * (np.ones(()) if cancels else link.metric) for link in each.inputs]
            )

    def sweep(self, state: Array) -> tuple[Array, Array]:
        """The near side's answer to the state, and the far side's to its reflection.

        Both are overwritten by the next sweep.
        """
        near, reflected, far = self._buffers
        for group in self.groups.values():
            group.average(state)
        if self._hub is not None:
            mixes = [group.mixed() for group in self._fitted]
            fits = self._hub.project(mixes, state, near)
            for group, mix, fit in zip(self._fitted, mixes, fits, strict=True):
                group.move(fit - mix)
        for group in self.groups.values():
            group.spread(near)
        for step in self._near:
            step(state, near)
        np.subtract(near, state, out=reflected)
        reflected += near
        for step in self._far:
            step(reflected, far)
        return near, far

    def embed(self, x: Point) -> Array:
        """What every link would carry at a point."""
        return np.concatenate([link.argument(x).ravel() for link in self.links])

    def carried(self, duals: Point) -> Array:
        """What the summands' duals would add to the state, times each link's rho and metric."""
        vector = np.zeros(self.size)
        for link in (link for link in self.links if link.summand is not None):
            link.of(vector)[...] = (1 if link.is_near else -1) * duals[link.summand.name]  # type: ignore[union-attr]
        for each in self._others:
            each.summand.argument.add_adjoint(
                duals[each.summand.name], pulled := dict[str, Array]()
            )
            for link in (link for link in each.inputs if link.argument.lone):
                link.of(vector)[...] = -pulled[str(link.argument.lone)]
        return vector

    def proposal(self, state: Array) -> Proposal:
        """The point of the latest sweep, with each step's own subgradient as its dual."""
        near, reflected, far = self._buffers
        x, duals, proxes = dict[str, Array](), dict[str, Array](), dict[Summand, Array]()
        for shape, group in self.groups.items():
            x |= dict(zip(group.names, group.values.reshape(-1, *shape), strict=True))
        for link in self.links:
            if link.summand is not None:
                before, after = (state, near) if link.is_near else (reflected, far)
                duals[link.summand.name] = (
                    link.rho * link.metric * (link.of(before) - link.of(after))
                )
                proxes[link.summand] = link.of(after)
        mapped = [*self._others, *filter(None, [self._hub])]
        for each in mapped:
            x |= each.projection.private
            if each.output is None:
                slope = each.summand.function.gradient(each.projection.output(each.latest))
                duals[each.summand.name] = each.summand.weight * slope
        x = structured(x, proxes)
        for each in mapped:
            if each.output is None and isinstance(each.projection, ThroughDesign):
                x |= each.projection.refitted(x)
        return Proposal(x, duals)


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


def _suits_hub(mapped: Mapped) -> bool:
    """Inputs of different shapes share no variable, so the copies hold each on its own."""
    inputs = mapped.projection.inputs
    has_design = any(outer.per_task for outer, _ in mapped.summand.argument.routes)
    return has_design and len({mix.shape for mix in inputs}) == len(inputs)


def _prox(link: Link, summand: Summand, offset: Array | None, source: Array, result: Array) -> None:
    step, z = summand.weight / (link.rho * link.metric), link.of(source)
    if offset is None:
        link.of(result)[...] = summand.function.prox(z, step)
    else:
        link.of(result)[...] = summand.function.prox(z + offset, step) - offset


def _pass_through(link: Link, source: Array, result: Array) -> None:
    result[link.span] = source[link.span]
