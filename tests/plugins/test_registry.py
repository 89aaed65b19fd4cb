import subprocess
import sys

import pytest
from torch_geometric.nn import aggr

import zoo
from datamodules.errors import UsageError
from zoo.registry import AGGREGATORS, DATA, MODELS

GOOD = "from torch_geometric.nn.aggr import MinAggregation\nclass Agg(MinAggregation): pass\n"
QUICK = ("--data", "KarateClub", "--trainer.max_epochs", 1)


@pytest.fixture(autouse=True)
def forget_registered(monkeypatch):
    for registry in (AGGREGATORS, DATA, MODELS):
        monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays a one-module package out as pip would."""
    modules = []

    def install(module, points, source=GOOD):
        info = tmp_path / module / f"{module}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {module.replace('_', '-')}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[zoo.aggregators]\n{points}\n")
        (info.parent / f"{module}.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)
        modules.append(module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)


def test_listing_imports_no_torch():
    code = "import sys, zoo.registry as r; r.AGGREGATORS.find('std'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_a_plug_in_is_imported_only_when_named(install, cli):
    install("lazy_one", "Least = lazy_one:Agg [extra]")
    line = next(row for row in cli("list", "aggregators").stdout.splitlines() if "Least" in row)
    assert "lazy-one" in line
    AGGREGATORS.load("mean")
    assert "lazy_one" not in sys.modules
    assert AGGREGATORS.entry_of(AGGREGATORS.load("LEAST")).provider == "lazy-one"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent_dependency", "absent_dependency"),
        ("raise SystemExit(3)", "SystemExit"),
        ("def (", "SyntaxError"),
        ("Other = 1", "Agg"),
        ("class Agg: pass", "must extend"),
    ],
)
def test_a_broken_plug_in_names_itself_and_harms_nothing_else(install, cli, source, cause):
    install("broken_one", "bad = broken_one:Agg", source)
    error = cli("fit", "--model", "GraphSAGE", "--model.aggregator", "bad", *QUICK, expect=2).stderr
    assert "broken-one" in error
    assert cause in error
    assert "broken-one" in cli("list").stdout
    assert AGGREGATORS.load("mean") is zoo.aggregators.Mean


def test_damaged_metadata_hides_no_other_plug_in(install):
    install("sound_one", "least = sound_one:Agg")
    install("damaged_one", "a line without a target")
    assert AGGREGATORS.find("least").provider == "sound-one"


def test_a_clash_names_both_providers_and_class_paths_resolve_it(install):
    install("first_one", "least = first_one:Agg\nsum = first_one:Agg")
    install("second_one", "Least = second_one:Agg")
    with pytest.raises(UsageError, match=r"second-one .* and first-one"):
        AGGREGATORS.load("least")
    with pytest.raises(UsageError, match=r"gnn-zoo .* and first-one"):
        AGGREGATORS.load("sum")
    assert AGGREGATORS.load("first_one:Agg") is AGGREGATORS.load("first_one.Agg")
    assert AGGREGATORS.load("mean") is zoo.aggregators.Mean


def test_a_plug_in_may_take_a_name_from_pyg(install):
    install("robust_one", "median = robust_one:Agg")
    with pytest.warns(UserWarning, match="'median' is that of robust-one"):
        assert AGGREGATORS.load("median").__module__ == "robust_one"
    assert AGGREGATORS.load("MedianAggregation") is aggr.MedianAggregation


@pytest.mark.parametrize("name", ["power_mean", "powermean", "PowerMeanAggregation"])
def test_pyg_spellings(name):
    assert AGGREGATORS.load(name) is aggr.PowerMeanAggregation


def test_mistakes_get_a_remedy():
    with pytest.raises(UsageError, match="Did you mean pool"):
        AGGREGATORS.load("pol")
    with pytest.raises(UsageError, match="PYTHONPATH"):
        AGGREGATORS.load("nowhere.Agg")
    with pytest.raises(UsageError, match="Did you mean aggregator"):
        zoo.register("aggregators")


def test_the_decorator_survives_a_rerun_cell_and_refuses_a_taken_name():
    for _ in range(2):

        @zoo.register("aggregator", "least")
        class Least(aggr.MinAggregation):
            pass

    assert AGGREGATORS.load("least") is Least
    with pytest.raises(UsageError, match=r"test_registry .* gnn-zoo"):
        zoo.register("aggregator", "MEAN")(Least)


def test_a_checkpoint_never_swaps_a_plug_in_for_pyg_s_namesake(install, cli):
    fit = ("fit", "--model", "GraphSAGE", "--model.aggregator", "std", *QUICK, "--run_dir")
    cli(*fit, "with_pyg")
    install("spread_one", "std = spread_one:Agg")
    cli(*fit, "with_plug_in")
    assert "pip uninstall spread-one" in cli("test", "--ckpt_path", "with_pyg", expect=2).stderr
    sys.path.pop(0)
    assert "pip install spread-one" in cli("test", "--ckpt_path", "with_plug_in", expect=2).stderr
