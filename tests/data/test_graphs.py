import gzip
from contextlib import suppress

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo


def edges(graph):
    return {(a, b): weight for a, b, weight in graph.edges(data="weight")}


@pytest.mark.parametrize(
    "text",
    [
        "1 2 0.5\n2  hub\n7\n",
        "\ufeffSource,Target,Weight\r\n1, 2, 0.5\r\n\r\n2.0,hub,1\r\n7,,\r\n",
        "# tasks\n1\t2\t0.5\n2\thub\n2\t1\t0.5\n7\n",
        "1 2 {'weight': 0.5}\n2 hub {}\n7\n",
    ],
)
def test_edge_lists(tmp_path, text):
    (path := tmp_path / "graph.txt").write_bytes(text.encode())
    graph = mo.read_graph(path)
    assert list(graph) == [1, 2, "hub", 7]
    assert edges(graph) == {(1, 2): 0.5, (2, "hub"): 1}
    assert list(mo.read_graph(path, tasks=["1", "2", "7", "hub"])) == ["1", "2", "hub", "7"]


def test_graphml(tmp_path):
    nx.write_graphml(
        nx.DiGraph([("root", 1, {"weight": 2.0}), ("root", 2)]), path := tmp_path / "t.graphml"
    )
    assert (
        edges(mo.read_tree(path)) == edges(mo.read_graph(path)) == {("root", 1): 2, ("root", 2): 1}
    )


def test_newick(tmp_path):
    (path := tmp_path / "tree.nwk").write_text("((1:0.5,'b c'[note]:4)0.95:2,\n 3)root;\n")
    inner = "<node 1>"
    assert edges(mo.read_tree(path)) == {
        ("root", inner): 0.5,
        (inner, 1): 2,
        (inner, "b c"): 0.25,
        ("root", 3): 1,
    }


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.txt", "a b -1\n", "line 1 has the weight '-1'"),
        ("t.txt", "a b\nb c 1 2\n", "line 2 must hold two nodes"),
        ("t.csv", "a,b,2\nb,c,\n", "line 2 has the weight ''"),
        ("t.txt", "a b 1\na b 2\n", "line 2 repeats the edge"),
        ("t.txt", "a c\nb c\n", r"with several are \['c'\]"),
        ("t.txt", "a b\nb a\n", "not a tree"),
        ("t.txt", "\n", "no nodes"),
        ("t.nwk", "(a,a);", "several nodes called 'a'"),
        ("t.nwk", "(a:-1,b:1);", "length -1.0"),
        ("t.nwk", "((a,b);", "cannot read"),
        ("t.nwk", "(a,b);(c,d);", "holds 2"),
        ("t.graphml", "<graphml", "not GraphML"),
    ],
)
def test_faults_are_named(tmp_path, name, text, message):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        mo.read_tree(path)


@pytest.fixture
def file(tmp_path):
    def write(text, name="graph.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@st.composite
def trees(draw, names):
    """A tree whose branches have a `length`, and the `weight` that follows from it."""
    nodes = draw(st.lists(names, min_size=2, max_size=7, unique=True))
    tree = nx.DiGraph()
    for i, node in enumerate(nodes[1:]):
        length = draw(st.floats(1e-9, 1e9))
        tree.add_edge(nodes[draw(st.integers(0, i))], node, length=length, weight=1 / length)
    return tree


def newick(tree, node, spelling, blank):
    branches = [
        f"{newick(tree, child, spelling, blank)}{blank}:{blank}{tree[node][child]['length']!r}"
        for child in tree[node]
    ]
    return (f"({f',{blank}'.join(branches)})" if branches else "") + spelling(node)


def quoted(name):
    return "'{}'".format(name.replace("\\", "\\\\").replace("'", "''"))


@settings(max_examples=60)
@given(
    trees(st.text("a _'\\()[],:;=é", max_size=3).map("n{}n".format)),
    st.sampled_from(["", "\n ", "[&it's=(a,[b]);]"]),
    st.booleans(),
)
def test_newick_and_nexus_round_trip(tmp_path_factory, tree, blank, as_nexus):
    keys = {node: str(i) for i, node in enumerate(tree) if as_nexus and not tree[node]}
    text = newick(tree, next(iter(tree)), lambda node: keys.get(node) or quoted(node), blank)
    if as_nexus:
        table = ",".join(f"{key} {quoted(node)}" for node, key in keys.items())
        text = f"#nexus\nBEGIN TREES;\nTRANSLATE {table};\nTREE * t{blank}= [&R] {text};\nEND"
    (path := tmp_path_factory.mktemp("tree") / "any.name").write_bytes(f"{text};".encode())
    assert edges(mo.read_tree(path)) == edges(tree)


WRITERS = {
    "attributes": nx.write_edgelist,
    "attributes and commas": lambda graph, path: nx.write_edgelist(graph, path, delimiter=","),
    "weights": nx.write_weighted_edgelist,
    "adjacency list": nx.write_adjlist,
    "frame": lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path),
    "matrix": lambda graph, path: nx.to_pandas_adjacency(graph).to_csv(path, sep=";"),
    "shuffled matrix": lambda graph, path: nx.to_pandas_adjacency(graph)[::-1].to_csv(path),
    "graphml": nx.write_graphml,
}


@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=15)
@given(tree=trees(st.integers(0, 9) | st.text("abé_", min_size=3, max_size=4)))
def test_what_networkx_writes_round_trips(tmp_path_factory, writer, tree):
    path = tmp_path_factory.mktemp("graph") / "graph.txt"
    expected = dict.fromkeys(tree.edges, 1) if writer == "adjacency list" else edges(tree)
    WRITERS[writer](tree, path)
    assert edges(mo.read_tree(path)) == expected
    WRITERS[writer](tree.to_undirected(), path)
    graph = mo.read_graph(path)
    assert {pair: graph.edges[pair]["weight"] for pair in expected} == expected
    assert graph.number_of_edges() == len(expected)


@settings(max_examples=200)
@given(
    st.sampled_from(["", "(", "#NEXUS\n", "from,to,"]), st.text("ab01 \n,;:()[]'\"{}", max_size=14)
)
def test_any_text_gives_a_tree_or_a_value_error(tmp_path_factory, start, text):
    (path := tmp_path_factory.mktemp("graph") / "graph.txt").write_text(start + text)
    with suppress(ValueError):
        assert nx.is_arborescence(mo.read_tree(path))


@pytest.mark.parametrize(
    ("text", "weight"),
    [
        ("from,to,strength\na,b,2\n", 2),
        ("left,right,Weight\na,b,2\n", 2),
        ("from,to,grid\na,b,2\n", 2),
        ("from,to\na,b,2\n", 2),
        ("from,to,edgeId\na,b,2\n", 1),
        ("Source,Target,Type\na,b,Directed\n", 1),
        ("Source,Target,Type,Id,Label\na,b,Directed,7,\n", 1),
        ("Id,Target,Source,Length,Weight\n7,b,a,9,2\n", 2),
        ("child\tparent\nb\ta\n", 1),
        ('"from" "to" "weight"\n"1" "a" "b" 2\n', 2),
        ("a b {'colour': 'red, or; blue', 'weight': np.float64(2.0)}\n", 2),
        ("a b {'distance': 2}\n", 1),
        ("a b 2 # the only edge\n", 2),
        (";a;b;;\na;0;2;;\nb;0;0;;\n", 2),
        ("site,a,b\na,,2\nb,,\n", 2),
        ('"a" "b"\n"a" 0 2\n"b" 0 0\n\n', 2),
    ],
)
def test_which_column_is_the_weight(file, text, weight):
    assert edges(mo.read_tree(file(text))) == {("a", "b"): weight}


@pytest.mark.parametrize(
    ("text", "tasks", "message"),
    [
        ("from,to,Dist (km)\na,b,2\n", (), r"'Dist \(km\)', but none called weight"),
        ("from,to,year,count\na,b,2020,2\n", (), "none called weight"),
        ("left,right\n1,2\n", (), "could be a header or an edge"),
        ("V1,V2\nnorth,south\n", (), "could be a header or an edge"),
        ("src dst\nnorth south\n", (), "could be a header or an edge"),
        ("left,right\na,b\n", ("a", "b"), "could be a header or an edge"),
        (",a,b\na,0,1\nb,2,0\n", (), "not symmetric"),
        (",a,b\na,0,-1\nb,-1,0\n", (), "weight '-1'"),
        ("0 1 1\n0 0 0\n0 0 0\n", (), "edge list or a matrix"),
        ("0 1 1\n1 0 1\n1 1 0\n", (1, 2, 3), "rows have no names"),
        (",a,b,c\na,0,1,1\nb,1,0,1\nd,1,1,0\n", (), "'c' must be its rows, 'a', 'b', 'd'"),
        ('"a\nb",c\n', (), "line 1 has an unmatched quote"),
        ("(a,b);", (), "use read_tree"),
    ],
)
def test_nothing_is_guessed(file, text, tasks, message):
    with pytest.raises(ValueError, match=message):
        mo.read_graph(file(text), tasks=tasks)


@pytest.mark.parametrize("text", ["0 1 2\n1 2 3\n2 0 1\n", "0 1 2\n1 3 1\n2 3 1\n", "u v\nw x\n"])
def test_a_square_edge_list_is_no_matrix(file, text):
    expected = [tuple(line.split()[:2]) for line in text.splitlines()]
    assert nx.utils.edges_equal(nx.relabel_nodes(mo.read_graph(file(text)), str).edges, expected)


@pytest.mark.parametrize("size", [3, 5])
def test_a_bare_matrix(tmp_path, size):
    np.savetxt(tmp_path / "a.txt.gz", nx.to_numpy_array(nx.path_graph(size)) + np.eye(size))
    assert edges(mo.read_graph(tmp_path / "a.txt.gz")) == {(i, i + 1): 1 for i in range(size - 1)}


def test_inner_numbers_are_names_only_if_they_can_be_tasks(file):
    path = file("(((1,2)1,(3,4)80/99,(5,6)80/99)7,(8,9)10);")
    assert {node for node in mo.read_tree(path) if "<" not in str(node)} == set(range(1, 11))
    assert list(mo.read_tree(path, tasks=range(1, 10))[7]) == ["<node 2>", "<node 5>", "<node 8>"]
    assert 10 not in mo.read_tree(path, tasks=range(1, 10))


def test_underscores_match_blanks_only_through_the_tasks(file):
    path = file("(Homo_sapiens,Pan_t,'Pan t')root;")
    assert list(mo.read_tree(path)["root"]) == ["Homo_sapiens", "Pan_t", "Pan t"]
    tree = mo.read_tree(path, tasks=["Homo sapiens", "Pan t"])
    assert list(tree["root"]) == ["Homo sapiens", "Pan_t", "Pan t"]


def test_branches_of_no_length(file):
    tree = mo.read_tree(file("((a:0,b:0.5)0.9:0,c:2)root;"))
    assert edges(tree) == {("root", "a"): 200, ("root", "b"): 2, ("root", "c"): 0.5}


def test_nexus_taxa_by_number(file):
    text = "#NEXUS\nbegin taxa; taxlabels u 'v w'; end; begin trees; utree t=(2,u)r; end;"
    assert list(mo.read_tree(file(text))["r"]) == ["v w", "u"]


def test_depth_is_no_limit(tmp_path):
    (path := tmp_path / "deep.gz").write_bytes(gzip.compress(b"(" * 5000 + b"a" + b")" * 5000))
    assert nx.shortest_path_length(mo.read_tree(path), "<node 0>", "a") == 5000


def test_opposite_arcs_add_up_in_a_term_but_not_in_a_file(file):
    data, W = mo.Tasks(np.eye(2), np.eye(2), names=["a", "b"]), mo.Block("W")

    def optimum(graph):
        terms = mo.squared_loss(data, W) + mo.graph_smooth(W, graph)
        return mo.Problem(terms).solve(1e-10).objective

    # Each feature costs a^2 + (1 - b)^2 + c (a - b)^2, whose least value is c / (1 + 2c).
    assert optimum(nx.DiGraph(["ab", "ba"])) == pytest.approx(2 * 2 / 5)
    assert optimum(mo.read_graph(file("a b\nb a\n"))) == pytest.approx(2 * 1 / 3)


@pytest.mark.parametrize(
    ("ids", "key", "tasks", "edge"),
    [
        (["n0", "n1", "n2"], "name", (), {"fig", "yew"}),
        (["0", "1", "2"], "label", ("box", "fig", "yew"), {"fig", "yew"}),
        (["0", "1", "2"], "label", (), {0, 2}),
        (["n0", "n1", "n2"], "name", ("n0", "n1", "n2"), {"n0", "n2"}),
    ],
)
def test_graphml_nodes_go_by_whichever_names_the_tasks(tmp_path, ids, key, tasks, edge):
    graph = nx.Graph()
    graph.add_nodes_from((i, {key: x}) for i, x in zip(ids, ["fig", "box", "yew"], strict=True))
    graph.add_edge(ids[0], ids[2])
    nx.write_graphml(graph, path := tmp_path / "a.graphml")
    assert [set(pair) for pair in mo.read_graph(path, tasks=tasks).edges] == [edge]
    graph.nodes[ids[1]][key] = "fig"
    nx.write_graphml(graph, path)
    with pytest.raises(ValueError, match="several nodes called 'fig'"):
        mo.read_graph(path, tasks=("fig", "yew"))


def test_inner_nodes_that_share_a_name_stay_apart(tmp_path):
    (path := tmp_path / "a.nwk").write_text("((a,b)sp,(c,d)sp,(Homo,e)Homo)all;")
    tree = mo.read_tree(path)
    parents = {leaf: next(iter(tree.pred[leaf])) for leaf in ("a", "b", "c", "Homo", "e")}
    assert parents["a"] == parents["b"] != parents["c"] and parents["Homo"] == parents["e"]
    assert len(tree) == 10
    with pytest.raises(ValueError, match="several nodes called 'sp'"):
        mo.read_tree(path, tasks=("a", "sp"))


def test_a_node_that_respells_a_task_or_another_node(file):
    composed, parted = "Z\u00fcrich", "Zu\u0308rich"
    assert set(mo.read_graph(file(f"{composed} Bern\n"), tasks=[parted, "Bern"])) == {
        parted,
        "Bern",
    }
    with pytest.raises(ValueError, match=r"'bern\.' is no task, but differs from the task 'Bern'"):
        mo.read_graph(file("Chur bern.\n"), tasks=["Chur", "Bern"])
    with pytest.warns(UserWarning, match="'Bern' and 'BERN' differ only in spelling"):
        mo.read_graph(file("Chur Bern\nBERN Sion\n"))
    assert "Bern" in mo.read_tree(file("((bern,thun)Bern,chur);"), tasks=["bern", "thun", "chur"])
