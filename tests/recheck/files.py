"""Small problems of every family, and a way to tamper with their certificates."""

import copy
from functools import cache

import cvxpy as cp
import networkx as nx
import numpy as np
import scipy.sparse as sp

import mtlopt as mo
from mtlopt import formulations as mf
from mtlopt.certificates.archive import write
from mtlopt.recheck.archive import read

RNG = np.random.default_rng(1)
X, TASK, W = RNG.normal(size=(36, 4)) + 3, np.arange(36) % 3, mo.Block("W")
Y = X @ [1.0, -2.0, 0.0, 0.5] + TASK + RNG.normal(size=36)
REAL, LABELS = mo.Tasks(X, Y, TASK), mo.Tasks(X, np.median(Y) < Y, TASK)
SHARES = np.column_stack([X, X[:, :3] / X[:, :3].sum(axis=1, keepdims=True)])
WIDE, CLASSES = RNG.normal(size=(36, 9)) + np.outer(TASK, RNG.normal(size=9)), np.arange(36) % 4
CHAIN = nx.path_graph(3)


def conic():
    w, S = cp.Variable(4, name="w"), cp.Variable((2, 2), PSD=True, name="S")
    cost = cp.sum_squares(X @ w - Y) + cp.norm(w) + cp.sum(cp.exp(w)) + cp.trace(S)
    return mo.from_cvxpy(cp.Problem(cp.Minimize(cost), [cp.sum(w) == 1, S[0, 1] == w[0], w >= -1]))


PROBLEMS = {
    "lasso": lambda: mo.Problem(mo.squared_loss(REAL, W, intercept=True) + 9 * mo.l1(W)),
    "aliased": lambda: mo.Problem(mo.squared_loss(mo.Tasks(SHARES, Y, TASK), W, intercept=True)),
    "simplex": lambda: mo.Problem(mo.huber_loss(REAL, W), [W >= 0, W.sum(axis=0) == 1]),
    "fused": lambda: mo.Problem(mo.logistic_loss(LABELS, W) + 2 * mo.graph_fused(W, CHAIN)),
    "nuclear ball": lambda: mo.Problem(mo.squared_loss(REAL, W), [mo.nuclear_ball(W, 1)]),
    "budget": lambda: mo.Problem(mo.squared_loss(REAL, W) + mo.ridge(W), [mo.at_most_rows(W, 2)]),
    "indefinite": lambda: mo.Problem(
        mo.squared_loss(REAL, W, intercept=True) + 0.1 * mo.quad_form(W, np.diag([1.0, -1, 2]))
    ),
    "machine": lambda: mf.rmtl(LABELS, kernel=mo.RBF(0.3), bias="shared"),
    "margin": lambda: mf.frmtl(LABELS, kernel=mo.Polynomial(2), structure=mo.Graph(CHAIN)),
    "one model": lambda: mf.rmtl(LABELS, structure=np.ones((3, 3))),
    "sparse": lambda: mf.frmtl(mo.Tasks(sp.csr_array(X * (X > 3)), np.median(Y) < Y, TASK)),
    "ball": lambda: mf.meb(X),
    "soft ball": lambda: mf.meb(X, kernel=mo.RBF(0.3), C=0.1),
    "subset": lambda: mf.cip(WIDE, CLASSES, k=3, lam=0.05, space="sample"),
    "listed": lambda: mf.cip(WIDE, CLASSES, k=2, ridge=0),
    "criterion": lambda: mf.cip_criterion(WIDE, CLASSES, k=3),
    "conic": conic,
}

_DOCUMENTS = {}


@cache
def solved(name):
    return PROBLEMS[name]().solve(warn=False)


def tampered(name, path, change):
    """Write that problem's certificate, after `change` has edited its document in place."""
    if name not in _DOCUMENTS:
        solved(name).save_certificate(path)
        _DOCUMENTS[name] = read(path)
    document = copy.deepcopy(_DOCUMENTS[name])
    change(document)
    write(document, path)
    return path


def slots(item):
    """Each container in a document, with each of its keys."""
    for key in item if isinstance(item, dict) else range(len(item)):
        yield item, key
        if isinstance(item[key], dict | list):
            yield from slots(item[key])
