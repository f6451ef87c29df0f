"""The generated list of missing names."""

from list_missing import __main__ as tool
from shorthands import run_aliased


def test_a_name_is_listed_once_under_its_reason():
    paths = ["mxnet.symbol.contrib.edge_id", "mxnet.ndarray.contrib.edge_id", "mxnet.tvmop"]
    rows = tool.table(paths).splitlines()[2:]
    assert len(rows) == 2 and rows[0].startswith("| `mx`: tvmop |")
    assert rows[1] == "| `mx.ndarray.contrib`: edge_id | the graph samplers belong to DGL |"


def test_each_name_on_the_page_is_missing_and_says_why():
    run_aliased("""
        import operator, re, mxnet
        from list_missing.__main__ import MARK, PAGE

        groups = re.findall(r"`mx\\.?([\\w.]*)`: ([\\w, ]+)", PAGE.read_text().split(MARK)[1])
        assert len(groups) > 10
        for owner, names in groups:
            for name in names.replace(",", " ").split():
                try:
                    operator.attrgetter(f"{owner}.{name}".lstrip("."))(mxnet)
                except AttributeError as error:
                    assert "left out of minigluon" in str(error), error
                else:
                    raise SystemExit(f"{owner}.{name} is there now. Run tools/list_missing.")
    """)
