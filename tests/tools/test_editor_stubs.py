"""The stubs from which editors complete the operators."""

import pytest
import write_stubs


def test_the_stubs_are_current():
    stale = [
        x.name for x, text in write_stubs.texts().items() if x.read_text(encoding="utf-8") != text
    ]
    assert not stale, "run tools/write_stubs"


@pytest.mark.slow
@pytest.mark.parametrize("owner", ["mx.nd", "nd", "sym", "F"])
def test_an_editor_completes_operators_with_their_signatures(owner):
    jedi = pytest.importorskip("jedi")
    start = (
        "import minigluon as mx\nfrom minigluon import nd, sym\n"
        f"from minigluon.ndarray.hints import Operators\ndef f(F: Operators):\n    {owner}."
    )

    def script(rest):
        return jedi.Script(start + rest, project=jedi.Project(write_stubs.FOLDER.parents[2]))

    assert "Convolution" in [x.name for x in script("Conv").complete()]
    for call, name in {"FullyConnected(": "num_hidden", "contrib.box_nms(": "topk"}.items():
        assert name in [x.name for x in script(call).get_signatures()[0].params]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "wanted"),
    [
        ("np.eins", "einsum"),
        ("mx.np.linsp", "linspace"),
        ("npx.log_s", "log_softmax"),
        ("nd.array([1]).logsum", "logsumexp"),
        ("nd.exp(x).sum().asnum", "asnumpy"),
        ("(nd.ones(2) + 1).reshape(1, 2).tol", "tolist"),
        ("np.zeros(2).cumpr", "cumprod"),
        ("npx.relu(x).mean().rav", "ravel"),
    ],
)
def test_an_editor_completes_numpys_functions_and_the_methods_of_results(typed, wanted):
    jedi = pytest.importorskip("jedi")
    code = f"import minigluon as mx\nfrom minigluon import nd, np, npx\n{typed}"
    script = jedi.Script(code, project=jedi.Project(write_stubs.PACKAGE.parent))
    assert wanted in [x.name for x in script.complete()]
