import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.experiments.support import read_csv, runs_of
from zoo.experiments import results
from zoo.experiments.summary import compare, holm, summarise

A, B = [0.80, 0.83, 0.79, 0.85], [0.78, 0.80, 0.795, 0.81]


def test_mean_spread_and_interval_match_scipy():
    best, second = summarise(runs_of({"B": B, "A": A})).itertuples()
    assert (best.method, second.method) == ("A", "B")
    assert (best.mean, best.sd) == pytest.approx((np.mean(A), np.std(A, ddof=1)))
    assert (best.ci_low, best.ci_high) == pytest.approx(
        stats.ttest_1samp(A, 0).confidence_interval()
    )


def test_pairs_match_by_seed_and_skip_a_failed_run():
    runs = runs_of({"A": A, "B": [None, *B[1:]]}).sample(frac=1, random_state=0)
    (pair,) = compare(runs).itertuples()
    reference = stats.ttest_rel(A[1:], B[1:])
    assert (pair.better, pair.n, pair.wins) == ("A", 3, 2)
    assert pair.p == pytest.approx(reference.pvalue)
    assert (pair.ci_low, pair.ci_high) == pytest.approx(reference.confidence_interval())
    assert summarise(runs)["failed"].tolist() == [0, 1]


def test_the_lower_error_wins():
    runs = runs_of({"A": A, "B": B}, "test/mse", task="regression")
    assert summarise(runs)["method"].tolist() == ["B", "A"]
    assert compare(runs)[["better", "wins"]].to_numpy().tolist() == [["B", 3]]


def test_different_splits_are_never_compared():
    runs = pd.concat([runs_of({"A": A}), runs_of({"B": B}, split="random")])
    assert len(summarise(runs)) == 2
    assert compare(runs).empty


def test_no_spread_gives_no_interval_and_no_p_value():
    assert summarise(runs_of({"A": [0.5]}))[["sd", "ci_low"]].isna().all(axis=None)
    assert compare(runs_of({"A": [0.5, 0.5], "B": [0.4, 0.4]}))["p_holm"].isna().all()


def test_holm_by_hand():
    assert holm(np.array([0.04, 0.01, 0.03, 0.9])) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_names_stay_text_in_every_format(tmp_path):
    results.write_summary(runs_of({"=a_b|<i>&50%$": A, "[x]": B}), tmp_path)
    assert read_csv(tmp_path / "summary.csv")["method"][0] == "'=a_b|<i>&50%$"
    markdown = (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert r"| =a\_b\|\<i\>\&50%\$ | 4 | 81.8 ± 2.8 |" in markdown
    latex = (tmp_path / "details.tex").read_text(encoding="ascii")
    assert r"=a\_b\textbar{}\textless{}i\textgreater{}\&50\%\$ & 4 & 81.8 $\pm$ 2.8" in latex
    assert "\n{[}x{]} & " in latex


def test_results_survive_a_round_trip(tmp_path):
    runs = runs_of({"NA": A, "007": [None, 1 / 3]}, error='a "quote",\nand a line')
    results.write_results(runs, tmp_path)
    pd.testing.assert_frame_equal(results.read_runs(tmp_path / "results.csv"), runs)


def test_latex_is_one_table_across_data_sets_with_the_best_in_bold(tmp_path):
    first = runs_of({"A": [0.8, 0.9], "B": [0.5, 0.7], "C": [0.85, 0.85]})
    second = runs_of({"A": [3.0, 5.0], "B": [1.0, 2.0]}, data="Other", task="regression")
    runs = pd.concat([first, second.rename(columns={"test/acc": "test/mse"})], ignore_index=True)
    results.write_summary(runs, tmp_path)
    latex = (tmp_path / "summary.tex").read_text()
    assert latex.count(r"\begin{tabular}") == 1
    assert r"A & \textbf{85.0 $\pm$ 7.1} & 4.000 $\pm$ 1.414 \\" in latex
    assert r"B & 60.0 $\pm$ 14.1 & \textbf{1.500 $\pm$ 0.707} \\" in latex
    assert r"C & \textbf{85.0 $\pm$ 0.0} & -- \\" in latex
