import networkx as nx
import pytest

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
        ("t.nwk", "(a:0,b:1);", "length 0.0"),
        ("t.nwk", "((a,b);", "cannot read"),
        ("t.nwk", "(a,b);(c,d);", "holds 2"),
        ("t.graphml", "<graphml", "not GraphML"),
    ],
)
def test_faults_are_named(tmp_path, name, text, message):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        mo.read_tree(path)
